"""Decide whether recomputing a task's outputs is cheaper than storing and loading them.

The storage cost is estimated from sizes instead of measured, so that system load does not affect it.
"""

import math
from collections.abc import Callable, Collection, Mapping

from nbdag.core.reasons.execution import CacheDisabled
from nbdag.core.reasons.observation import ReadTimer
from nbdag.core.reasons.storage import CheaperToRecompute
from nbdag.execute.job import Job
from nbdag.execute.record import ExecutionRecord
from nbdag.observe.observations import get_written_data_digests
from nbdag.serialization.sampling import INSTANCE_SECONDS, MIN_SKIPPED_SECONDS
from nbdag.serialization.snapshot import Snapshot

# A result is stored even if storing and loading it take up to this much longer than running the task, so that
# small results are kept.
STORAGE_COST_MARGIN_SECONDS = 0.25
WRITE_BYTES_PER_SECOND = 3e9
FILE_OVERHEAD_SECONDS = 1e-4
# Fingerprinting may take this fraction of a task's duration. Storing takes about as long as fingerprinting.
FINGERPRINT_DURATION_FRACTION = 0.15
# A task that takes at least this long is cached, unless fingerprinting its values takes longer than running
# the task.
SLOW_TASK_SECONDS = 1
ALWAYS_CACHED_SECONDS = 10  # For a task that takes at least this long, fingerprinting has no time limit.
MUTATION_COST_FACTOR = 2  # Restoring a mutation fingerprints the input before and after applying it.
# Storing and restoring the objects that a task added to an input takes this many times as long as their
# fingerprint.
ADDED_OBJECT_COST_FACTOR = 3
MIN_GROWTH_SECONDS = 0.005  # A quicker task cannot have added enough objects to make an input costly.
MUTATED_OBJECT_SECONDS = 1.5e-5  # Restoring the mutation of one object takes this long.
TYPE_CHECK_SECONDS = 6e-8  # Checking the type of one object in a sampled input takes this long.
PRINTED_CHARACTER_SECONDS = 2e-8  # Searching one character for secrets and storing it takes this long.
# A task that is not cached for one of these reasons can still be run again safely, because the reason implies
# neither a side effect nor an untracked input.
HARMLESS_REASON_TYPES = CacheDisabled, CheaperToRecompute


def compute_fingerprint_budget(duration_seconds: float) -> float:
    """Return how many seconds fingerprinting may take, for a task that ran for `duration_seconds`."""
    if duration_seconds < SLOW_TASK_SECONDS:
        return _compute_overhead_budget(duration_seconds)
    return duration_seconds if duration_seconds < ALWAYS_CACHED_SECONDS else math.inf


def _compute_overhead_budget(duration_seconds: float) -> float:
    return MIN_SKIPPED_SECONDS + FINGERPRINT_DURATION_FRACTION * duration_seconds


def has_random_values(record: ExecutionRecord) -> bool:
    """Return whether the task of `record` is nondeterministic for a reason other than reading a timer."""
    return any(type(source) is not ReadTimer for source in record.nondeterminism_sources)


def justifies_input_fingerprints(
    record: ExecutionRecord, inputs: Collection[Snapshot], mutated_object_count: int = 0
) -> bool:
    """Return whether the task of `record` is worth storing, given the cost of its sampled `inputs`."""
    if has_random_values(record) and not record.external_effects:
        return True
    cost_seconds = sum(snapshot.capture_seconds for snapshot in inputs if snapshot.is_sampled)
    if mutated_object_count:
        cost_seconds = MUTATION_COST_FACTOR * cost_seconds + MUTATED_OBJECT_SECONDS * mutated_object_count
    return cost_seconds <= compute_fingerprint_budget(record.duration_seconds)


def is_cheaper_to_mutate_again(
    record: ExecutionRecord, inputs: Mapping[str, Snapshot], mutated_inputs: Mapping[str, Snapshot]
) -> bool:
    """Return whether storing and restoring the objects that a task added to `inputs` is slower than the task.

    `mutated_inputs` are the snapshots from after the task. The measured time of a fingerprint counts only up
    to what the number of added objects can explain.
    """
    if (
        record.duration_seconds >= ALWAYS_CACHED_SECONDS
        or has_random_values(record)
        or has_side_effects(record)
    ):
        return False
    seconds = 0.0
    for name, snapshot in mutated_inputs.items():
        if (added_count := snapshot.object_count - inputs[name].object_count) > 0:
            seconds += added_count * min(snapshot.capture_seconds / snapshot.object_count, INSTANCE_SECONDS)
    return ADDED_OBJECT_COST_FACTOR * seconds > record.duration_seconds + STORAGE_COST_MARGIN_SECONDS


def justifies_type_check(sampled: Snapshot, duration_seconds: float) -> bool:
    """Return whether checking the type of every object in `sampled.value` is a small overhead.

    `duration_seconds` is the duration of the task that read the value. The check spares that task a rerun.
    """
    return sampled.object_count * TYPE_CHECK_SECONDS <= _compute_overhead_budget(duration_seconds)


def is_cheaper_to_print_again(job: Job, record: ExecutionRecord, character_count: int) -> bool:
    storage_seconds = PRINTED_CHARACTER_SECONDS * character_count
    if storage_seconds <= record.duration_seconds + STORAGE_COST_MARGIN_SECONDS:
        return False
    return is_repeatable(record) and not _must_store_values(job, record)


def is_cheaper_to_recompute(
    job: Job, record: ExecutionRecord, outputs: Collection[Snapshot], has_blob: Callable[[str], bool]
) -> bool:
    sizes_by_digest = {
        digest: buffer.nbytes
        for output in outputs
        if output.buffers
        for digest, buffer in zip(output.buffer_digests, output.buffers, strict=True)
    }
    if not sizes_by_digest or _must_store_values(job, record):
        return False
    write_seconds = sum(
        FILE_OVERHEAD_SECONDS + size_bytes / WRITE_BYTES_PER_SECOND
        for digest, size_bytes in sizes_by_digest.items()
        if not has_blob(digest)
    )
    load_seconds = sum(output.estimated_cost_seconds for output in outputs)
    input_seconds = sum(snapshot.estimated_cost_seconds for snapshot in job.inputs.values())
    return (
        write_seconds + load_seconds > record.duration_seconds + input_seconds + STORAGE_COST_MARGIN_SECONDS
    )


def is_repeatable(record: ExecutionRecord) -> bool:
    """Return whether executing the task of `record` again would give the same values and have no effect."""
    return not (record.nondeterminism_sources or record.external_effects or has_side_effects(record))


def has_side_effects(record: ExecutionRecord) -> bool:
    """Return whether the task of `record` may have an effect or an input that no observer can repeat."""
    reasons = filter(None, (*record.external_effects, record.uncacheable_reason))
    return not all(isinstance(reason, HARMLESS_REASON_TYPES) for reason in reasons) or bool(
        get_written_data_digests(record.observations)
    )


def _must_store_values(job: Job, record: ExecutionRecord) -> bool:
    """Return whether a rerun could give other values or repeat an effect, or `job` requires storage."""
    has_mutation = record.mutated_input_digests or record.replaced_inputs
    is_unrepeatable = record.nondeterminism_sources or record.external_effects or has_mutation
    return bool(is_unrepeatable or job.has_cache_opt_in or job.is_remote or job.node.options.map)
