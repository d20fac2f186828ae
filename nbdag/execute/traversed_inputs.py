"""Detect the mutations of inputs that were traversed instead of fingerprinted.

To traverse an input is to record the references that each of its objects holds, which is faster than
fingerprinting it. If the task turns out to be worth storing, the inputs' original fingerprints are computed
afterwards, while their mutations are temporarily reverted.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import replace
from itertools import compress, count
from typing import Any

from msgspec import Struct

from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.execution import UnhashableInput
from nbdag.core.reasons.serialization import CostlyFingerprint
from nbdag.execute.job import InputRecreator, Job
from nbdag.execute.mutation_detection import Mutation, MutationDetector, merge_mutations
from nbdag.execute.read_only_containers import does_sample_cover_value, is_read_only_cell
from nbdag.serialization.aliasing import list_memory_regions
from nbdag.serialization.checkpoint import Checkpoint
from nbdag.serialization.digest_cache import compute_repr_digest, thread_digest_cache
from nbdag.serialization.memory_regions import MemoryRegion, regions_overlap
from nbdag.serialization.snapshot import Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.serialization.traversal import TraversedSnapshot, is_fully_traversed, list_group_regions

type DetectedMutations = tuple[dict[str, Snapshot], Mutation | None]


class RecoveredInputs(Struct):
    """What is known about a task's traversed inputs once they have been fingerprinted."""

    original_inputs: dict[str, Snapshot]  # These are their snapshots from before the body ran.
    mutated_inputs: dict[str, Snapshot]  # These are the current snapshots of the inputs that have a delta.
    mutation: Mutation | None
    # These are the current snapshots of the mutated inputs whose previous objects were not recorded, so that
    # no delta can be computed. The snapshot of such an input in `original_inputs` is that of a copy.
    replaced_inputs: dict[str, Snapshot] = {}
    sharing_digests: dict[str, str] = {}  # This holds `compute_sharing_digest` for each replaced input.


class TraversingMutationDetector(MutationDetector):
    """A `MutationDetector` that also accepts inputs which were sampled instead of fingerprinted.

    A sampled input is checked for mutations only if its snapshot is a `TraversedSnapshot`. The caller has
    proved that the body cannot mutate the other sampled inputs.
    """

    def __init__(
        self,
        inputs: Mapping[str, Snapshot],
        user_namespace: Namespace | None,
        read_only_names: Collection[str] = (),
        extra_objects: Sequence[Any] = (),
    ) -> None:
        fingerprinted = {name: snapshot for name, snapshot in inputs.items() if not snapshot.is_sampled}
        super().__init__(fingerprinted, user_namespace, read_only_names, extra_objects)
        self.traversals = {
            name: snapshot for name, snapshot in inputs.items() if isinstance(snapshot, TraversedSnapshot)
        }
        # A traversal's `frontier` is an ordinary snapshot of the objects that the traversal did not enter.
        frontiers = {name: traversal.frontier for name, traversal in self.traversals.items()}
        self._frontier_detector = MutationDetector(frontiers, user_namespace)
        for frontier in frontiers.values():
            self._frontier_detector.checkpoint.copy_buffers(frontier)
        # `thread_digest_cache` may hold complete snapshots of the sampled inputs, but it is cleared before
        # and after the body runs. Those snapshots are kept here, and `detect_mutations` returns them to the
        # cache for the inputs that were not mutated.
        self._cached_snapshots = {
            name: cached
            for name, snapshot in inputs.items()
            if snapshot.is_sampled
            and (cached := thread_digest_cache.snapshots.get((id(snapshot.value), id(user_namespace))))
            and cached.digest
            and (is_fully_traversed(snapshot) or does_sample_cover_value(snapshot, cached))
        }
        self._fingerprinted_mutations: DetectedMutations = {}, None
        self._traversed_mutation: Mutation | None = None
        self._has_mutated_frontier = False
        # The traversed frames that the body mutated had this memory beforehand.
        self._mutated_frame_regions: list[MemoryRegion] = []

    def detect_mutations(self) -> DetectedMutations:
        mutated_inputs, mutation = self._fingerprinted_mutations = super().detect_mutations()
        mutated_frontiers, frontier_mutation = self._frontier_detector.detect_mutations()
        self._has_mutated_frontier = bool(mutated_frontiers)
        checkpoint = Checkpoint((), self.user_namespace)
        mutated: dict[str, TraversedSnapshot] = {}
        for name, traversal in self.traversals.items():
            groups = traversal.list_changed_groups()
            if groups or name in mutated_frontiers or traversal.is_assumed_mutated:
                checkpoint.object_groups += groups
                mutated[name] = traversal
            else:
                traversal.add_to_cache(self.user_namespace)
        for name in self._cached_snapshots.keys() - mutated.keys():
            snapshot = self._cached_snapshots[name]
            thread_digest_cache.snapshots[id(snapshot.value), id(self.user_namespace)] = snapshot
        if not mutated:
            return mutated_inputs, mutation
        values = [traversal.value for traversal in mutated.values()]
        regions = list_group_regions(checkpoint.object_groups)
        self._mutated_frame_regions = [region for region in regions if region.in_frame]
        group_mutation = Mutation(
            checkpoint,
            {name: (traversal.value, "") for name, traversal in mutated.items()},
            frozenset(map(get_object_id, (*values, *checkpoint.mutable_objects))),
            [region for region in regions if not region.in_frame],
            traversals=list(mutated.values()),
        )
        self._traversed_mutation = merge_mutations(frontier_mutation, group_mutation)
        return mutated_inputs | mutated, merge_mutations(mutation, self._traversed_mutation)

    def has_overwritten_frames(self, mutated_inputs: Mapping[str, Snapshot]) -> bool:
        """Assume that the body wrote into the existing memory of each traversed frame that it mutated."""
        return bool(self._mutated_frame_regions) or super().has_overwritten_frames(mutated_inputs)

    def fingerprint_original_inputs(self, recreate_input: InputRecreator | None) -> RecoveredInputs | None:
        """Fingerprint the traversed inputs as they were before the body ran, and detect the mutations again.

        Return None if an input's original state cannot be recovered. Call `detect_mutations` first.
        """
        mutation = self._traversed_mutation
        if mutation and (mutation.checkpoint.object_groups or self._has_mutated_frontier):
            return self._fingerprint_reverted_inputs(mutation, recreate_input)
        current_inputs = self._take_snapshots()
        if (copies := self._recreate_changed_inputs(current_inputs, recreate_input)) is None:
            return None
        recovered = RecoveredInputs(current_inputs | copies, *self._fingerprinted_mutations)
        for name, copy in copies.items():
            frontier = self.traversals[name].frontier
            sharing_digest = compute_sharing_digest(copy, [frontier])
            if not sharing_digest or regions_overlap(
                current_inputs[name].memory_regions, frontier.memory_regions
            ):
                return None
            recovered.sharing_digests[name] = sharing_digest
        if copies:
            recovered.replaced_inputs = {name: current_inputs[name] for name in copies}
            values = {name: (current_inputs[name].value, None) for name in copies}
            object_ids = frozenset(get_object_id(value) for value, _ in values.values())
            irreversible = Mutation(Checkpoint((), self.user_namespace), dict(values), object_ids, [])
            recovered.mutation = merge_mutations(recovered.mutation, irreversible)
        return recovered

    def _fingerprint_reverted_inputs(
        self, mutation: Mutation, recreate_input: InputRecreator | None
    ) -> RecoveredInputs | None:
        if not all(group.can_revert_temporarily() for group in mutation.checkpoint.object_groups):
            return None
        current_state = mutation.checkpoint.capture_current_state()
        if not current_state.is_self_contained:
            return None
        # Only the recorded state is reverted. An assumed mutation is checked against a copy of its input.
        traversals = [replace(traversal, is_assumed_mutated=False) for traversal in mutation.traversals]
        try:
            if not replace(mutation, traversals=traversals).undo(_read_no_blobs):
                return None
            inputs = self._take_snapshots()
            copies = self._recreate_changed_inputs(inputs, recreate_input)
            if copies is None or copies or self._has_view_of_mutated_frame(inputs):
                return None
            # The snapshot of a tensor lists an array on the tensor's memory, and that array holds the data.
            array_ids = (get_object_id(region.array) for region in mutation.memory_regions)
            candidate_ids = mutation.object_ids.union(array_ids)
            detector = MutationDetector(inputs, self.user_namespace, candidate_ids=candidate_ids)
            detector.checkpoint.buffer_copies = mutation.checkpoint.buffer_copies
        finally:
            current_state.revert_objects(_read_no_blobs)
        mutated_inputs, detailed_mutation = detector.detect_mutations()
        other_inputs, other_mutation = self._fingerprinted_mutations
        if detailed_mutation:
            other_mutation = merge_mutations(other_mutation, detailed_mutation)
        return RecoveredInputs(inputs, other_inputs | mutated_inputs, other_mutation)

    def _recreate_changed_inputs(
        self, inputs: Mapping[str, Snapshot], recreate_input: InputRecreator | None
    ) -> dict[str, Snapshot] | None:
        """Return the snapshot of the original value of each unrecorded input that differs from `inputs`.

        Return None if an original value cannot be recreated.
        """
        copies = {}
        for name in list_assumed_inputs(self.traversals):
            assert recreate_input
            if not (inputs[name].digest and (copy := recreate_input(name)) and copy.digest):
                return None
            if copy.digest != inputs[name].digest:
                copies[name] = copy
        return copies

    def _has_view_of_mutated_frame(self, traversed_inputs: Mapping[str, Snapshot]) -> bool:
        """Return whether an array among the inputs shares memory with a traversed frame that was mutated.

        Reverting the frame gives it new memory, so the cache key would not reflect that sharing.
        """
        snapshots = *self.inputs.values(), *self.read_only_inputs, *traversed_inputs.values()
        array_regions = [region for region in list_memory_regions(snapshots) if not region.in_frame]
        return regions_overlap(self._mutated_frame_regions, array_regions)

    def _take_snapshots(self) -> dict[str, Snapshot]:
        return {
            name: take_snapshot(traversal.value, self.user_namespace)
            for name, traversal in self.traversals.items()
        }


def compute_sharing_digest(snapshot: Snapshot, others: Sequence[Snapshot]) -> str | None:
    """Return a digest of the positions of the objects that `snapshot` shares with `others`.

    Return None if they share the memory of an array.
    """
    if regions_overlap(snapshot.memory_regions, list_memory_regions(others)):
        return None
    other_ids = {get_object_id(member) for other in others for member in other.mutable_objects}
    is_shared = map(other_ids.__contains__, map(get_object_id, snapshot.mutable_objects))
    return compute_repr_digest(list(compress(count(), is_shared)))


def list_assumed_inputs(inputs: Mapping[str, Snapshot]) -> list[str]:
    """Return the names of the inputs that are assumed to be mutated, whose objects are not recorded."""
    return [
        name
        for name, snapshot in inputs.items()
        if isinstance(snapshot, TraversedSnapshot) and snapshot.is_assumed_mutated
    ]


def fingerprint_sampled_inputs(job: Job, detector: MutationDetector) -> RecoveredInputs | Reason:
    """Give the sampled inputs of `job` the snapshots that they had before its body ran.

    Return the body's mutations, or why the snapshots cannot be recovered.
    """
    assert isinstance(detector, TraversingMutationDetector)
    sampled = {name: snapshot for name, snapshot in job.inputs.items() if snapshot.is_sampled}
    failure = UnhashableInput(next(iter(sampled)), CostlyFingerprint())
    if not (recovered := detector.fingerprint_original_inputs(job.recreate_input)):
        return failure
    original_inputs = recovered.original_inputs
    # The sample of an unrecorded input may have missed a function, whose globals the cache key would lack.
    global_names = {name for snapshot in job.inputs.values() for name in snapshot.global_names}
    new_names = {
        name for snapshot in original_inputs.values() for name in snapshot.global_names
    } - global_names
    if any(name in job.namespace and name not in job.inputs for name in new_names):
        return failure
    job.inputs.update(original_inputs)
    shallow_names = [name for name, traversal in detector.traversals.items() if traversal.is_shallow]
    untraversed_names = sampled.keys() - original_inputs.keys()
    if not (unchecked_names := untraversed_names.union(shallow_names)):
        return recovered
    job.inputs.update(
        (name, take_snapshot(sampled[name].value, job.user_namespace)) for name in untraversed_names
    )
    # The objects inside the inputs in `unchecked_names` were not recorded before the body ran, so the new
    # digests are valid only if the body did not mutate those objects. `is_read_only_cell` proved that from
    # samples of the inputs, and is now called again with the snapshots of the whole values.
    has_new_globals = any(
        not global_names.issuperset(job.inputs[name].global_names) for name in unchecked_names
    )
    return recovered if is_read_only_cell(job, shallow_names) and not has_new_globals else failure


def _read_no_blobs(digests: Sequence[str]) -> list[memoryview]:
    """Raise `LookupError`. This `BlobReader` is for checkpoints that hold a copy of every buffer."""
    raise LookupError(f"no copy of the buffers {list(digests)}")
