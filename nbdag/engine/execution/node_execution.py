"""Prepare one attempt to execute a node, and afterwards commit the node's result.

Preparing binds the node's inputs, and temporarily undoes the changes of the node itself and of later nodes.
"""

import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import replace
from functools import partial

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.events import NodeStarted, OutputEmitted
from nbdag.core.interrupts import InterruptibleBlock, get_error_or_interrupt, is_cancellation
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import DrewUnseededRandomNumbers
from nbdag.core.requests import VerificationResult
from nbdag.core.scalars import convert_to_scalar
from nbdag.core.states import SUCCESS_STATES, ResultSummary, TaskState, TaskStatus
from nbdag.engine.execution.commit import add_setting_versions, commit_node_result
from nbdag.engine.execution.external_invalidation import ExternalChangeMonitor, MonitoredVersion
from nbdag.engine.execution.input_resolution import DigestComparator, InputResolver, ResolutionTest
from nbdag.engine.execution.input_sampling import (
    CostlyInputMode,
    select_costly_input_mode,
    store_duration_marker,
)
from nbdag.engine.execution.output_versions import complete_output_versions, create_output_versions
from nbdag.engine.execution.plain_cell_tracker import PlainCellTracker
from nbdag.engine.execution.provenance import compute_provenance_digests
from nbdag.engine.execution.reconfiguration import (
    list_missing_library_states,
    record_library_calls,
    select_preceding_library_state,
)
from nbdag.engine.execution.resource_edges import list_read_labels
from nbdag.engine.execution.triggers import SkipDecision
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import InputVersion, NodeResult, VariableVersion
from nbdag.engine.state.undo_log import Rollback, UndoLog
from nbdag.engine.state.versioned_namespace import VersionedNamespace
from nbdag.engine.step_results import Finished, MissingDependencies
from nbdag.execute.body import RESULT_NAME, NoResult
from nbdag.execute.header_expressions import VERSION_INPUT_NAME
from nbdag.execute.job import Job
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.execute.output_capture import OutputDisplay
from nbdag.execute.record import ExecutionRecord
from nbdag.execute.result import ExecutionResult
from nbdag.execute.retries import run_with_retries
from nbdag.execute.secret_guard import add_job_secrets
from nbdag.execute.standalone_copy import get_execution_id, needs_standalone_copy, store_standalone_copy
from nbdag.execute.timeout import is_task_timeout
from nbdag.execute.tracebacks import strip_internal_frames
from nbdag.observe import observations
from nbdag.observe.configuration_log import record_user_imports
from nbdag.observe.process_state import ProcessState
from nbdag.store.store import CacheEntry, Store

# The store is flushed before each job of a node runs, but at most this many times. The results of the further
# items of a `map=` task are written by the store's periodic flush.
MAX_FLUSHES_PER_NODE = 100


class NodeExecution:
    """One attempt to execute a node. The caller must call `close`, even after an exception."""

    def __init__(
        self,
        key: str,
        displays_outputs: bool,
        *,
        state: EngineState,
        variables: VersionedNamespace,
        undo_log: UndoLog | None,
        store: Store,
        get_scope: Callable[[], str],
        external_monitor: ExternalChangeMonitor,
        output_display: OutputDisplay,
        are_digests_equal: DigestComparator,
    ) -> None:
        """If `displays_outputs` is false, the node's cell outputs are emitted as `OutputEmitted` events."""
        self._state = state
        self._variables = variables
        self._undo_log = undo_log
        self._store = store
        self._get_scope = get_scope
        self._external_monitor = external_monitor
        self.key = key
        self.node = state.graph.nodes[key]
        self.previous_result = state.node_results.get(key)
        self.emit_output = partial(_emit_output, state, key)
        sink = None if displays_outputs else self.emit_output
        self.job = Job(
            self.node, state.bodies[key], variables.namespace, variables.user_namespace, output_display, sink
        )
        self._rollback = Rollback(state, undo_log, store.read_blobs, key) if undo_log else None
        self._inputs = InputResolver(state, variables, self.job, self._rollback, are_digests_equal)
        select_preceding_library_state(state, key)
        self.is_remote = False
        # These reasons say how the job differs from the stored result.
        self.differences: Sequence[Reason] = ()
        self.verification_results: list[VerificationResult] = []
        self._notes: list[Reason] = []
        self._started_at = time.time()
        self._has_started = False
        self._has_costly_inputs = False
        self._previous_source_text = ""
        self._local_run_count = 0
        self._compute_version_digest: Callable[[], str] | None = None
        self._initial_process_state: ProcessState | None = None

    def resolve_inputs(self, is_resolved: ResolutionTest, allows_samples: bool) -> MissingDependencies | None:
        """Undo the node's previous mutation, and resolve its inputs unless it is pinned."""
        names_to_rebuild = self._undo_previous_mutation()
        if self.key in self._state.pinned_tasks:
            return None
        if keys := {key for name in names_to_rebuild for key in self.request_rebuild(name).keys}:
            return MissingDependencies(keys)
        if missing := self._resolve_or_sample_inputs(is_resolved, allows_samples):
            return missing
        self._resolve_ordering_run_ids()
        return None

    def resolve_recorded_inputs(
        self, record: ExecutionRecord, is_resolved: ResolutionTest
    ) -> MissingDependencies | None:
        """Resolve the inputs for validating `record` by the execution sequence, without loading any value."""
        missing = self._inputs.resolve_recorded_inputs(record.input_digests, is_resolved)
        self._resolve_ordering_run_ids()
        return missing

    @property
    def input_versions(self) -> Mapping[str, VariableVersion]:
        return self._inputs.versions

    def refers_to_plain_cell_data(self, record: ExecutionRecord) -> bool:
        """Return whether an output of `record` shares an object with a value that no task produced."""
        return any(
            not (writer := self._inputs.writers.get(name)) or not self._state.graph.nodes[writer].is_task
            for name in record.aliased_inputs
        )

    def _resolve_ordering_run_ids(self) -> None:
        if dependencies := self.node.options.deps:
            writers = set(self._inputs.writers.values())
            results = self._state.node_results
            self.job.ordering_run_ids = {
                parent: results[parent].run_id
                for parent in dependencies
                if parent not in writers and parent in results and results[parent].record
            }

    def _resolve_or_sample_inputs(
        self, is_resolved: ResolutionTest, allows_samples: bool
    ) -> MissingDependencies | None:
        job, options = self.job, self.node.options
        job.may_skip_fingerprints = allows_samples and not (
            job.has_cache_opt_in
            or options.map
            or options.parallel
            # A task that names this one in `deps=` has this task's `run_id` in its cache key. Without input
            # fingerprints this task might not be stored, and would then get a new `run_id` on every run.
            or self._state.graph.get_declared_dependents(self.key)
        )
        takes_samples = job.may_skip_fingerprints and not options.when
        mode = CostlyInputMode.SAMPLE if takes_samples else CostlyInputMode.FINGERPRINT
        if missing := self._inputs.resolve_inputs(is_resolved, mode):
            return missing
        if self._inputs.has_sampled_inputs and (missing := self._inputs.rebuild_consumed_inputs()):
            return missing
        if not (self._inputs.has_sampled_inputs and self.node.is_task):
            return None
        self._has_costly_inputs = True
        mode = select_costly_input_mode(job, self._store, self._get_scope())
        return None if mode is CostlyInputMode.SAMPLE else self._inputs.resolve_inputs(is_resolved, mode)

    def resolve_current_inputs(self) -> MissingDependencies | None:
        """Resolve the inputs as they are, even those whose writers are outdated."""
        return self._inputs.resolve_inputs(lambda key: True)

    def load_inputs(self, names: Iterable[str] | None = None) -> MissingDependencies | None:
        """Load the released inputs among `names`.

        By default, the node is about to run, so it needs all its inputs and the state of its libraries.
        """
        state = self._state
        if names is None and state.library_calls:
            missing_states = list_missing_library_states(
                state, self.key, self.job.namespace, self.job.inputs.values()
            )
            for name, caller_key in missing_states:
                state.node_results[caller_key].request_rebuild(name)
            if caller_keys := {caller_key for _, caller_key in missing_states}:
                state.refresh_statuses(caller_keys)
                return MissingDependencies(caller_keys)
        return self._inputs.load_values(list(self.job.inputs) if names is None else names)

    def request_rebuild(self, name: str) -> MissingDependencies:
        return self._inputs.request_rebuild(name)

    def close(self) -> None:
        """Redo the mutations and setting changes that were undone for this node, unless a commit did so."""
        self._inputs.restore_displaced_versions(())
        if self._rollback and self._rollback.has_pending_changes:
            invalidated_keys = self._rollback.redo_changes(has_same_code=True)
            previous = self.previous_result
            if (
                previous
                and self.key in invalidated_keys
                and self._state.node_results.get(self.key) is previous
            ):
                previous.invalidate(reasons.RolledBackForRerun())
            self._state.refresh_statuses(invalidated_keys)

    def add_note(self, note: Reason) -> None:
        self._notes.append(note)

    def set_differences(self, differences: Sequence[Reason]) -> None:
        self.differences = differences

    def set_previous_record(self, record: ExecutionRecord) -> None:
        """Keep the source of an earlier `record` for `%dag why`, and its duration as an estimate."""
        self._previous_source_text = record.source_text
        self._state.set_duration_estimate(self.key, record.duration_seconds)

    def set_version_function(self, compute_version_digest: Callable[[], str]) -> None:
        self._compute_version_digest = compute_version_digest

    def add_verification_results(self, results: Iterable[VerificationResult]) -> None:
        self.verification_results = list(dict.fromkeys([*self.verification_results, *results]))

    def mark_started(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._state.emit_event(NodeStarted(self.key))

    def mark_resumed(self, started_at: float) -> None:
        """Continue from the earlier step that submitted the task and emitted `NodeStarted`."""
        self._has_started = True
        self._started_at = started_at

    def mark_remote(self) -> None:
        self.is_remote = True

    def publish_status(self, status: TaskStatus) -> None:
        self._state.set_status(self.key, status)

    def make_running_status(self, reason: Reason, progress: tuple[int, int] | None = None) -> TaskStatus:
        previous = self.previous_result.status if self.previous_result else self._state.get_status(self.key)
        return TaskStatus(
            TaskState.RUNNING,
            reason,
            execution_seconds=previous.execution_seconds,
            started_at=self._started_at,
            progress=progress,
        )

    def capture_process_state(self) -> None:
        """Capture the settings of the process, so that a change by the code that runs next can be undone."""
        if self._rollback and not self._initial_process_state:
            self._initial_process_state = ProcessState()

    def compute_provenance_digests(self) -> dict[str, str]:
        return compute_provenance_digests(self._state, self.job, self._inputs.writers)

    def has_same_aliased_inputs(self) -> bool:
        """Return whether each input that `previous_result` mutated or refers to has the same version."""
        assert self.previous_result
        for name, previous in self.previous_result.input_versions.items():
            if previous.is_aliased:
                current = self._state.find_visible_version(name, self.key)[1]
                if not current or current.serial != previous.serial:
                    return False
        return True

    def unbind_names(self, names: Iterable[str]) -> None:
        for name in names:
            self._variables.bind_value(name, UnboundValue)

    async def replay_plain_cell(self) -> Finished | MissingDependencies:
        self.mark_started()
        if missing := self.load_inputs():
            return missing
        job = self.job
        error = None
        tracker = PlainCellTracker(
            self.node, self._state, self._variables, self._undo_log, self._store, self._external_monitor
        )
        with job.output_display.capture_outputs(job.sink) as capture:
            try:
                with InterruptibleBlock():
                    value = await job.body.run(job.namespace, job.output_display)
                is_function = job.user_namespace is None
                if is_function and self.key in self.node.def_use.writes and value is not NoResult:
                    self._variables.bind_value(self.key, value)
            except BaseException as raised:
                error = strip_internal_frames(raised)
        finished = tracker.commit_replay(get_error_or_interrupt(error), capture.get_outputs(), self._rollback)
        self._inputs.restore_displaced_versions(self._state.node_results[self.key].versions)
        return finished

    async def run_job_locally(self, job: Job) -> ExecutionResult:
        """Run the node's job, or that of one map item, in this process."""
        if not job.is_pure_arithmetic:
            self._local_run_count += 1
            if self._local_run_count <= MAX_FLUSHES_PER_NODE:
                # Pending results are written first, because the job may crash the process.
                self._store.flush()
            if not self._initial_process_state:
                self.capture_process_state()
                job.initial_process_state = self._initial_process_state
            if self._inputs.replayable_inputs:
                return await self._run_with_assumed_mutations(job)
            if self._rollback and not self.node.options.map and (values := _list_inputs_without_digest(job)):
                from nbdag.engine.execution import open_files  # deferred for start-up time

                start_offsets = open_files.roll_back_file_writes(self._state, self.key, values)
                result = await run_with_retries(job, self._store)
                open_files.record_file_writes(self.key, start_offsets)
                return result
        return await run_with_retries(job, self._store)

    async def _run_with_assumed_mutations(self, job: Job) -> ExecutionResult:
        from nbdag.engine.execution.assumed_mutations import recreate_input  # deferred for start-up time

        assert self._undo_log
        assert self._initial_process_state
        job.recreate_input = partial(
            recreate_input,
            self._state,
            self._undo_log,
            job,
            self._initial_process_state,
            frozenset(job.namespace),
            self._inputs.replayable_inputs,
        )
        try:
            return await run_with_retries(job, self._store)
        finally:
            # The function refers to `job`, and that cycle would keep the inputs alive.
            job.recreate_input = None

    def commit_skip(self, decision: SkipDecision, was_submitted: bool = False) -> Finished:
        """Commit a result with no versions, so that no later node reads this node's previous values."""
        self._has_started |= was_submitted
        self.mark_started()
        self._undo_previous_mutation()
        state = self._state
        status = TaskStatus(
            decision.state,
            decision.reason,
            execution_seconds=state.get_status(self.key).execution_seconds,
            started_at=self._started_at,
        )
        result = NodeResult(self.node, self.job.body.digest, status, skipping_branches=decision.branches)
        reads = state.graph.get_reads(self.key)
        self._add_input_versions(result, reads)
        result.ordering_run_ids = {
            parent: state.node_results[parent].run_id
            for parent in self.node.options.deps
            if parent in state.node_results
        }
        return self._commit_node_result(result, reads)

    def commit_failure(self, failed: ExecutionResult, reason: Reason) -> Finished:
        """Commit `failed` as cancelled if its error is an interrupt, and otherwise as failed for `reason`."""
        self.mark_started()
        add_job_secrets(self._state.secrets, self.job)  # the error's message may contain a secret
        if is_cancellation(failed.error):
            return self.commit_result(failed, TaskState.CANCELLED, reasons.Interrupted())
        return self.commit_result(failed, TaskState.FAILED, reason)

    def commit_result(
        self,
        executed: ExecutionResult,
        state: TaskState,
        reason: Reason,
        entry: CacheEntry | None = None,
        output_versions: Mapping[str, VariableVersion] | None = None,
        size_bytes: int = 0,
    ) -> Finished:
        """Commit `executed` with the status `state` and `reason`.

        `output_versions` defaults to new versions of `executed.values`. `size_bytes` is used only if `entry`
        is None.
        """
        job, record = self.job, executed.record
        status = self._build_status(executed, state, reason, entry, size_bytes)
        names_with_plain_cell_data: Collection[str] = ()
        if state in SUCCESS_STATES and not job.is_pure_arithmetic:
            # A `map=` task has no `entry`. Its `size_bytes` is 0 if its items were not stored, or if it has
            # no items.
            is_stored = entry or size_bytes or (self.node.options.map and not executed.values[RESULT_NAME])
            # `store_standalone_copy` stores a second record, from which the task's values load without its
            # inputs, and returns the outputs that share data with a plain cell's value. It needs the outputs
            # and inputs in memory. If they are not loaded, the process that ran the task has already stored
            # the copy, and every output is assumed to share such data.
            if executed.is_pending or self._inputs.has_omitted_inputs:
                names_with_plain_cell_data = record.output_digests.keys()
            elif is_stored and needs_standalone_copy(record, status.pinned):
                names_with_plain_cell_data = store_standalone_copy(
                    self._store,
                    self._get_scope(),
                    self._state.secrets,
                    job,
                    executed,
                    self._holds_plain_cell_data,
                )
        if self._has_costly_inputs and state is not TaskState.CACHED:
            self._inputs.mark_sampled_reads()
        if entry and self._has_costly_inputs and state is TaskState.RAN:
            store_duration_marker(job, record, self._store, self._get_scope())
        holds_only_scalars = all(payload.is_small_scalar for payload in record.serialized_values)
        result = NodeResult(
            self.node,
            job.body.digest,
            status,
            versions=self._build_versions(executed, output_versions),
            input_versions=self._inputs.get_input_versions(self._list_aliased_inputs(executed)),
            ordering_run_ids=dict(job.ordering_run_ids),
            record=record if holds_only_scalars else replace(record, serialized_values=()),
            entry=entry,
            names_with_plain_cell_data=names_with_plain_cell_data,
            cell_outputs=record.cell_outputs,
            error=executed.error,
            mutation=executed.mutation,
            was_remote=self.is_remote,
            differences=self.differences,
            previous_source_text=self._previous_source_text,
        )
        reads = self._state.graph.get_reads(self.key) if status.pinned else tuple(self._inputs.reads)
        if record.observations:
            reads += self._add_resource_versions(result, record)
            record_user_imports(observations.list_imported_modules(record.observations), self.key)
        if record.library_calls or self.key in self._state.library_calls:
            record_library_calls(self._state, self.key, record.library_calls, state is not TaskState.CACHED)
        for name, writer in self._inputs.writers.items():
            if name in job.inputs and job.inputs[name].user_functions:
                result.helper_sources[name] = self._state.node_results[writer].node.source
        if self.previous_result and state is TaskState.RAN:
            result.previous_helper_sources = self.previous_result.helper_sources
        if executed.mutation and entry:
            digests = (digest for snapshot in job.inputs.values() for digest in snapshot.buffer_digests)
            executed.mutation.checkpoint.release_stored_buffers(filter(self._store.has_blob, digests))
        finished = self._commit_node_result(result, reads, executed.final_process_state)
        if self._rollback:
            self._update_external_monitor(result, executed)
        return finished

    def _build_status(
        self,
        executed: ExecutionResult,
        state: TaskState,
        reason: Reason,
        entry: CacheEntry | None,
        size_bytes: int,
    ) -> TaskStatus:
        record = executed.record
        notes = self._notes
        if self._inputs.names_bound_later:
            notes = [*map(reasons.NameBoundLater, self._inputs.names_bound_later), *notes]
        sources = record.nondeterminism_sources
        if sources and not record.uncacheable_reason and DrewUnseededRandomNumbers() in sources:
            notes.append(reasons.UnseededRandomCached())
        if executed.attempt_count > 1:
            notes.append(reasons.Retried(executed.attempt_count))
        has_run = state is not TaskState.CACHED and record.run_id
        return TaskStatus(
            state,
            reason,
            seconds=record.duration_seconds if has_run else time.time() - self._started_at,
            execution_seconds=record.duration_seconds,
            size_bytes=entry.size_bytes if entry else size_bytes,
            started_at=self._started_at,
            notes=tuple(notes),
            pinned=type(reason) is reasons.Pinned,
            summary=ResultSummary(
                self.job.body.digest,
                get_execution_id(self.job, record) if state in SUCCESS_STATES else "",
                f"{entry.key} {entry.variant}" if entry else "",
                record.uncacheable_reason,
                record.result_scalar
                if executed.is_pending
                else convert_to_scalar(executed.values.get(RESULT_NAME)),
            ),
        )

    def _holds_plain_cell_data(self, name: str) -> bool:
        """Return whether the input `name` was bound outside any task, or shares data with such a value."""
        writer, _ = self._state.find_visible_version(name, self.key)
        if not writer or not (result := self._state.node_results[writer]).node.is_task:
            return True
        return (RESULT_NAME if name == writer else name) in result.names_with_plain_cell_data

    def _build_versions(
        self, executed: ExecutionResult, outputs: Mapping[str, VariableVersion] | None
    ) -> dict[str, VariableVersion]:
        """Return the task's versions, and bind its result to the task's name unless that hides a value."""
        if outputs is None:
            outputs = create_output_versions(executed)
        versions = complete_output_versions(self.job, executed, outputs, self._inputs.versions)
        name = self.node.result_variable
        if RESULT_NAME in versions and name not in versions and self._variables.can_bind_result(self.key):
            versions[name] = versions[RESULT_NAME]
            self._variables.install_version(name, versions[RESULT_NAME])
        return versions

    def _update_external_monitor(self, result: NodeResult, executed: ExecutionResult) -> None:
        monitor, options = self._external_monitor, self.node.options
        if self.job.is_pure_arithmetic and not (
            executed.error or options.map or options.ttl or options.version
        ):
            monitor.discard_task(self.key)
            return
        if executed.error or options.map:
            # The record of a failed task or of a `map=` task does not list all of its effects, so every
            # change since the previous poll is attributed to the task.
            monitor.attribute_changes(self.key)
        elif not self.job.is_pure_arithmetic:
            monitor.attribute_task_changes(self.key, executed.record)
        if executed.mutation:
            monitor.refresh_module_digests(self.key)
        modules = [module for snapshot in self.job.inputs.values() for module in snapshot.user_modules]
        version = None
        if self._compute_version_digest:
            version = MonitoredVersion(
                self._compute_version_digest, self.job.inputs[VERSION_INPUT_NAME].value
            )
        # The modules that define input functions are monitored too, because `%autoreload` replaces the code
        # of a function that was imported with `from module import function`.
        module_names = {
            function.__module__
            for snapshot in self.job.inputs.values()
            for function in snapshot.user_functions
            if function.__globals__ is not self.job.user_namespace
        }
        modules += filter(None, map(sys.modules.get, module_names))
        monitor.monitor_task(result, modules, version, executed.snapshots.values())

    def _undo_previous_mutation(self) -> list[str]:
        """Undo the node's previous mutation. Return the inputs that must be recreated instead."""
        previous = self.previous_result
        if not (self._rollback and previous and previous.mutation and self.has_same_aliased_inputs()):
            return []
        irreversible = self._rollback.undo_own_mutation(previous)
        names = [name for mutation in irreversible for name in mutation.list_inputs_to_rebuild()]
        if names and any(mutation.is_in_native_state for mutation in irreversible):
            # Recreating an input from another variable that holds the mutated object would keep the mutation.
            names += [name for name, version in previous.versions.items() if version.is_mutation]
        return names

    def _list_aliased_inputs(self, executed: ExecutionResult) -> Collection[str]:
        # Serializing the outputs is what reveals the inputs that they refer to. The outputs of a failed or
        # uncacheable task are not serialized, so they are assumed to refer to every input that is mutable or
        # has no fingerprint.
        if executed.record.uncacheable_reason or executed.error:
            inputs = self.job.inputs
            return {name for name in inputs if inputs[name].mutable_objects or not inputs[name].digest}
        if self.job.is_pure_arithmetic:
            return ()
        record = executed.record
        return {*record.aliased_inputs, *record.mutated_input_digests, *record.replaced_inputs}

    def _add_input_versions(self, result: NodeResult, names: Iterable[str]) -> None:
        for name in names:
            if version := self._state.find_visible_version(name, self.key)[1]:
                result.input_versions[name] = InputVersion(version.serial, version.digest, False)

    def _add_resource_versions(self, result: NodeResult, record: ExecutionRecord) -> tuple[str, ...]:
        """Add the files and settings in `record` to `result`. Return the names of those that were read."""
        for resource, digest in observations.get_written_data_digests(record.observations).items():
            result.versions[resource.label] = VariableVersion(UnboundValue, digest)
        reads = tuple(list_read_labels(self._state, self.key, record.observations))
        self._add_input_versions(result, reads)
        return reads

    def _commit_node_result(
        self, result: NodeResult, reads: tuple[str, ...], final_process_state: ProcessState | None = None
    ) -> Finished:
        previous_settings = {}
        if self._initial_process_state:
            previous_settings = add_setting_versions(
                self._state, result, self._initial_process_state, final_process_state or ProcessState()
            )
        self._inputs.restore_displaced_versions(result.versions)
        invalidated_keys = []
        if self._rollback and self._rollback.has_pending_changes:
            previous = self.previous_result
            has_same_code = previous is not None and previous.code_digest == result.code_digest
            invalidated_keys = self._rollback.redo_changes(
                result.mutation, previous_settings, has_same_code=has_same_code
            )
        return commit_node_result(
            self._state,
            self._variables,
            self._undo_log,
            result,
            reads=reads,
            previous_settings=previous_settings,
            invalidated_keys=invalidated_keys,
        )


def get_failure_reason(error: BaseException) -> Reason:
    from nbdag.runners.protocol import WorkerDiedError  # deferred for start-up time

    if isinstance(error, WorkerDiedError) or is_task_timeout(error):
        return reasons.TaskTerminated(str(error))
    return reasons.ExceptionRaised(type(error).__name__)


def _list_inputs_without_digest(job: Job) -> list[object]:
    return [snapshot.value for snapshot in job.inputs.values() if not snapshot.digest]


def _emit_output(state: EngineState, key: str, output: CellOutput) -> None:
    state.emit_event(OutputEmitted(key, output))
