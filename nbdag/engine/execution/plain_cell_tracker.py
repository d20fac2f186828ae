"""Record what a plain cell, which is a cell with no task header, reads, binds and mutates.

To keep the overhead low, a value that no task uses is normally not fingerprinted.
"""

import sys
import time
from collections.abc import Mapping, Sequence
from copy import replace
from functools import cached_property
from types import FunctionType, ModuleType

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.interrupts import is_cancellation
from nbdag.core.node import Node
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.observation import AssignedLibraryAttribute, CalledConfigurationFunction
from nbdag.core.states import TaskState, TaskStatus
from nbdag.engine.execution.commit import add_setting_versions, commit_node_result
from nbdag.engine.execution.external_invalidation import ExternalChangeMonitor
from nbdag.engine.execution.reconfiguration import record_library_calls
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import InputVersion, NodeResult, ReleasedValue, VariableVersion
from nbdag.engine.state.undo_log import Rollback, UndoLog
from nbdag.engine.state.versioned_namespace import VersionedNamespace
from nbdag.engine.step_results import Finished
from nbdag.execute.cell_body import CellBody
from nbdag.execute.mutation_detection import Mutation
from nbdag.execute.namespace_diff import NamespaceDiff, UnboundValue
from nbdag.execute.run import select_detector_class
from nbdag.observe.code_units import CodeUnit, iter_function_code_units
from nbdag.observe.configuration_effects import find_configuration_effects
from nbdag.observe.configuration_log import (
    ConfigurationEffect,
    LibraryCalls,
    record_configuration_effects,
    record_user_imports,
)
from nbdag.observe.context import ObservationContext
from nbdag.observe.file_poller import PathPredicate, make_write_predicate
from nbdag.observe.files.write_attribution import collect_task_text, is_path_mentioned
from nbdag.observe.plain_cell_session import PlainCellSession
from nbdag.observe.process_state import ProcessState
from nbdag.observe.reachable_functions import find_called_functions
from nbdag.serialization.checkpoint import Checkpoint
from nbdag.serialization.digest_cache import compute_repr_digest, thread_digest_cache
from nbdag.serialization.sampling import take_affordable_snapshot
from nbdag.serialization.snapshot import Snapshot, is_small_scalar
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.store import Store


class PlainCellTracker:
    """Tracks one execution of a plain cell, from the tracker's creation until its commit."""

    def __init__(
        self,
        node: Node,
        state: EngineState,
        variables: VersionedNamespace,
        undo_log: UndoLog | None,
        store: Store,
        external_monitor: ExternalChangeMonitor,
    ) -> None:
        self._node = node
        self._state = state
        self._variables = variables
        self._namespace = variables.namespace
        self._user_namespace = variables.user_namespace
        self._undo_log = undo_log
        self._external_monitor = external_monitor
        self._started_at = time.time()
        self._reads = state.graph.infer_read_write_set(node).reads
        self._input_versions = {
            name: version for name in self._reads if (version := variables.resolve_version(name, node.key)[1])
        }
        for version in self._input_versions.values():
            if version.digest is None and is_small_scalar(version.value):
                version.digest = take_snapshot(version.value, None).digest
        self._needs_undo_data = not state.are_predecessors_final(node.key)
        self._later_mutations = self._list_later_mutations()
        snapshots = self._monitored_inputs = {
            name: self._take_input_snapshot(self._namespace[name]) for name in self._select_monitored_inputs()
        }
        other_objects = [
            member for mutation in self._later_mutations for member in mutation.list_small_objects()
        ]
        def_use = node.def_use
        self._mutation_detector = select_detector_class(snapshots)(
            snapshots, self._user_namespace, extra_objects=other_objects
        )
        if self._needs_undo_data:
            self._mutation_detector.copy_unstored_buffers(def_use.mutated_names, store.has_blob)
        self._namespace_diff = NamespaceDiff(self._namespace, def_use, compares_all_names=True)
        self._namespace_diff.release_references(
            def_use.deletes | (def_use.definite_writes.keys() - def_use.reads.keys())
        )
        external_monitor.attribute_changes(None)
        self._initial_process_state = ProcessState()
        self._session = PlainCellSession(
            self._find_reachable_code()[0], map(self._namespace.get, self._input_versions)
        )
        thread_digest_cache.clear()

    def commit_result(self, error: BaseException | None) -> None:
        """Commit a cell that the user executed. An interrupt gives the state `FAILED`, not `CANCELLED`."""
        self._commit(self._build_status(error), error, (), None)

    def commit_replay(
        self, error: BaseException | None, cell_outputs: Sequence[CellOutput], rollback: Rollback | None
    ) -> Finished:
        """Commit a cell that the engine executed as part of a run."""
        status = self._build_status(error)
        if is_cancellation(error):
            status = replace(status, state=TaskState.CANCELLED, reason=reasons.Interrupted())
        return self._commit(status, error, cell_outputs, rollback)

    def _build_status(self, error: BaseException | None) -> TaskStatus:
        state = TaskState.FAILED if error else TaskState.RAN
        reason = reasons.ExceptionRaised(type(error).__name__) if error else reasons.PlainCellRan()
        return TaskStatus(state, reason, time.time() - self._started_at, started_at=self._started_at)

    def _commit(
        self,
        status: TaskStatus,
        error: BaseException | None,
        cell_outputs: Sequence[CellOutput],
        rollback: Rollback | None,
    ) -> Finished:
        self._session.stop()
        thread_digest_cache.clear()
        key = self._node.key
        previous = self._state.node_results.get(key)
        result = NodeResult(
            self._node, self._state.bodies[key].digest, status, cell_outputs=cell_outputs, error=error
        )
        has_same_code = previous is not None and previous.code_digest == result.code_digest
        bound_names, deleted_names = self._namespace_diff.compute_changes(error is None)
        result.versions = {
            name: self._create_version(name, previous, is_mutation=False) for name in bound_names
        }
        result.versions |= {name: VariableVersion(UnboundValue) for name in deleted_names}
        mutated_inputs, result.mutation = self._mutation_detector.detect_mutations()
        if not result.mutation and not has_same_code:
            result.mutation = self._infer_masked_mutation()
        for name in self._list_mutated_names(mutated_inputs):
            if name not in result.versions:
                result.versions[name] = self._create_version(name, previous, is_mutation=True)
        result.versions = self._create_suspected_versions(previous, has_same_code) | result.versions
        if previous and not rollback:
            result.versions = self._get_retained_versions(previous) | result.versions
        for resource, digest in self._session.iter_written_files():
            result.versions[resource.label] = VariableVersion(UnboundValue, digest)
        previous_settings = add_setting_versions(
            self._state, result, self._initial_process_state, ProcessState()
        )
        # The cell's outputs may contain any input, so every mutable input counts as aliased.
        result.input_versions = {
            name: InputVersion(version.serial, version.digest, not _is_immutable_value(version.value))
            for name, version in self._input_versions.items()
        }
        self._record_library_effects(result.code_digest)
        invalidated_keys = []
        if rollback:
            invalidated_keys = rollback.redo_changes(
                result.mutation, previous_settings, has_same_code=has_same_code
            )
        finished = commit_node_result(
            self._state,
            self._variables,
            self._undo_log,
            result,
            reads=self._reads,
            previous_settings=previous_settings,
            invalidated_keys=invalidated_keys,
        )
        self._external_monitor.attribute_changes(key, self._may_have_written)
        return finished

    def _take_input_snapshot(self, value: object) -> Snapshot:
        snapshot = take_affordable_snapshot(value, self._user_namespace)
        if not snapshot.is_sampled:
            return snapshot
        from nbdag.serialization.traversal import take_traversed_snapshot  # deferred for start-up time

        return take_traversed_snapshot(snapshot, self._user_namespace, bool(self._later_mutations))

    def _may_have_written(self, path: str) -> bool:
        """Return False if only another program can have changed `path` while the cell ran."""
        return (
            self._is_observed_write(path)
            or self._session.child_writes.may_have_written([path])
            or is_path_mentioned(path, self._reachable_text)
        )

    @cached_property
    def _is_observed_write(self) -> PathPredicate:
        return make_write_predicate(self._session.written_paths)

    @cached_property
    def _reachable_text(self) -> str:
        """The strings in the cell's code and inputs, joined into one text.

        Native code or a subprocess that writes a file unobserved probably got the path from these strings.
        """
        key = self._node.key
        inputs = {
            name: take_snapshot(version.value, self._user_namespace)
            for name, version in self._input_versions.items()
        }
        return collect_task_text(ObservationContext(key, self._find_reachable_code()[0], inputs))

    def _find_reachable_code(self) -> tuple[list[CodeUnit], list[FunctionType]]:
        """Return the code units of the cell and of the user functions that it calls, and those functions."""
        code_units = self._state.bodies[self._node.key].get_code_units(self._namespace)
        functions = [function for unit in code_units for function in find_called_functions(unit)]
        return [*code_units, *iter_function_code_units(functions)], functions

    def _get_retained_versions(self, previous: NodeResult) -> dict[str, VariableVersion]:
        """Return the versions that the cell's `previous` execution bound and that remain current.

        In Jupyter, executing an edited cell does not unbind the variables that its earlier code bound.
        """
        return {
            name: version
            for name, version in previous.versions.items()
            if not version.is_mutation
            and (self._variables.live_versions.get(name) is version or name not in self._namespace)
        }

    def _list_later_mutations(self) -> list[Mutation]:
        """Return the mutations in effect that nodes below this cell made.

        Their objects are monitored, because undoing one of these mutations would also undo any undetected
        change that this cell makes to the same objects.
        """
        if not self._undo_log:
            return []
        index_by_key = self._state.graph.index_by_key
        return [
            result.mutation
            for key, result in self._undo_log.mutating_results.items()
            if result.mutation and index_by_key[key] > index_by_key[self._node.key]
        ]

    def _infer_masked_mutation(self) -> Mutation | None:
        """Return a mutation for the objects that this cell assigns into and that a later node has mutated.

        For example, this cell runs `config.rate = 2` after a cell below it has already set the same value.
        The fingerprint of `config` does not change, so comparing fingerprints misses the assignment.
        """
        if not self._later_mutations:
            return None
        inputs = self._monitored_inputs
        names = inputs.keys() & self._node.def_use.configured_names
        assigned_ids = frozenset(
            get_object_id(member) for name in names for member in inputs[name].mutable_objects
        )
        shared_ids = frozenset[int]().union(
            *(assigned_ids & mutation.object_ids for mutation in self._later_mutations)
        )
        return Mutation(Checkpoint((), self._user_namespace), {}, shared_ids, []) if shared_ids else None

    def _select_monitored_inputs(self) -> list[str]:
        """Return the names of the inputs to check for mutations.

        An input that a later node has mutated is always checked, because undoing that mutation would also
        undo an undetected change by this cell. Any other input is checked only if a task uses it. If such an
        input is costly to fingerprint, there are two more conditions: the cell's source appears to mutate the
        input, and an earlier node may be executed again, which would require undoing the mutation.
        """
        return [
            name
            for name, version in self._input_versions.items()
            if version.value is self._namespace.get(name)
            and not is_small_scalar(version.value)
            and (self._is_mutated_later(version) or self._is_worth_monitoring(name, version))
        ]

    def _is_mutated_later(self, version: VariableVersion) -> bool:
        return any(
            get_object_id(version.value) in mutation.object_ids
            or mutation.overlaps_objects(version.object_ids, [])
            for mutation in self._later_mutations
        )

    def _is_worth_monitoring(self, name: str, version: VariableVersion) -> bool:
        return version.is_used_by_task and (
            version.is_cheap_to_fingerprint
            or (self._needs_undo_data and name in self._node.def_use.mutated_names)
        )

    def _list_mutated_names(self, mutated_inputs: dict[str, Snapshot]) -> list[str]:
        """Return the names in `mutated_inputs`, and unchecked inputs that the source appears to mutate."""
        unmonitored = sorted(self._node.def_use.mutated_names - self._mutation_detector.inputs.keys())
        suspected = [name for name in unmonitored if not _is_immutable_value(self._namespace.get(name))]
        return [name for name in (*mutated_inputs, *suspected) if name in self._namespace]

    def _create_suspected_versions(
        self, previous: NodeResult | None, has_same_code: bool
    ) -> dict[str, VariableVersion]:
        """Return a version with no digest for each input that a call may have mutated undetected."""
        versions = {
            name: version
            for name, version in self._input_versions.items()
            if version.value is self._namespace.get(name)
            and not (is_small_scalar(version.value) or type(version.value) is ModuleType)
        }
        if not versions:
            return {}
        from nbdag.engine.execution import suspected_mutations  # deferred for start-up time

        key = self._node.key
        # The inputs in `compared_names` are fingerprinted to detect a mutation. That is skipped if no node
        # from this cell down has a result that could become stale, or if `is_repetition`: the cell's previous
        # execution had the same code and input digests, and changed none of these inputs.
        is_repetition = (
            previous is not None
            and has_same_code
            and previous.versions.keys().isdisjoint(versions)
            and {name: version.digest for name, version in previous.input_versions.items()}
            == {name: version.digest for name, version in self._input_versions.items()}
        )
        has_later_results = len(self._state.node_results) > self._state.graph.index_by_key[key]
        compared_names = (
            versions.keys() - self._mutation_detector.inputs.keys()
            if has_later_results and not is_repetition
            else ()
        )
        return {
            name: VariableVersion(versions[name].value, is_mutation=True)
            for unit in self._state.bodies[key].get_code_units(self._namespace)
            for name in suspected_mutations.iter_suspected_mutations(
                unit, versions, self._user_namespace, compared_names
            )
        }

    def _create_version(self, name: str, previous: NodeResult | None, is_mutation: bool) -> VariableVersion:
        value = self._namespace[name]
        version = VariableVersion(value, is_mutation=is_mutation)
        replaced = previous.versions.get(name) if previous else None
        if not replaced and is_mutation:
            replaced = self._input_versions.get(name)
        # A task used the replaced value, so the new value is fingerprinted. That task becomes stale only if
        # the two digests differ.
        if replaced and replaced.is_used_by_task and self._needs_undo_data:
            version.update_from_snapshot(take_affordable_snapshot(value, self._user_namespace))
        elif _is_immutable_value(value):
            version.digest = take_snapshot(value, self._user_namespace).digest
        return version

    def _record_library_effects(self, code_digest: str) -> None:
        """Log the library configuration that the cell changes, directly or through the user's functions."""
        key = self._node.key
        for unit in self._state.bodies[key].get_code_units(self._namespace):
            unit.record_library_aliases()
        code_units, functions = self._find_reachable_code()
        if self._session.write_watcher or key in self._state.library_calls:
            record_library_calls(self._state, key, self._describe_library_calls(code_units), has_run=True)
        imported_names = (name for unit in code_units for name in unit.facts.imported_modules)
        record_user_imports(filter(sys.modules.__contains__, imported_names), key)
        context = ObservationContext(key, code_units, {}, write_watcher=self._session.write_watcher)
        if effects := list(find_configuration_effects(context)):
            values = {
                name: version.value
                for name, version in self._input_versions.items()
                if version.value is not ReleasedValue
            }
            module_functions = {
                f"<function {index}>": function
                for index, function in enumerate(functions)
                if function.__globals__ is not self._user_namespace
            }
            input_digests = {
                name: take_snapshot(value, self._user_namespace).digest
                for name, value in (values | module_functions).items()
            }
            digest = compute_repr_digest(code_digest, list(input_digests.values()))
            effects = [self._add_statements_digest(effect, input_digests) for effect in effects]
            record_configuration_effects(effects, digest, context.known_strings, self._session.read_paths)

    def _add_statements_digest(
        self, effect: ConfigurationEffect, input_digests: Mapping[str, str | None]
    ) -> ConfigurationEffect:
        """Return `effect` with a digest of only the statements and inputs that can affect `effect`.

        Editing another statement of the cell then leaves the digest unchanged. `effect` is returned as it is
        if the related statements are unknown. The entries of `input_digests` with keys such as "<function 0>"
        are functions from the user's modules, and are always included.
        """
        body = self._state.bodies[self._node.key]
        if effect.source_text or not (effect.is_certain and isinstance(body, CellBody) and body.tree):
            return effect
        from nbdag.observe.related_statements import find_related_statements  # deferred for start-up time

        match effect.reason:
            case CalledConfigurationFunction(path) | AssignedLibraryAttribute(path) if related := (
                find_related_statements(body.tree, self._namespace, [path.partition(".")[0]])
            ):
                digests = [
                    digest
                    for name, digest in input_digests.items()
                    if name in related.names or not name.isidentifier()
                ]
                digests += self._session.hash_unwritten_files(related.string_literals)
                return effect._replace(statements_digest=compute_repr_digest(related.code_digest, digests))
        return effect

    def _describe_library_calls(self, code_units: Sequence[CodeUnit]) -> LibraryCalls:
        from nbdag.observe.library_calls import describe_plain_cell_calls  # deferred for start-up time

        body = self._state.bodies[self._node.key]
        if isinstance(body, CellBody) and body.tree:
            return describe_plain_cell_calls(body.tree, code_units, self._namespace)
        return {}


def _is_immutable_value(value: object) -> bool:
    """Return whether `value` is a small scalar or an installed module, both of which count as immutable."""
    return is_small_scalar(value) or (
        type(value) is ModuleType and not take_snapshot(value, None).mutable_objects
    )
