"""Run a job's body under observation, and build the record from which it can be restored."""

import linecache
import os
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from types import FunctionType

from msgspec import Struct

from nbdag.core.interrupts import InterruptibleBlock, get_error_or_interrupt
from nbdag.core.object_identity import get_object_id
from nbdag.core.options import CachePolicy
from nbdag.core.reasons import execution
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import RanSubprocess, UsedLibraryCounter
from nbdag.core.reasons.storage import CheaperToRecompute
from nbdag.execute.body import RESULT_NAME, NoResult
from nbdag.execute.directory_dependencies import find_directory_dependencies
from nbdag.execute.foreign_threads import find_foreign_writes
from nbdag.execute.job import Job
from nbdag.execute.mutation_detection import Mutation, MutationDetector, collect_memory_regions
from nbdag.execute.namespace_diff import NamespaceDiff, UnboundValue
from nbdag.execute.output_capture import DEFAULT_INTERACTIVITY, OutputCapture
from nbdag.execute.output_storage import count_unverifiable_instances, store_outputs
from nbdag.execute.record import MUTATION_DELTA_NAME, ExecutionRecord
from nbdag.execute.result import (
    ExecutionResult,
    find_mutation_reason,
    list_unhashable_input_reasons,
    record_mutations,
)
from nbdag.execute.sampled_snapshots import resolve_sampled_snapshots
from nbdag.execute.secret_guard import find_new_secret
from nbdag.execute.sequence_records import require_sequence_if_sufficient
from nbdag.execute.storage_cost import (
    MIN_GROWTH_SECONDS,
    SLOW_TASK_SECONDS,
    compute_fingerprint_budget,
    is_cheaper_to_print_again,
    is_cheaper_to_recompute,
)
from nbdag.execute.timeout import enforce_timeout
from nbdag.execute.tracebacks import strip_internal_frames
from nbdag.observe.configuration_effects import find_configuration_effects
from nbdag.observe.configuration_log import record_configuration_effects
from nbdag.observe.context import ObservationContext
from nbdag.observe.observations import list_read_files
from nbdag.observe.process_state import ProcessState
from nbdag.observe.session import ObservationSession
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.payloads import SerializationError, create_omitted_placeholders, serialize_values
from nbdag.serialization.round_trip_trust import is_round_trip_safe_package
from nbdag.serialization.sampling import (
    INSTANCE_SECONDS,
    MIN_SKIPPED_SECONDS,
    build_sampled_snapshot,
    take_affordable_snapshot,
)
from nbdag.serialization.snapshot import Snapshot, is_small_scalar
from nbdag.serialization.snapshot_cache import expire_snapshots, take_snapshot

_NULL_CONTEXT = nullcontext()


class _Instrumentation(Struct, frozen=True):
    """The objects that monitor a body which may have side effects."""

    mutation_detector: MutationDetector
    context: ObservationContext
    session: ObservationSession


def make_failed_result(job: Job, error: BaseException) -> ExecutionResult:
    """Return the result of a job whose body never started, or whose worker never responded."""
    record = ExecutionRecord("", time.time(), code_digest=job.body.digest, source_text=job.body.source_text)
    return ExecutionResult(record, {}, error=strip_internal_frames(error))


async def run_job(job: Job, has_blob: Callable[[str], bool]) -> ExecutionResult:
    """Run `job` once. If the body raises, the result holds the error and the names bound until then."""
    def_use, options = job.node.def_use, job.node.options
    is_pure = job.is_pure_arithmetic
    is_cell = job.user_namespace is not None
    timeout_seconds = None if job.is_remote else options.timeout
    namespace_diff = NamespaceDiff(job.namespace, def_use, compares_all_names=is_cell and not is_pure)
    if def_use.writes and not job.reads_any_name:
        namespace_diff.hide_names(
            name for name in def_use.writes if name not in def_use.definite_writes and name not in job.inputs
        )
    instrumentation = None if is_pure else _create_instrumentation(job, has_blob)
    is_silent = (
        is_pure and not job.body.may_display and job.output_display.interactivity == DEFAULT_INTERACTIVITY
    )
    result_value: object = NoResult
    error: BaseException | None = None
    with (
        nullcontext(OutputCapture(None))
        if is_silent
        else job.output_display.capture_outputs(job.sink) as capture
    ):
        start_time = time.perf_counter()
        try:
            with (
                enforce_timeout(timeout_seconds) if timeout_seconds else _NULL_CONTEXT,
                instrumentation.session if instrumentation else _NULL_CONTEXT,
                InterruptibleBlock(),
            ):
                result_value = await job.body.run(job.namespace, job.output_display)
        except BaseException as body_error:
            error = strip_internal_frames(body_error)
        duration_seconds = time.perf_counter() - start_time
    if instrumentation:
        expire_snapshots()

    bound_names, deleted_names = namespace_diff.compute_changes(completed=error is None)
    if is_cell and not job.reads_any_name and (other_names := set(bound_names).difference(def_use.writes)):
        functions = [function for snapshot in job.inputs.values() for function in snapshot.user_functions]
        functions += [
            value for name in def_use.writes if type(value := job.namespace.get(name)) is FunctionType
        ]
        foreign_names = find_foreign_writes(other_names, job.namespace, functions, capture.earlier_threads)
        bound_names = [name for name in bound_names if name not in foreign_names]
    if options.outputs is not None:
        _revert_undeclared_names(namespace_diff, [*bound_names, *deleted_names], options.outputs)
        bound_names = [name for name in bound_names if name in options.outputs]
        deleted_names = []
        error = error or _find_missing_output_error(job, options.outputs)
    values = {name: job.namespace[name] for name in bound_names}

    run_id = os.urandom(8).hex()
    input_digests = {name: snapshot.digest for name, snapshot in job.inputs.items()}
    record = ExecutionRecord(
        run_id, time.time(), duration_seconds, job.body.digest, job.body.source_text, input_digests
    )
    record.ordering_run_ids = job.ordering_run_ids
    record.deleted_names = deleted_names
    record.cell_outputs = capture.get_outputs()
    if result_value is not NoResult:
        record.result_alias = _find_result_alias(result_value, values, is_cell)
        values[RESULT_NAME] = result_value
    result = ExecutionResult(record, values, error=get_error_or_interrupt(error))
    try:
        outputs = _snapshot_outputs(job, result, instrumentation)
        observer_reason = (
            _record_observations(job, result, outputs, instrumentation) if instrumentation else None
        )
        if capture.character_count and is_cheaper_to_print_again(job, record, capture.character_count):
            capture.uncacheable_reason = capture.uncacheable_reason or CheaperToRecompute()
        record.uncacheable_reason = _find_uncacheable_reason(job, result, observer_reason, capture)
        if job.may_skip_fingerprints and instrumentation:
            resolve_sampled_snapshots(job, result, instrumentation.mutation_detector)
        if job.may_require_sequence and not (observer_reason or capture.uncacheable_reason or result.error):
            require_sequence_if_sufficient(job, record, result.mutation)
        if job.is_remote or not (record.uncacheable_reason or result.error):
            _serialize_outputs(job, result, has_blob)
            if instrumentation:
                script_text = job.body.source_text if options.script else ""
                record.location = find_directory_dependencies(
                    record, result.blobs, instrumentation.context, script_text
                )
            if not (is_pure or record.uncacheable_reason):
                record.uncacheable_reason = find_new_secret(
                    _get_named_values(job, result), record, result.blobs
                )
    except KeyboardInterrupt as interrupt:
        # The interrupt was repeated. The body's variables stay bound, but the result is not stored.
        result.error = strip_internal_frames(interrupt)
    return result


def _get_named_values(job: Job, result: ExecutionResult) -> dict[str, object]:
    """Return the outputs and the mutated inputs by name.

    The return value of a decorated function is listed under the name of its task.
    """
    values = {name: snapshot.value for name, snapshot in result.mutated_inputs.items()} | result.values
    if job.user_namespace is None and RESULT_NAME in values:
        values[job.node.key] = values.pop(RESULT_NAME)
    return values


def select_detector_class(inputs: Mapping[str, Snapshot]) -> type[MutationDetector]:
    if not any(snapshot.is_sampled for snapshot in inputs.values()):
        return MutationDetector
    from nbdag.execute.traversed_inputs import TraversingMutationDetector  # deferred for start-up time

    return TraversingMutationDetector


def _create_instrumentation(job: Job, has_blob: Callable[[str], bool]) -> _Instrumentation:
    from nbdag.execute.read_only_arrays import find_read_only_inputs  # deferred for start-up time

    code_units = job.list_code_units()
    context = ObservationContext(job.node.key, code_units, job.inputs, job.node.options.files)
    mutation_detector = select_detector_class(job.inputs)(
        _clear_consumed_cursor_digests(context), job.user_namespace, find_read_only_inputs(job)
    )
    mutation_detector.copy_unstored_buffers(job.node.def_use.mutated_names, has_blob)
    initial_state, job.initial_process_state = job.initial_process_state, None
    instrumentation = _Instrumentation(mutation_detector, context, ObservationSession(context, initial_state))
    expire_snapshots()
    return instrumentation


def _clear_consumed_cursor_digests(context: ObservationContext) -> Mapping[str, Snapshot]:
    """Return the inputs, with no digest for each cursor from which the task fetches an earlier query's rows.

    A database cursor's fingerprint omits its row position, so fetching rows would not be detected as a
    mutation. Without a digest, `MutationDetector` assumes that the task mutates the cursor. Running the task
    again then first reruns the cell that executed the query.
    """
    cursors = {
        name: Snapshot(snapshot.value, None)
        for name, snapshot in context.inputs.items()
        for connection, state in snapshot.connections
        if connection is snapshot.value and state.has_pending_rows
    }
    if cursors and not context.uses_any_attribute(("execute", "executemany", "executescript")):
        return {**context.inputs, **cursors}
    return context.inputs


def _snapshot_outputs(
    job: Job, result: ExecutionResult, instrumentation: _Instrumentation | None
) -> dict[str, Snapshot]:
    """Add the fingerprints of the mutated inputs and the outputs to `result`, and return the outputs."""
    record = result.record
    if instrumentation:
        detector = instrumentation.mutation_detector
        if job.may_skip_fingerprints and record.duration_seconds >= MIN_GROWTH_SECONDS:
            detector.fingerprint_budget_seconds = compute_fingerprint_budget(record.duration_seconds)
        record_mutations(result, detector, *detector.detect_mutations())
    # If the task's result is a tuple of its other outputs, the tuple is not fingerprinted here, but only when
    # another task reads it.
    deferred_name = RESULT_NAME if isinstance(record.result_alias, tuple) else None
    outputs = {
        name: _take_affordable_output_snapshot(job, record, name, value)
        if job.may_skip_fingerprints and instrumentation
        else take_snapshot(value, job.user_namespace)
        for name, value in result.values.items()
        if name != deferred_name
    }
    record.output_digests = {
        name: outputs[name].digest if name in outputs else None for name in result.values
    }
    result.snapshots = result.mutated_inputs | outputs
    return outputs


def _take_affordable_output_snapshot(job: Job, record: ExecutionRecord, name: str, value: object) -> Snapshot:
    if instance_count := count_unverifiable_instances(record, value):
        seconds = instance_count * INSTANCE_SECONDS
        return build_sampled_snapshot(value, job.user_namespace, [value], instance_count, seconds)
    budget_seconds = compute_fingerprint_budget(record.duration_seconds)
    return take_affordable_snapshot(
        value, job.user_namespace, budget_seconds, is_variable=name != RESULT_NAME
    )


def _record_observations(
    job: Job, result: ExecutionResult, outputs: dict[str, Snapshot], instrumentation: _Instrumentation
) -> Reason | None:
    """Add the observers' findings to `result.record`, and return their first uncacheable reason."""
    record, context = result.record, instrumentation.context
    context.outputs = outputs
    context.displayed_output = any("data" in output for output in record.cell_outputs)
    context.has_result = result.values.get(RESULT_NAME) is not None
    result.final_process_state = ProcessState()
    observed = instrumentation.session.collect_result(result.final_process_state)
    if effects := list(find_configuration_effects(context)):
        execution_digest = compute_repr_digest(record.code_digest, record.input_digests)
        record_configuration_effects(
            effects, execution_digest, context.known_strings, list_read_files(observed.observations)
        )
    watcher = context.write_watcher
    if watcher and not job.is_remote:
        from nbdag.observe.library_calls import describe_task_calls  # deferred for start-up time

        record.library_calls = describe_task_calls(
            context, result.values.get(RESULT_NAME), is_slow=record.duration_seconds >= SLOW_TASK_SECONDS
        )
    mutated_ids = result.mutation.object_ids if result.mutation else ()
    if watcher and (
        counter_name := watcher.counters.find_counter_in_values(
            result.snapshots.values(), job.inputs.values(), mutated_ids
        )
    ):
        observed.uncacheable_reasons.append(UsedLibraryCounter(counter_name))
    if job.node.options.bash:
        observed.external_effects.append(RanSubprocess())
    record.observations = observed.observations
    record.nondeterminism_sources = list(dict.fromkeys(observed.nondeterminism_sources))
    record.external_effects = list(
        dict.fromkeys([*observed.external_effects, *list_unhashable_input_reasons(job.inputs)])
    )
    return next(iter(observed.uncacheable_reasons), None)


def _find_uncacheable_reason(
    job: Job, result: ExecutionResult, observer_reason: Reason | None, capture: OutputCapture
) -> Reason | None:
    """Return the highest-priority reason why `result` must not be reused."""
    if job.node.options.cache is CachePolicy.OFF:
        return execution.CacheDisabled()
    if result.record.external_effects and not job.has_cache_opt_in:
        return result.record.external_effects[0]
    if observer_reason:
        return observer_reason
    if result.mutation and (reason := find_mutation_reason(result)):
        return reason
    if any(isinstance(effect, execution.UnhashableInput) for effect in result.record.external_effects):
        from nbdag.execute.opaque_input_writes import iter_written_opaque_inputs  # deferred for start-up time

        if name := next(iter_written_opaque_inputs(job), None):
            return execution.OpaqueInputWritten(name)
    return capture.uncacheable_reason


def _serialize_outputs(job: Job, result: ExecutionResult, has_blob: Callable[[str], bool]) -> None:
    record = result.record
    outputs = {name: result.snapshots[name] for name in record.stored_output_digests}
    if job.is_pure_arithmetic and all(map(is_small_scalar, result.values.values())):
        record.serialized_values, _ = serialize_values(outputs, job.inputs, job.user_namespace)
        return
    if is_cheaper_to_recompute(job, record, outputs.values(), has_blob):
        record.serialized_values = create_omitted_placeholders(outputs, job.inputs)
        return
    record.custom_pickled_outputs = [
        name
        for name, output in outputs.items()
        if output.may_change_digest_when_loaded and not _is_costly_plain_data(job, output)
    ]
    if result.mutation and result.mutated_inputs and not record.requires_sequence:
        # The delta is loaded first, because loading an output may need what the task added to an input, as a
        # spaCy `Doc` needs the new strings of its vocabulary.
        delta = _snapshot_mutation_delta(result.mutation, result.mutated_inputs)
        outputs = {MUTATION_DELTA_NAME: delta, **outputs}
    try:
        result.blobs = store_outputs(job, record, outputs)
    except SerializationError as error:
        result.serialization_failure = error.reason
        record.uncacheable_reason = execution.UnserializableOutput(error.reason)
    record.source_lines_by_filename = _collect_function_sources(job, outputs)


def _is_costly_plain_data(job: Job, output: Snapshot) -> bool:
    """Return whether `output` is slow to fingerprint, and is custom pickled only for the classes of inputs.

    Those classes are stored as references, so a restore need not check whether the fingerprint has changed.
    """
    if output.object_count * INSTANCE_SECONDS < MIN_SKIPPED_SECONDS:
        return False
    if output.unverified_objects or output.memory_regions or output.connections:
        return False
    input_ids = {
        get_object_id(member) for snapshot in job.inputs.values() for member in snapshot.mutable_objects
    }
    classes = (member for member in output.mutable_objects if isinstance(member, type))
    return all(map(is_round_trip_safe_package, output.packages)) and input_ids.issuperset(
        map(get_object_id, (*classes, *output.user_functions))
    )


def _snapshot_mutation_delta(mutation: Mutation, mutated_inputs: Mapping[str, Snapshot]) -> Snapshot:
    """Wrap the delta of `mutation` in a snapshot, so that it is serialized together with the outputs."""
    return Snapshot(
        mutation.checkpoint.compute_delta(),
        "",
        mutable_objects=[value for snapshot in mutated_inputs.values() for value in snapshot.mutable_objects],
        memory_regions=collect_memory_regions(mutated_inputs),
        unverified_objects=[
            value for snapshot in mutated_inputs.values() for value in snapshot.unverified_objects
        ],
    )


def _collect_function_sources(job: Job, outputs: Mapping[str, Snapshot]) -> dict[str, list[str]]:
    """Return, by filename, the source lines of the cells that define the functions in `outputs`.

    A cell that also defines a function in the inputs of `job` is left out.
    """
    filenames = {
        function.__code__.co_filename
        for snapshot in outputs.values()
        for function in snapshot.user_functions
        if function.__globals__ is job.user_namespace
    }
    if not filenames:
        return {}
    for snapshot in job.inputs.values():
        filenames.difference_update(function.__code__.co_filename for function in snapshot.user_functions)
    return {filename: linecache.getlines(filename) for filename in filenames}


def _find_result_alias(value: object, outputs: Mapping[str, object], is_cell: bool) -> str | tuple[str, ...]:
    """Return the name of the output that is the same object as the task's result `value`, or "".

    If a decorated function returned a tuple of its outputs, return the tuple of their names.
    """
    if not outputs or is_small_scalar(value):
        return ""
    names_by_id = {id(output): name for name, output in outputs.items()}
    if id(value) in names_by_id:
        return names_by_id[id(value)]
    if not is_cell and type(value) is tuple and all(id(item) in names_by_id for item in value):
        return tuple(names_by_id[id(item)] for item in value)
    return ""


def _revert_undeclared_names(
    namespace_diff: NamespaceDiff, changed_names: list[str], declared_names: tuple[str, ...]
) -> None:
    """Restore the initial binding of each of `changed_names` that `outputs=` does not list."""
    for name in changed_names:
        if name in declared_names:
            continue
        initial_value = namespace_diff.initial_values.get(name, UnboundValue)
        if initial_value is UnboundValue:
            namespace_diff.namespace.pop(name, None)
        else:
            namespace_diff.namespace[name] = initial_value


def _find_missing_output_error(job: Job, declared_names: tuple[str, ...]) -> NameError | None:
    for name in declared_names:
        if name not in job.namespace:
            return NameError(f"task {job.node.key!r} lists {name!r} in `outputs=`, but did not bind it")
    return None
