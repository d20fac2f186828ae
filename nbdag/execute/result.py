"""The outcome of running or restoring a job."""

from collections.abc import Mapping

from msgspec import Struct, field

from nbdag.core.reasons import execution
from nbdag.core.reasons.base import Reason
from nbdag.execute.mutation_detection import Mutation, MutationDetector
from nbdag.execute.record import BlobsByDigest, ExecutionRecord
from nbdag.observe.process_state import ProcessState
from nbdag.serialization.snapshot import Snapshot


class ExecutionResult(Struct):
    """The outcome of running or restoring a job."""

    record: ExecutionRecord
    # This holds the variables that the body bound, and the task's result under `RESULT_NAME`.
    values: dict[str, object]
    # These are the snapshots of the mutated inputs and, if the body ran instead of being restored, `values`.
    snapshots: dict[str, Snapshot] = field(default_factory=dict)
    mutation: Mutation | None = None
    # These are the snapshots of the mutated inputs, taken after the mutation.
    mutated_inputs: dict[str, Snapshot] = field(default_factory=dict)
    blobs: BlobsByDigest = field(default_factory=dict)
    error: BaseException | None = None
    attempt_count: int = 1
    serialization_failure: Reason | None = None
    # This is True if the task's cell outputs were displayed from its record but `values` have not been loaded
    # yet.
    is_pending: bool = False
    final_process_state: ProcessState | None = None  # This is set if the body ran under the observers.

    @property
    def has_just_run(self) -> bool:
        """Whether the body ran under the observers of this process, instead of being restored."""
        return self.final_process_state is not None


def record_mutations(
    result: ExecutionResult,
    detector: MutationDetector,
    mutated_inputs: dict[str, Snapshot],
    mutation: Mutation | None,
) -> None:
    result.mutated_inputs, result.mutation = mutated_inputs, mutation
    result.record.mutated_input_digests = {name: snapshot.digest for name, snapshot in mutated_inputs.items()}
    result.record.overwrites_frame_memory = detector.has_overwritten_frames(mutated_inputs)


def find_mutation_reason(result: ExecutionResult) -> Reason | None:
    """Return why a restore could not repeat the mutation of `result`, or None."""
    if reasons := list_unhashable_input_reasons(result.mutated_inputs):
        return reasons[0]
    if result.mutation and not result.mutation.is_replayable:
        return execution.MutationNotRestorable(next(iter(result.mutated_inputs)))
    return None


def list_unhashable_input_reasons(inputs: Mapping[str, Snapshot]) -> list[Reason]:
    """Return a reason for each of `inputs` that has no fingerprint."""
    return [
        execution.UnhashableInput(name if name.isidentifier() else None, snapshot.unpicklable_reason)
        for name, snapshot in inputs.items()
        if not (snapshot.digest or snapshot.is_sampled)
    ]
