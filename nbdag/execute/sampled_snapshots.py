"""After a task has run, fingerprint its sampled inputs and outputs if its result is worth storing."""

import math
from collections.abc import Mapping

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.storage import CheaperToRecompute
from nbdag.execute.job import Job
from nbdag.execute.mutation_detection import MutationDetector
from nbdag.execute.output_storage import count_unverifiable_instances
from nbdag.execute.result import (
    ExecutionResult,
    find_mutation_reason,
    list_unhashable_input_reasons,
    record_mutations,
)
from nbdag.execute.storage_cost import (
    SLOW_TASK_SECONDS,
    has_random_values,
    has_side_effects,
    is_cheaper_to_mutate_again,
    is_repeatable,
    justifies_input_fingerprints,
)
from nbdag.serialization.sampling import (
    take_affordable_snapshot,
)
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot


def resolve_sampled_snapshots(job: Job, result: ExecutionResult, detector: MutationDetector) -> None:
    """Compute the fingerprints that `result` needs, or else set `result.record.uncacheable_reason`.

    An assumed mutation makes the task a dependency of the input's later readers. That must not make them
    repeat the task's side effects, nor fail because the task failed.
    """
    record = result.record
    if job.recreate_input and result.error:
        from nbdag.execute.traversed_inputs import list_assumed_inputs  # deferred for start-up time

        unproven_names = set(list_assumed_inputs(job.inputs)) - job.node.def_use.mutated_names
        record.mutated_input_digests = {
            name: digest
            for name, digest in record.mutated_input_digests.items()
            if name not in unproven_names
        }
    if result.error:
        return
    is_required = bool(job.recreate_input) and has_side_effects(record)
    if is_required or not record.uncacheable_reason:
        reason = _complete_sampled_snapshots(job, result, detector, is_required)
        record.uncacheable_reason = record.uncacheable_reason or reason


def _complete_sampled_snapshots(
    job: Job, result: ExecutionResult, detector: MutationDetector, requires_inputs: bool
) -> Reason | None:
    """Replace the sampled snapshots of `job` and `result` by fingerprints, if `result` is worth storing.

    The sampled inputs are fingerprinted. A sampled output is fingerprinted only if running the task again
    could give another value or repeat an effect, and is otherwise left to be deferred. Return the reason if
    `result` should not or cannot be stored, and otherwise None. If `requires_inputs`, the inputs are
    fingerprinted however quick the task was.
    """
    record = result.record
    is_quick = record.duration_seconds < SLOW_TASK_SECONDS and not (
        requires_inputs or has_random_values(record)
    )
    if result.mutated_inputs and not requires_inputs and _has_costly_growth(job, result):
        return CheaperToRecompute()
    if any(value.is_sampled and job.inputs[name].digest for name, value in result.mutated_inputs.items()):
        if is_quick:
            return CheaperToRecompute()
        if reason := _fingerprint_grown_inputs(result, detector):
            return reason
    has_sampled_inputs = any(snapshot.is_sampled for snapshot in job.inputs.values())
    mutated_object_count = len(result.mutation.object_ids) if result.mutation else 0
    if has_sampled_inputs and not (
        requires_inputs or justifies_input_fingerprints(record, job.inputs.values(), mutated_object_count)
    ):
        return CheaperToRecompute()
    if sampled_names := [
        name
        for name, snapshot in _get_output_snapshots(result).items()
        if snapshot.is_sampled and not count_unverifiable_instances(record, snapshot.value)
    ]:
        if is_quick:
            return CheaperToRecompute()
        if not is_repeatable(record):
            _set_outputs(
                result,
                {name: take_snapshot(result.values[name], job.user_namespace) for name in sampled_names},
            )
    return _fingerprint_original_inputs(job, result, detector) if has_sampled_inputs else None


def _has_costly_growth(job: Job, result: ExecutionResult) -> bool:
    """Return whether the task added so many objects to its inputs that it runs faster than it restores."""
    # The snapshot of a traversed input describes the input from before the mutation.
    current_inputs = {
        name: snapshot
        if job.inputs[name].digest
        else take_affordable_snapshot(snapshot.value, job.user_namespace, is_variable=False)
        for name, snapshot in result.mutated_inputs.items()
        if job.inputs[name].digest or snapshot.is_sampled
    }
    return is_cheaper_to_mutate_again(result.record, job.inputs, current_inputs)


def _get_output_snapshots(result: ExecutionResult) -> dict[str, Snapshot]:
    return {name: result.snapshots[name] for name in result.values if name in result.snapshots}


def _set_outputs(result: ExecutionResult, outputs: Mapping[str, Snapshot]) -> None:
    result.values |= {name: snapshot.value for name, snapshot in outputs.items()}
    result.snapshots |= outputs
    digests = {name: snapshot.digest for name, snapshot in outputs.items()}
    result.record.output_digests = {**result.record.output_digests, **digests}


def _fingerprint_grown_inputs(result: ExecutionResult, detector: MutationDetector) -> Reason | None:
    """Fingerprint the inputs that the task has made costly. Return why their mutation cannot be restored."""
    outputs = _get_output_snapshots(result)
    detector.fingerprint_budget_seconds = math.inf
    record_mutations(result, detector, *detector.detect_mutations())
    result.snapshots = result.mutated_inputs | outputs
    return find_mutation_reason(result)


def _fingerprint_original_inputs(
    job: Job, result: ExecutionResult, detector: MutationDetector
) -> Reason | None:
    """Fingerprint the sampled inputs as they were before the task ran. Return the reason if that fails."""
    record, outputs = result.record, _get_output_snapshots(result)
    from nbdag.execute.traversed_inputs import fingerprint_sampled_inputs  # deferred for start-up time

    recovered = fingerprint_sampled_inputs(job, detector)
    record.input_digests = {name: snapshot.digest for name, snapshot in job.inputs.items()}
    if isinstance(recovered, Reason):
        return recovered
    record_mutations(result, detector, recovered.mutated_inputs, recovered.mutation)
    result.snapshots = result.mutated_inputs | outputs
    if replaced := recovered.replaced_inputs:
        record.replaced_inputs = recovered.sharing_digests
        # The task may have rebound or deleted the name of an input that it mutated.
        names = replaced.keys() - outputs.keys() - set(record.deleted_names)
        _set_outputs(result, {name: replaced[name] for name in names})
    return next(iter(list_unhashable_input_reasons(job.inputs | result.mutated_inputs | replaced)), None)
