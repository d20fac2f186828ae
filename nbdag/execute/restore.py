"""Reproduce the effects of a task from its record, without running the body."""

import linecache
from collections.abc import Mapping
from contextlib import nullcontext
from typing import cast

from nbdag.core.diagnostics import get_logger
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons import execution
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.error import ReasonError
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.job import Job
from nbdag.execute.mutation_detection import Mutation, MutationDetector
from nbdag.execute.record import MUTATION_DELTA_NAME, ExecutionRecord
from nbdag.execute.result import ExecutionResult
from nbdag.execute.result_placeholders import get_result_placeholder
from nbdag.observe.observations import (
    changes_process_state,
    finish_replay,
    replay_effects,
    restore_cursor_descriptions,
)
from nbdag.observe.process_state import ProcessState
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.memory_regions import get_memory_region, regions_overlap
from nbdag.serialization.mutation_deltas import MutationDelta, apply_delta
from nbdag.serialization.payloads import BlobReader
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.unpickler import MissingSourceError


class RestoreError(ReasonError):
    """A record cannot be restored. The namespace, the inputs and the process state are unchanged."""


class RollbackError(RestoreError):
    """A failed restore mutated an input, and the mutation could not be rolled back."""


def restore_record(
    job: Job,
    record: ExecutionRecord,
    read_blobs: BlobReader,
    loaded_values: Mapping[str, object] | None = None,
) -> ExecutionResult:
    """Bind the outputs of `record`, and replay its mutations, process state changes and cell outputs.

    Pass `loaded_values` if the values are already in memory, to skip deserializing them.
    """
    for name in record.aliased_inputs:
        if name not in job.inputs or job.inputs[name].digest != record.input_digests[name]:
            raise RestoreError(execution.AliasedInputChanged())
    initial_state = None
    if record.observations and changes_process_state(record.observations):
        initial_state = ProcessState()
    try:
        result = ExecutionResult(record, _replay_and_load(job, record, read_blobs, loaded_values))
        if MUTATION_DELTA_NAME in result.values:
            delta = cast(MutationDelta, result.values.pop(MUTATION_DELTA_NAME))
            result.snapshots, result.mutation = _apply_mutation_delta(job, record, delta, read_blobs)
    except Exception as error:  # unpickling runs arbitrary code
        get_logger(__name__).debug("cannot restore %s", job.node.key, exc_info=True)
        if initial_state:
            initial_state.restore_settings()
        if isinstance(error, RestoreError):
            raise
        raise RestoreError(describe_load_error(error)) from error
    for filename, lines in record.source_lines_by_filename.items():
        linecache.cache.setdefault(filename, (0, None, list(lines), filename))
    for name, value in result.values.items():
        if name != RESULT_NAME:
            job.namespace[name] = value
    for name in record.deleted_names:
        job.namespace.pop(name, None)
    placeholder = get_result_placeholder(job.node.key) if RESULT_NAME in record.deferred_outputs else None
    replay_cell_outputs(job, record, result.values.get(RESULT_NAME, placeholder))
    return result


def replay_cell_outputs(job: Job, record: ExecutionRecord, result_value: object) -> None:
    if job.sink:
        for output in record.cell_outputs:
            job.sink(output)
    elif record.cell_outputs:
        job.output_display.replay_outputs(record.cell_outputs, result_value)


def describe_load_error(error: Exception) -> Reason:
    """Return the reason to report for `error`, which was raised while loading stored values."""
    if isinstance(error, ReasonError):
        return error.reason
    if isinstance(error, MissingSourceError):
        return execution.SourceUnavailable(str(error))
    return execution.LoadFailed(type(error).__name__)


def _replay_and_load(
    job: Job, record: ExecutionRecord, read_blobs: BlobReader, loaded_values: Mapping[str, object] | None
) -> dict[str, object]:
    """Replay the observed effects of `record`, and return its values."""
    may_print = record.observations or (
        loaded_values is None and not all(value.is_small_scalar for value in record.serialized_values)
    )
    # Output is discarded, because whatever a replayed import prints is already in `record.cell_outputs`.
    with job.output_display.capture_outputs(_discard_output) if may_print else nullcontext():
        if record.observations:
            replay_effects(record.observations)
        if loaded_values is None:
            values = record.load_values(read_blobs, job.inputs, job.user_namespace)
        else:
            values = dict(loaded_values)
        if record.observations:
            finish_replay(record.observations)
            restore_cursor_descriptions(record.observations, job.inputs)
    return values


def _apply_mutation_delta(
    job: Job, record: ExecutionRecord, delta: MutationDelta, read_blobs: BlobReader
) -> tuple[dict[str, Snapshot], Mutation | None]:
    """Apply `delta` to the inputs of `job`, and return their new snapshots and the mutation.

    If the inputs then lack the fingerprints in `record.mutated_input_digests`, undo the change and raise
    `RestoreError`.
    """
    if record.overwrites_frame_memory and _has_array_view_of_frame(job, record):
        raise RestoreError(execution.FrameMemoryShared())
    target_ids = {get_object_id(target) for target, _ in delta}
    detector = MutationDetector(job.inputs, job.user_namespace, candidate_ids=target_ids)
    detector.checkpoint.copy_array_buffers(target for target, _ in delta)
    try:
        apply_delta(delta)
    except Exception:  # an object's own method raised, which the fingerprint comparison below detects
        get_logger(__name__).debug("cannot apply the stored mutation of %s", job.node.key, exc_info=True)
        thread_digest_cache.clear()
    mutated_inputs, mutation = detector.detect_mutations()
    if {name: snapshot.digest for name, snapshot in mutated_inputs.items()} == record.mutated_input_digests:
        return mutated_inputs, mutation
    reason = execution.MutationNotRestorable(next(iter(record.mutated_input_digests)))
    if mutation and not mutation.undo(read_blobs):
        raise RollbackError(reason)
    raise RestoreError(reason)


def _has_array_view_of_frame(job: Job, record: ExecutionRecord) -> bool:
    """Return whether an array in the namespace shares memory with a DataFrame that `record` mutates."""
    frame_regions = [
        region
        for name in record.mutated_input_digests
        for region in job.inputs[name].memory_regions
        if region.in_frame
    ]
    array_regions = [get_memory_region(value) for value in job.namespace.values() if is_array(value)]
    return regions_overlap(frame_regions, array_regions)


def _discard_output(_: object) -> None:
    pass
