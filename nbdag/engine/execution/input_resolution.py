"""Resolve a node's inputs: bind the right version of each name in the namespace, and fingerprint it."""

from collections.abc import Callable, Collection, Iterable, Mapping

from nbdag.analysis.dynamic_names import iter_names_in_strings, may_read_any_name, may_read_names_dynamically
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons import scheduling as reasons
from nbdag.engine.concurrency.conflict_detection import list_sampled_strings
from nbdag.engine.execution.deferred_outputs import list_deferred_results
from nbdag.engine.execution.input_sampling import CostlyInputMode
from nbdag.engine.execution.overwritten_input_files import list_outputs_with_written_sources
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import InputVersion, NodeResult, ReleasedValue, VariableVersion
from nbdag.engine.state.undo_log import Rollback
from nbdag.engine.state.versioned_namespace import VersionedNamespace, is_builtin_name
from nbdag.engine.step_results import MissingDependencies
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.foreign_threads import has_user_thread
from nbdag.execute.job import Job
from nbdag.execute.mutation_detection import Mutation
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.observe.context import iter_snapshot_code_units
from nbdag.observe.native_entry_points import has_unobservable_io
from nbdag.serialization.sampling import take_affordable_snapshot
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot, take_variable_snapshot

IPYTHON_HISTORY_VARIABLES = frozenset({"In", "Out"})
# Python binds these for a cell's annotated assignments. They are not outputs, so no restore binds them.
ANNOTATION_VARIABLES = frozenset({"__annotate__", "__conditional_annotations__"})

# A `ResolutionTest` takes a node key, and returns whether the current run has finished with that node. The
# result can be True for a node that is still outdated, such as one that failed.
type ResolutionTest = Callable[[str], bool]
# A `DigestComparator` returns whether two digests belong to the same value. Comparing the strings is not
# enough, because storing and loading a value may change its digest.
type DigestComparator = Callable[[str, str], bool]


class InputResolver:
    """Fills in `job.inputs`, which is incomplete whenever a method returns `MissingDependencies`."""

    def __init__(
        self,
        state: EngineState,
        variables: VersionedNamespace,
        job: Job,
        rollback: Rollback | None,
        are_digests_equal: DigestComparator,
    ) -> None:
        self._are_digests_equal = are_digests_equal
        self._state = state
        self._variables = variables
        self._job = job
        self._rollback = rollback
        self._key = job.node.key
        self._displaced_versions: dict[str, VariableVersion | None] = {}
        self._costly_input_mode = CostlyInputMode.FINGERPRINT
        self._recorded_digests: Mapping[str, str | None] | None = None
        self.has_omitted_inputs = False
        self.has_sampled_inputs = False
        self._unrecorded_names: set[str] = set()  # These inputs were only sampled.
        # The keys are the inputs that the task is assumed to mutate. Each value lists the results of the
        # tasks that built the input.
        self.replayable_inputs: dict[str, list[NodeResult]] = {}
        self.versions: dict[str, VariableVersion] = {}
        self.writers: dict[str, str] = {}
        # The keys are the names that the node reads, in order, including the unbound ones.
        self.reads: dict[str, None] = {}
        self.names_bound_later: list[str] = []  # names that only a later node binds

    def resolve_inputs(
        self, is_resolved: ResolutionTest, costly_input_mode: CostlyInputMode = CostlyInputMode.FINGERPRINT
    ) -> MissingDependencies | None:
        job = self._job
        self._costly_input_mode = costly_input_mode
        self.has_sampled_inputs = False
        if self._state.tasks_with_deferred_outputs and (
            missing := self._request_outputs_before_file_writes()
        ):
            return missing
        max_pass_count = 1
        if self._rollback:
            self._rollback.undo_settings()
            max_pass_count += self._rollback.count_active_mutations()
        for _ in range(max_pass_count):
            # Undoing a mutation changes an input's contents, which may then refer to further variables, so
            # the inputs are resolved again.
            self.reads = {}
            self._unrecorded_names.clear()
            job.inputs = {}
            if missing := self._resolve_names(job.node.def_use.reads, is_resolved):
                return missing
            if self._recorded_digests and (
                missing := self._resolve_names(filter(str.isidentifier, self._recorded_digests), is_resolved)
            ):
                return missing
            job.update_purity()
            if not job.is_pure_arithmetic:
                for name, value in job.body.get_implicit_inputs().items():
                    job.inputs[name] = take_snapshot(value, None)
                if missing := self._resolve_dynamic_names(is_resolved):
                    return missing
            if not self._rollback or (max_pass_count == 1 and not self._rollback.has_pending_changes):
                break
            has_undone, irreversible = self._rollback.undo_mutations(job.inputs.values())
            if missing := self._find_nodes_to_repeat(irreversible, self._rollback.list_undone_nodes()):
                return missing
            if not has_undone:
                break
        for name, version in self.versions.items():
            if name in job.inputs and job.inputs[name].value is not ReleasedValue:
                if job.inputs[name].digest != version.digest or not version.digest:
                    self._detect_untracked_mutation(version, job.inputs[name])
                version.update_from_snapshot(job.inputs[name])
        return None

    def resolve_recorded_inputs(
        self, digests: Mapping[str, str | None], is_resolved: ResolutionTest
    ) -> MissingDependencies | None:
        """Resolve the job's inputs and the names in `digests`, without loading or recomputing any value.

        `digests` is the `input_digests` of a stored record. An input that is not loaded, or whose digest in
        `digests` is None, gets a snapshot with no value.
        """
        self._recorded_digests = digests
        return self.resolve_inputs(is_resolved)

    def load_values(self, names: Iterable[str]) -> MissingDependencies | None:
        """Load those inputs among `names` that are so far known only by their fingerprints."""
        inputs = self._job.inputs
        for name in names:
            if name in self.versions and name in inputs and inputs[name].value is ReleasedValue:
                if (value := self._load_released_value(name, self.versions[name])) is ReleasedValue:
                    return self.request_rebuild(name)
                inputs[name] = take_snapshot(value, self._job.user_namespace)
        return None

    def mark_sampled_reads(self) -> None:
        """Note on each input whose objects were not recorded that this task has read it."""
        for name in self._unrecorded_names:
            if self._key not in (version := self.versions[name]).sampling_reader_keys:
                version.sampling_reader_keys += (self._key,)

    def rebuild_consumed_inputs(self) -> MissingDependencies | None:
        """Request a new value for each input that this node or a later one may have changed by reading it.

        Such a node saw only a sample of the input, which may have missed an iterator or a `defaultdict`.
        """
        # The imports are deferred to reduce start-up time.
        from nbdag.engine.execution.unshared_inputs import check_types
        from nbdag.execute.read_only_containers import may_change_when_read

        index_by_key, namespace = self._state.graph.index_by_key, self._job.user_namespace
        keys: set[str] = set()
        for name in self._job.inputs.keys() & self.versions.keys():
            version = self.versions[name]
            if any(
                index_by_key.get(key, -1) >= index_by_key[self._key] for key in version.sampling_reader_keys
            ):
                sampled = take_affordable_snapshot(version.value, namespace)
                is_passive = not sampled.is_sampled or check_types(version, sampled, namespace)
                if not is_passive and may_change_when_read(sampled):
                    keys |= self.request_rebuild(name).keys
        return MissingDependencies(keys) if keys else None

    def get_input_versions(self, aliased_names: Collection[str]) -> dict[str, InputVersion]:
        return {
            name: InputVersion(version.serial, version.digest, name in aliased_names)
            for name, version in self.versions.items()
        }

    def restore_displaced_versions(self, written_names: Collection[str]) -> None:
        """Rebind the versions that were replaced in the namespace by this node's inputs.

        The names in `written_names` are left alone, because this node has given them new versions.
        """
        for name, version in self._displaced_versions.items():
            if version and name not in written_names:
                self._variables.install_version(name, version)
        self._displaced_versions = {}

    def request_rebuild(self, name: str) -> MissingDependencies:
        """Invalidate the node that created the value of `name`, and the nodes that then mutated the value."""
        for writer in self._state.graph.iter_writers(name, self._key):
            if (result := self._state.node_results.get(writer)) and name in result.versions:
                result.request_rebuild(name)
                if self._creates_object(writer, name, result.versions[name]):
                    self._state.refresh_statuses([writer])
                    return MissingDependencies({writer})
        return MissingDependencies(set())

    def _creates_object(self, writer: str, name: str, version: VariableVersion) -> bool:
        """Return False if `writer` only mutated the value, even if it also rebound `name`, as `+=` does."""
        if version.is_mutation:
            return False
        previous_writer, previous = self._state.find_visible_version(name, writer)
        value = version.value
        is_same_object = (
            previous_writer and previous and previous.value is value and value is not ReleasedValue
        )
        return not (is_same_object and name in self._state.graph.get_reads(writer))

    def _request_outputs_before_file_writes(self) -> MissingDependencies | None:
        """Request the tasks whose unstored outputs come from a file that this node may change."""
        outputs = list_outputs_with_written_sources(self._state, self._key, self._variables.namespace)
        for name, task in outputs:
            self._state.node_results[task].request_rebuild(name)
        if tasks := {task for _, task in outputs}:
            self._state.refresh_statuses(tasks)
            return MissingDependencies(tasks)
        return None

    def _detect_untracked_mutation(self, version: VariableVersion, snapshot: Snapshot) -> None:
        """Call `mark_unstored_change` if a callback or a thread may have mutated the input `version`.

        After that call, the execution sequence no longer identifies any value that is already bound.
        """
        has_changed = None
        if version.digest and snapshot.digest:
            has_changed = not self._are_digests_equal(version.digest, snapshot.digest)
        elif not snapshot.digest and has_user_thread(self._variables.namespace):
            self._state.sequence.mark_callback()
        if self._state.sequence.may_have_untracked_mutation(version, has_changed):
            self._state.sequence.mark_unstored_change()

    def _load_released_value(self, name: str, version: VariableVersion) -> object:
        if (value := version.reload_value()) is not ReleasedValue:
            self._variables.bind_value(name, value)
        return value

    def _resolve_names(self, names: Iterable[str], is_resolved: ResolutionTest) -> MissingDependencies | None:
        def_use = self._job.node.def_use
        outdated_keys = self._state.outdated_keys
        pending = [(name, def_use.reads.get(name, 0)) for name in names]
        missing_keys: set[str] = set()
        # The loop appends to `pending`, because calling a function reads the function's globals.
        for name, read_step in pending:
            if name in self.reads:
                continue
            self.reads[name] = None
            if outdated_keys:
                writers = outdated_keys.intersection(self._state.graph.find_reaching_writers(name, self._key))
                if writers and (unresolved := [writer for writer in writers if not is_resolved(writer)]):
                    missing_keys.update(unresolved)
                    continue
            resolved = self._resolve_name(name)
            if isinstance(resolved, MissingDependencies):
                return resolved
            if resolved:
                self._job.inputs[name] = resolved
                pending += [
                    (global_name, read_step)
                    for global_name in resolved.global_names
                    if def_use.definite_writes.get(global_name, read_step) >= read_step
                ]
        return MissingDependencies(missing_keys) if missing_keys else None

    def _resolve_name(self, name: str) -> Snapshot | MissingDependencies | None:
        state, variables = self._state, self._variables
        if state.tasks_with_deferred_outputs and (
            tasks := list_deferred_results(state, name, variables.namespace)
        ):
            for task in tasks:
                state.node_results[task].request_rebuild(RESULT_NAME)
            state.refresh_statuses(tasks)
            return MissingDependencies(set(tasks))
        if name in IPYTHON_HISTORY_VARIABLES and name in variables.shell_values:
            return Snapshot(None, None, reasons.ShellHistoryInput())
        writer, version = variables.resolve_version(name, self._key)
        is_omitted = bool(
            version
            and self._recorded_digests is not None
            and (
                self._recorded_digests.get(name, "") is None
                or (version.value is ReleasedValue and (version.is_pending or version.is_deferred))
            )
        )
        if version and version.value is ReleasedValue and not is_omitted:
            can_load_later = version.load_value and version.digest
            if not can_load_later and self._load_released_value(name, version) is ReleasedValue:
                return self.request_rebuild(name)
        if version is not (live_version := variables.live_versions.get(name)):
            self._displaced_versions.setdefault(name, live_version)
            variables.install_version(name, version)
            if not version and not is_builtin_name(name) and name not in self._job.node.def_use.writes:
                self.names_bound_later.append(name)
        if not version:
            return None
        self.versions[name] = version
        if writer:
            self.writers[name] = writer
        if is_omitted:
            self.has_omitted_inputs = True
            return Snapshot(ReleasedValue, None)
        if (value := version.value) is ReleasedValue:
            return Snapshot(ReleasedValue, version.digest)
        return None if value is UnboundValue else self._take_input_snapshot(name, value)

    def _take_input_snapshot(self, name: str, value: object) -> Snapshot:
        user_namespace = self._job.user_namespace
        if self._costly_input_mode is CostlyInputMode.FINGERPRINT:
            return take_variable_snapshot(value, user_namespace)
        snapshot = sampled = take_affordable_snapshot(value, user_namespace)
        if not snapshot.is_sampled:
            return snapshot
        # `Rollback` finds the later nodes' mutations to undo by their object ids, so it needs every object of
        # the inputs and not only a sample.
        needs_all_objects = self._rollback is not None and self._rollback.has_later_mutations()
        if needs_all_objects or self._costly_input_mode is not CostlyInputMode.SAMPLE:
            snapshot = self._record_sampled_input(name, snapshot, needs_all_objects)
        if snapshot.is_sampled and (
            snapshot is sampled or self._costly_input_mode is CostlyInputMode.RECORD_ITEMS
        ):
            self._unrecorded_names.add(name)
        self.has_sampled_inputs |= snapshot.is_sampled
        return snapshot

    def _record_sampled_input(self, name: str, sampled: Snapshot, needs_all_objects: bool) -> Snapshot:
        """Return a snapshot of the input `name` from which a mutation is detected or assumed."""
        # The imports are deferred to reduce start-up time.
        from nbdag.engine.execution.assumed_mutations import find_replayable_input
        from nbdag.serialization import traversal

        mode = CostlyInputMode.TRAVERSE if needs_all_objects else self._costly_input_mode
        user_namespace = self._job.user_namespace
        if mode is CostlyInputMode.RECORD_ITEMS:
            return traversal.take_shallow_snapshot(sampled)
        if mode is CostlyInputMode.ASSUME_MUTATION and (
            unshared := find_replayable_input(self._state, self._job, name, sampled)
        ):
            self.replayable_inputs[name] = unshared.results
            related_values = [related.value for related in unshared.related_snapshots]
            return traversal.take_assumed_mutated_snapshot(sampled, related_values, user_namespace)
        return traversal.take_traversed_snapshot(sampled, user_namespace, needs_all_objects)

    def _resolve_dynamic_names(self, is_resolved: ResolutionTest) -> MissingDependencies | None:
        """Add the names that the code may read through `eval`, `globals()` or a query string."""
        job = self._job
        input_count = -1
        while input_count != len(job.inputs):
            input_count = len(job.inputs)
            snapshots = job.inputs.values()
            strings = [snapshot.value for snapshot in snapshots if type(snapshot.value) is str]
            strings += list_sampled_strings(snapshots)
            code_units = job.body.get_code_units(job.namespace)
            code_objects = [
                function.__code__ for snapshot in snapshots for function in snapshot.user_functions
            ]
            if not code_units and not may_read_names_dynamically((*code_objects, *strings)):
                return None
            code_units = [*code_units, *iter_snapshot_code_units(snapshots)]
            modules = [name for unit in code_units for name in unit.facts.imported_modules]
            modules += (package for snapshot in snapshots for package in snapshot.packages)
            # A database library with native code, such as DuckDB, may read the Python variable `df` for the
            # query "SELECT * FROM df".
            includes_sql = any(map(has_unobservable_io, modules))
            tables = {
                name: state.table_names
                for name, snapshot in job.inputs.items()
                for connection, state in snapshot.connections
                if connection is snapshot.value
            }
            candidates = list(dict.fromkeys(iter_names_in_strings(code_units, strings, includes_sql, tables)))
            known_names = list(filter(self._is_known_name, candidates))
            for unit in code_units:
                reads_any_name = may_read_any_name(unit)
                if job.user_namespace is not None and (
                    unit.function_globals is job.user_namespace or unit.global_names is None
                ):
                    job.reads_any_name |= reads_any_name
                    if reads_any_name:
                        names = self._variables.list_visible_names(self._key)
                    else:  # The units share `known_names`, which need to be resolved only once.
                        names, known_names = known_names, []
                    if names and (missing := self._resolve_names(names, is_resolved)):
                        return missing
                elif unit.global_names is not None:
                    self._add_module_globals(unit.namespace, unit.namespace if reads_any_name else candidates)
        return None

    def _add_module_globals(self, module_globals: Mapping[str, object], names: Iterable[str]) -> None:
        for name in names:
            if name in module_globals and not name.startswith("__"):
                value = module_globals[name]
                if not hasattr(type(value), "__nbdag_scope__"):
                    self._job.inputs.setdefault(f"{name} (global)", take_snapshot(value, None))

    def _is_known_name(self, name: str) -> bool:
        if name in ANNOTATION_VARIABLES:
            return False
        return name in self._job.namespace or any(self._state.graph.iter_writers(name, self._key))

    def _find_nodes_to_repeat(
        self, irreversible: Iterable[Mutation], undone_keys: Iterable[str]
    ) -> MissingDependencies | None:
        """Return the nodes that must be executed again before this node, or None if there are none.

        Those are the nodes that created an input which a mutation in `irreversible` changed, and the nodes in
        `undone_keys` that precede this node.
        """
        index_by_key = self._state.graph.index_by_key
        keys = {key for key in undone_keys if index_by_key[key] < index_by_key[self._key]}
        for mutation in irreversible:
            for name, snapshot in self._job.inputs.items():
                object_ids = frozenset(map(get_object_id, (snapshot.value, *snapshot.mutable_objects)))
                if mutation.overlaps_objects(object_ids, list(snapshot.memory_regions)):
                    keys |= self.request_rebuild(name).keys
        return MissingDependencies(keys) if keys else None
