"""Decide whether a task can be stored although some of its inputs or outputs have no fingerprint.

The record of such a task is reused only if the `ExecutionSequence` has the same digest as when the task ran,
because the same code and stored results have then produced the inputs. The record omits every output that
could share an object with an input that has no fingerprint, and reading an omitted output runs the task.
"""

import io
from collections.abc import Collection, Mapping

from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.execution import UnhashableInput
from nbdag.core.reasons.storage import CheaperToRecompute
from nbdag.execute.job import Job, OpaqueState
from nbdag.execute.mutation_detection import Mutation
from nbdag.execute.record import ExecutionRecord
from nbdag.observe.observations import get_written_data_digests
from nbdag.serialization.aliasing import list_memory_regions
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.snapshot import FIGURE_REASON, Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot


def require_sequence_if_sufficient(job: Job, record: ExecutionRecord, mutation: Mutation | None) -> None:
    """Make `record` cacheable, if the only obstacle is that some values have no fingerprint.

    `record.requires_sequence` is then set, which limits reuse to an execution sequence with the same digest.
    """
    if (reason := record.uncacheable_reason) and _can_store_for_sequence(job, record, reason, mutation):
        # `reason` is kept in `external_effects`, so that it explains the cache miss when the execution
        # sequence has another digest.
        record.external_effects = record.external_effects or [reason]
        record.uncacheable_reason = None
        record.requires_sequence = True
        if isinstance(reason, UnhashableInput) and job.unshared_inputs and not job.opaque_state:
            job.opaque_state = _describe_costly_input(job)


def _describe_costly_input(job: Job) -> OpaqueState | None:
    """Return the current objects of the sampled inputs of `job`, if it was assumed to mutate them all.

    The task has turned out to be slow, and its original inputs could not be recreated. Its outputs are stored
    unless they hold one of those objects.
    """
    from nbdag.execute.traversed_inputs import list_assumed_inputs  # deferred for start-up time

    names = list_assumed_inputs(job.inputs)
    if not names or len(names) < sum(snapshot.is_sampled for snapshot in job.inputs.values()):
        return None
    snapshots = [take_snapshot(job.inputs[name].value, job.user_namespace) for name in names]
    if not all(snapshot.digest for snapshot in snapshots):
        return None
    snapshots += map(job.inputs.__getitem__, names)
    object_ids = {get_object_id(member) for snapshot in snapshots for member in snapshot.mutable_objects}
    return OpaqueState(names, object_ids, list_memory_regions(snapshots))


def _can_store_for_sequence(
    job: Job, record: ExecutionRecord, reason: Reason, mutation: Mutation | None
) -> bool:
    if record.nondeterminism_sources or get_written_data_digests(record.observations):
        return False  # recomputing a deferred output must give the same value, and must have no effect
    if not isinstance(reason, UnhashableInput | CheaperToRecompute):
        return False
    if not all(isinstance(effect, UnhashableInput) for effect in record.external_effects):
        return False
    stateful_names = {name for name, snapshot in job.inputs.items() if is_figure_or_open_file(job, snapshot)}
    sampled_names = {name for name, snapshot in job.inputs.items() if snapshot.is_sampled}
    mutated_names = record.mutated_input_digests.keys() - stateful_names
    if isinstance(reason, UnhashableInput) and not (stateful_names or sampled_names):
        return _accept_opaque_inputs(job, record)
    if not all(_can_defer_mutation(job, name, mutation) for name in mutated_names) or any(
        not snapshot.digest and name not in stateful_names | sampled_names
        for name, snapshot in job.inputs.items()
    ):
        return False
    if sampled_names:
        from nbdag.execute.read_only_containers import is_read_only_cell  # deferred for start-up time
        from nbdag.serialization.traversal import TraversedSnapshot, is_fully_traversed

        is_checked = not stateful_names and all(
            is_fully_traversed(job.inputs[name]) for name in sampled_names
        )
        recorded_names = {name for name in sampled_names if isinstance(job.inputs[name], TraversedSnapshot)}
        return is_checked or is_read_only_cell(job, mutated_names | recorded_names)
    return not may_figure_hold_objects([job.inputs[name].value for name in stateful_names], job.inputs)


def _accept_opaque_inputs(job: Job, record: ExecutionRecord) -> bool:
    """Return whether a restore of `record` can leave the inputs without a fingerprint unbound.

    If so, set `job.opaque_state` and `record.unchecked_inputs`. An input also counts if it had a fingerprint
    before the task but has none afterwards, as happens to a LightGBM `Dataset` on first use.
    """
    if any(record.mutated_input_digests.values()) or not job.find_opaque_state:
        return False
    digests = {**record.input_digests, **record.mutated_input_digests}
    names = [name for name, digest in digests.items() if not digest]
    job.opaque_state = job.find_opaque_state(names) if names else None
    if job.opaque_state:
        record.unchecked_inputs = job.opaque_state.names
    return job.opaque_state is not None


def _can_defer_mutation(job: Job, name: str, mutation: Mutation | None) -> bool:
    """Return whether `mutation` of the input `name` is visible through no other variable."""
    definitions = (job.unshared_inputs or {}).get(name)
    if definitions is None or not mutation or mutation.checkpoint.object_states:
        return False
    return all(
        mutation.object_ids.isdisjoint(map(get_object_id, definition.mutable_objects))
        for definition in definitions
    )


def may_figure_hold_objects(stateful_values: Collection[object], snapshots: Mapping[str, Snapshot]) -> bool:
    """Return whether a figure in `stateful_values` may hold a mutable object of one of `snapshots`.

    A figure is assumed to hold any mutable object that comes from the figure's own library, such as a
    Matplotlib colour norm. A later task could mutate that object through the figure without being detected.
    """
    packages = {
        type(member).__module__.partition(".")[0]
        for value in stateful_values
        for member in _list_members(value)
        if not isinstance(member, io.IOBase)
    }
    return any(
        snapshot.digest and snapshot.mutable_objects and not packages.isdisjoint(snapshot.packages)
        for snapshot in snapshots.values()
    )


def is_figure_or_open_file(job: Job, snapshot: Snapshot) -> bool:
    """Return whether the value of `snapshot` has no fingerprint, and is a plot object or an open file.

    A plot object is a figure, a part of one such as its axes, or a list, tuple or array of those. Using such
    a value changes only the value itself, and reads nothing that the observers miss.
    """
    value = snapshot.value
    if snapshot.digest:
        return False
    if snapshot.unpicklable_reason == FIGURE_REASON:
        return all(_is_part_of_figure(member, job.user_namespace) for member in _list_members(value))
    # `data_sources` lists the paths that the value reads, which the observers check for changes. An open file
    # is accepted only if its path is listed there.
    return isinstance(value, io.TextIOWrapper | io.BufferedReader) and bool(snapshot.data_sources)


def _list_members(value: object) -> list[object]:
    if is_array(value):
        return list(value.flat)  # type: ignore[attr-defined]
    return list(value) if type(value) is list or type(value) is tuple else [value]


def _is_part_of_figure(value: object, user_namespace: Namespace | None) -> bool:
    """Return whether `value` is a figure or a part of one, and not a container of other objects too.

    Fingerprinting stops at the first part of a figure, and adds that figure to `mutable_objects`. A longer
    list therefore means that `value` holds other mutable objects.
    """
    snapshot = take_snapshot(value, user_namespace)
    return snapshot.unpicklable_reason == FIGURE_REASON and len(snapshot.mutable_objects) == 1
