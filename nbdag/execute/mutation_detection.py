"""Detect in-place mutation by comparing the inputs' fingerprints before and after a body runs."""

import math
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from io import BytesIO, IOBase, StringIO
from itertools import compress
from operator import is_not
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from nbdag.core.diagnostics import get_logger
from nbdag.core.module_classification import is_library_module_name
from nbdag.core.object_identity import get_object_id
from nbdag.serialization.array_predicates import is_array, is_array_or_frame
from nbdag.serialization.checkpoint import Checkpoint
from nbdag.serialization.digest_cache import cache_buffer_digests, compute_buffer_digests, thread_digest_cache
from nbdag.serialization.memory_regions import MemoryRegion, get_memory_region, regions_overlap
from nbdag.serialization.object_graph import ObjectBudgetError, find_reachable_objects
from nbdag.serialization.object_state import has_opaque_state
from nbdag.serialization.payloads import BlobReader
from nbdag.serialization.sampling import MIN_SKIPPED_SECONDS, take_affordable_snapshot
from nbdag.serialization.snapshot import FIGURE_REASON, Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot, take_variable_snapshot

if TYPE_CHECKING:
    from nbdag.serialization.traversal import TraversedSnapshot

# `Mutation.list_small_objects` returns at most this many objects, and no container with more items than this.
MAX_RECHECKED_OBJECTS = 1000
# `_is_assumed_mutated` visits at most this many objects when it searches an input for an iterator.
MAX_SEARCHED_OBJECTS = 100_000
# A function holds values in its closure and its defaults, and a method in its receiver.
CONTAINER_TYPES = dict, list, tuple, set, deque, SimpleNamespace, CellType, FunctionType, MethodType, partial
STREAM_INTERFACES = (("update", "digest"), ("compress", "flush"), ("decompress", "unused_data"))


class Mutation(Struct):
    """The changes that one node made to objects that existed before it ran."""

    checkpoint: Checkpoint  # the previous state of the mutated objects
    # This maps the name of each mutated input to its object and to its fingerprint from before the mutation.
    original_inputs: dict[str, tuple[Any, str | None]]
    object_ids: frozenset[int]
    memory_regions: list[MemoryRegion]
    replaced_bytes: int = 0  # This is the size of the buffers that the mutation removed from the inputs.
    # Each of these snapshots records the state of the objects in a mutated input that was not fingerprinted.
    # `original_inputs` gives such an input the digest "", so `undo` compares the input with the recorded
    # state instead.
    traversals: Sequence[TraversedSnapshot] = ()
    is_replayable: bool = True  # This is False if native state has changed along with the mutated objects.

    @property
    def retained_bytes(self) -> int:
        """An estimate of the memory that only `checkpoint` keeps alive."""
        traversal_bytes = sum(group.size_bytes for traversal in self.traversals for group in traversal.groups)
        return self.checkpoint.estimate_retained_bytes(self.replaced_bytes) + traversal_bytes

    @property
    def is_in_native_state(self) -> bool:
        """Whether the inputs' fingerprints changed although no state in `checkpoint` did."""
        has_digests = all(digest for _, digest in self.original_inputs.values())
        return has_digests and not self.checkpoint.mutable_objects

    def discard_undo_data(self) -> None:
        """Free the checkpoint, so that this mutation can no longer be undone.

        If a node needs the inputs' previous state, the engine executes the nodes that created the inputs
        again.
        """
        self.checkpoint = Checkpoint((), self.checkpoint.user_namespace)
        self.traversals = ()
        self.original_inputs = {name: (value, None) for name, (value, _) in self.original_inputs.items()}

    def overlaps_objects(self, object_ids: frozenset[int], memory_regions: list[MemoryRegion]) -> bool:
        """Return whether this mutation affects any of `object_ids` or `memory_regions`."""
        return not self.object_ids.isdisjoint(object_ids) or regions_overlap(
            self.memory_regions, memory_regions
        )

    def undo(self, read_blobs: BlobReader) -> bool:
        """Roll back the mutation, and return whether every input has its previous fingerprint again."""
        if any(digest is None for _, digest in self.original_inputs.values()):
            return False
        try:
            self.checkpoint.revert_objects(read_blobs)
        except Exception:  # a blob is missing, or an object's own method raised
            get_logger(__name__).debug(
                "cannot roll back the mutation of %s", list(self.original_inputs), exc_info=True
            )
            return False
        user_namespace = self.checkpoint.user_namespace
        return all(
            take_snapshot(value, user_namespace).digest == digest
            for value, digest in self.original_inputs.values()
            if digest
        ) and not any(traversal.has_changed(user_namespace) for traversal in self.traversals)

    def list_small_objects(self) -> list[Any]:
        """Return the mutated objects that are cheap to checkpoint again."""
        candidates = self.checkpoint.mutable_objects[:MAX_RECHECKED_OBJECTS]
        return [candidate for candidate in candidates if _is_small_object(candidate)]

    def list_inputs_to_rebuild(self) -> list[str]:
        """Return the names of the mutated inputs to recompute if `undo` fails.

        A database cursor or a writable file is excluded, because recreating such an object would repeat the
        writes that were made through the object.
        """
        return [
            name
            for name, (value, _) in self.original_inputs.items()
            if not _writes_to_external_resource(value)
        ]


class MutationDetector:
    """Checkpoints `inputs` when it is created, so that `detect_mutations` can report later changes."""

    def __init__(
        self,
        inputs: Mapping[str, Snapshot],
        user_namespace: Namespace | None,
        read_only_names: Collection[str] = (),
        extra_objects: Sequence[Any] = (),
        candidate_ids: Collection[int] | None = None,
    ) -> None:
        """Checkpoint the mutable objects of `inputs`.

        The inputs in `read_only_names` are not checked for mutations. `extra_objects` are checked even if no
        input holds them. If `candidate_ids` is given, only the input objects with those ids are checkpointed.
        """
        self.read_only_inputs = [inputs[name] for name in read_only_names]
        self.inputs = {
            name: snapshot
            for name, snapshot in inputs.items()
            if (snapshot.mutable_objects or not snapshot.digest) and name not in read_only_names
        }
        self.user_namespace = user_namespace
        self.extra_objects = extra_objects
        # If a small input has grown so much that its fingerprint would take longer than this,
        # `detect_mutations` returns a sampled snapshot of the input.
        self.fingerprint_budget_seconds = math.inf
        hashable_inputs = [snapshot for snapshot in self.inputs.values() if snapshot.digest]
        if candidate_ids is not None:  # Only these objects can change, so the others need no checkpoint.
            objects = [member for snapshot in hashable_inputs for member in snapshot.mutable_objects]
            candidates = [member for member in objects if get_object_id(member) in candidate_ids]
            hashable_inputs = [Snapshot(None, None, mutable_objects=candidates)]
        extra_snapshot = Snapshot(None, None, mutable_objects=extra_objects)
        self.checkpoint = Checkpoint([*hashable_inputs, extra_snapshot], user_namespace)

    def copy_unstored_buffers(self, names: frozenset[str], has_blob: Callable[[str], bool]) -> None:
        """Copy the buffers of the inputs in `names` that a rollback could not read from the store."""
        for name in names.intersection(self.inputs):
            if not all(map(has_blob, self.inputs[name].buffer_digests)):
                self.checkpoint.copy_buffers(self.inputs[name])

    def detect_mutations(self) -> tuple[dict[str, Snapshot], Mutation | None]:
        """Return the current snapshots of the mutated inputs, and the mutation if there is one."""
        for snapshot in self.read_only_inputs:
            thread_digest_cache.snapshots[id(snapshot.value), id(self.user_namespace)] = snapshot
            cache_buffer_digests(snapshot.buffers, snapshot.buffer_digests)
        mutated_inputs = {}
        for name, previous in self.inputs.items():
            if previous.digest:
                current = self._take_current_snapshot(previous)
                if current.digest != previous.digest or self._has_replaced_objects(previous, current):
                    mutated_inputs[name] = current
        consumed_inputs = {
            name: snapshot for name, snapshot in self.inputs.items() if _is_assumed_mutated(snapshot)
        }
        mutated_inputs |= consumed_inputs
        if not (mutated_inputs or self.extra_objects):
            return {}, None
        self.checkpoint.discard_unchanged_objects()
        mutated_objects = self.checkpoint.mutable_objects
        if not (mutated_objects or mutated_inputs):
            return {}, None
        object_ids = set(map(get_object_id, mutated_objects))
        object_ids.update(get_object_id(snapshot.value) for snapshot in mutated_inputs.values())
        if not mutated_objects:
            # A fingerprint changed although no recorded state did, so the change is in native state. Any of
            # the library's objects in that input may hold the change, and other variables may share them.
            for name in mutated_inputs.keys() - consumed_inputs.keys():
                members = self.inputs[name].mutable_objects
                object_ids.update(map(get_object_id, filter(_may_hide_state, members)))
        object_ids.update(
            # Fingerprinting is abandoned when it reaches a plot's figure, so the figure is the last of
            # `mutable_objects`.
            get_object_id(snapshot.mutable_objects[-1])
            for snapshot in consumed_inputs.values()
            if snapshot.unpicklable_reason == FIGURE_REASON
        )
        original_inputs = {
            name: (self.inputs[name].value, self.inputs[name].digest) for name in mutated_inputs
        }
        memory_regions = [get_memory_region(value) for value in mutated_objects if is_array(value)]
        current_digests = {digest for current in mutated_inputs.values() for digest in current.buffer_digests}
        replaced_bytes = sum(
            buffer.nbytes
            for name in mutated_inputs
            for digest, buffer in zip(
                self.inputs[name].buffer_digests, self.inputs[name].buffers, strict=False
            )
            if digest not in current_digests
        )
        mutation = Mutation(
            self.checkpoint, original_inputs, frozenset(object_ids), memory_regions, replaced_bytes
        )
        if _has_mirrored_objects(mutated_inputs, mutation.object_ids):
            mutation.discard_undo_data()
            mutation.is_replayable = False
        return mutated_inputs, mutation

    def _has_replaced_objects(self, previous: Snapshot, current: Snapshot) -> bool:
        """Return whether an object of an input was replaced by an equal one, as `rows[0] = rows[0][:]` does.

        The fingerprint is the same, but another variable may hold either object. An object that differs only
        because pickling creates it anew is held by nothing in the checkpoint. The parts of a library's object
        are ignored, since a library may rebuild them on any call, as `torch.nn.LSTM.to` does.
        """
        if current is previous:
            return False
        is_replaced = map(is_not, previous.mutable_objects, current.mutable_objects, strict=False)
        replaced_ids = set(map(get_object_id, compress(previous.mutable_objects, is_replaced)))
        if not (owners := replaced_ids and self.checkpoint.list_changed_owners(replaced_ids)):
            return False
        members = find_reachable_objects([previous.value], sys.maxsize, _is_user_container).values()
        owner_ids = set(map(get_object_id, filter(_is_user_container, owners)))
        return not owner_ids.isdisjoint(map(get_object_id, members))

    def _take_current_snapshot(self, previous: Snapshot) -> Snapshot:
        if previous.capture_seconds < MIN_SKIPPED_SECONDS and self.fingerprint_budget_seconds < math.inf:
            current = take_affordable_snapshot(
                previous.value, self.user_namespace, self.fingerprint_budget_seconds
            )
            if not current.is_sampled:
                return current
            # The cost is only an estimate, so the checkpoint must confirm that the input has changed.
            self.checkpoint.discard_unchanged_objects()
            changed_ids = set(map(get_object_id, self.checkpoint.mutable_objects))
            if not changed_ids.isdisjoint(map(get_object_id, previous.mutable_objects)):
                return current
        return take_variable_snapshot(previous.value, self.user_namespace)

    def has_overwritten_frames(self, mutated_inputs: Mapping[str, Snapshot]) -> bool:
        """Return whether the body wrote into the existing memory of a DataFrame in `mutated_inputs`.

        The alternative is that the body replaced the DataFrame's arrays with new arrays. A small DataFrame
        has no buffer digests to compare, so it counts as overwritten if its arrays have kept their addresses.
        """
        for name in mutated_inputs:
            # `self.inputs` lacks the inputs that were traversed instead of fingerprinted.
            previous = self.inputs.get(name)
            if not previous or not any(region.in_frame for region in previous.memory_regions):
                continue
            if compute_buffer_digests(previous.buffers) != list(previous.buffer_digests):
                return True
            current_regions = collect_memory_regions(mutated_inputs)
            previous_ranges = _get_address_ranges(previous.memory_regions)
            has_new_regions = len(current_regions) > len(previous_ranges)
            if previous_ranges <= _get_address_ranges(current_regions) and not has_new_regions:
                return True
        return False


def merge_mutations(first: Mutation | None, second: Mutation) -> Mutation:
    """Return the combination of `first` and `second`, which two detectors found for the same node."""
    if not first:
        return second
    return Mutation(
        first.checkpoint.merge_with(second.checkpoint),
        first.original_inputs | second.original_inputs,
        first.object_ids | second.object_ids,
        first.memory_regions + second.memory_regions,
        first.replaced_bytes + second.replaced_bytes,
        [*first.traversals, *second.traversals],
        first.is_replayable and second.is_replayable,
    )


def collect_memory_regions(snapshots: Mapping[str, Snapshot]) -> list[MemoryRegion]:
    return [region for snapshot in snapshots.values() for region in snapshot.memory_regions]


def _has_mirrored_objects(inputs: Mapping[str, Snapshot], object_ids: frozenset[int]) -> bool:
    """Return whether a native object in `inputs` may derive its state from one of `object_ids`."""
    if not (owners := [value for snapshot in inputs.values() for value in snapshot.unverified_objects]):
        return False
    from nbdag.serialization.native_state import find_mirrored_object_ids  # deferred for start-up time

    return not object_ids.isdisjoint(find_mirrored_object_ids(owners))


def _get_address_ranges(regions: Collection[MemoryRegion]) -> set[tuple[int, int]]:
    return {(region.low_address, region.high_address) for region in regions}


def _may_hide_state(value: object) -> bool:
    """Return whether `value` is a library's instance, of which a `Checkpoint` records only the attributes."""
    module_name = type(value).__module__
    if module_name == "builtins" or isinstance(value, type) or has_opaque_state(value):
        return False
    return is_library_module_name(module_name)


def _is_small_object(value: object) -> bool:
    if is_array_or_frame(value):
        return False
    return not isinstance(value, list | dict | set) or len(value) <= MAX_RECHECKED_OBJECTS


def _is_assumed_mutated(snapshot: Snapshot) -> bool:
    """Return whether the value of `snapshot` has no fingerprint and must be assumed to be mutated.

    That applies to a figure, a stream, and a value that is or contains an iterator.
    """
    if snapshot.digest:
        return False
    if snapshot.unpicklable_reason == FIGURE_REASON or isinstance(snapshot.value, Iterator | IOBase):
        return True
    try:
        members = find_reachable_objects([snapshot.value], MAX_SEARCHED_OBJECTS, _is_user_container)
    except ObjectBudgetError:
        return True
    return any(map(_is_stream_type, set(map(type, members.values()))))


def _is_stream_type(cls: type) -> bool:
    """Return whether `cls` is an incremental hash, a streaming codec, or an iterator that is not a file."""
    if issubclass(cls, Iterator):
        return not issubclass(cls, IOBase)
    return any(all(hasattr(cls, name) for name in names) for names in STREAM_INTERFACES)


def _is_user_container(value: object) -> bool:
    value_type = type(value)
    return issubclass(value_type, CONTAINER_TYPES) or not is_library_module_name(value_type.__module__)


def _writes_to_external_resource(value: object) -> bool:
    is_file = isinstance(value, IOBase) and not isinstance(value, StringIO | BytesIO)
    connections = take_affordable_snapshot(value, None, is_variable=False).connections
    if connections:  # An in-memory database is not external, so its connection can be rebuilt.
        return any(state.server_database is not None for _, state in connections)
    return hasattr(type(value), "execute") or (is_file and "r" not in str(getattr(value, "mode", "")))
