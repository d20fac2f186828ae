"""Records the state of every mutable object in some values, to detect and revert later mutations."""

import gc
from collections.abc import Iterable, Sequence, Set
from itertools import compress, repeat
from operator import methodcaller, not_
from typing import TYPE_CHECKING, Any

from nbdag.core.garbage_collection import disable_garbage_collection
from nbdag.core.object_identity import get_object_id
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.builtin_containers import MUTABLE_CONTAINER_TYPES
from nbdag.serialization.digest_cache import compute_digest
from nbdag.serialization.extension_points import SMALL_VALUE_COPIERS
from nbdag.serialization.lru_caches import LRU_CACHE_WRAPPER_TYPE
from nbdag.serialization.mutation_deltas import MutationDelta, compute_object_delta
from nbdag.serialization.object_state import (
    flatten_object_state,
    get_object_state,
    has_different_items,
    has_opaque_state,
    set_object_states,
)
from nbdag.serialization.payloads import BlobReader, SerializedValue, deserialize_values
from nbdag.serialization.snapshot import Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot

if TYPE_CHECKING:
    from nbdag.serialization.object_groups import ObjectGroup

MAX_COPIED_BYTES = 1 << 26  # `copy_buffers` skips a snapshot whose `size_bytes` exceeds this limit.
BYTES_PER_RECORDED_ITEM = 32
# `Checkpoint` fills `opaque_copies` only if it records at least this many objects other than lists and dicts.
# With fewer, most of the objects are the values of variables, whose snapshots `take_snapshot` has already
# cached, so copying the objects would save no time.
MIN_OBJECTS_FOR_COPIES = 20


class Checkpoint:
    """The recorded states of mutable objects.

    `object_states` pairs each object with its `ObjectState`, or with its `Snapshot` if `has_opaque_state` is
    true for the object. Such an object, for example an array, is called opaque. `object_groups` holds further
    recorded states: each `ObjectGroup` records many objects of one class together.
    """

    def __init__(self, snapshots: Iterable[Snapshot], user_namespace: Namespace | None) -> None:
        self.user_namespace = user_namespace
        self.buffer_copies: dict[str, bytes] = {}  # The keys are the digests of the buffers.
        self.object_groups: list[ObjectGroup] = []
        objects = [value for snapshot in snapshots for value in snapshot.mutable_objects]
        is_container = list(map(MUTABLE_CONTAINER_TYPES.__contains__, map(type, objects)))
        # There may be millions of lists and dicts, so each is recorded as a shallow copy. The costlier
        # `ObjectState` is built later, and only for the containers that have changed.
        self.builtin_containers = list(compress(objects, is_container))
        with disable_garbage_collection():
            self.builtin_container_copies = list(map(methodcaller("copy"), self.builtin_containers))
        other_objects = {get_object_id(value): value for value in compress(objects, map(not_, is_container))}
        self.object_states: list[tuple[Any, Any]] = []
        # Each small opaque object is paired with a copy of that object. A fitted model may hold thousands of
        # small arrays, and copying an array costs far less than taking its snapshot.
        self.opaque_copies: list[tuple[Any, Any]] = []
        has_many_objects = len(other_objects) >= MIN_OBJECTS_FOR_COPIES
        for value in other_objects.values():
            if not has_opaque_state(value):
                self.object_states.append((value, get_object_state(value)))
            elif has_many_objects and (copy := _copy_small_value(value)) is not None:
                self.opaque_copies.append((value, copy))
            else:
                self.object_states.append((value, take_snapshot(value, user_namespace)))

    def copy_buffers(self, snapshot: Snapshot) -> None:
        """Copy the buffers of `snapshot` into `buffer_copies`, if its size is at most `MAX_COPIED_BYTES`.

        The buffers are the value's own memory. If a task overwrites them and the store does not hold them,
        only these copies can revert the mutation.
        """
        if snapshot.size_bytes <= MAX_COPIED_BYTES:
            self.buffer_copies.update(zip(snapshot.buffer_digests, map(bytes, snapshot.buffers), strict=True))

    def copy_array_buffers(self, objects: Iterable[Any]) -> None:
        """Copy the buffers of the arrays among `objects`."""
        array_ids = {id(value) for value in objects if is_array(value)}
        for value, state in self.object_states:
            if id(value) in array_ids:
                self.copy_buffers(state)

    def discard_unchanged_objects(self) -> None:
        self._snapshot_opaque_copies()
        self.object_states = [
            (value, state) for value, state in self.object_states if self._has_changed(value, state)
        ]
        self._retain_builtin_containers(
            map(has_different_items, self.builtin_containers, self.builtin_container_copies, strict=True)
        )

    def list_changed_owners(self, object_ids: Set[int]) -> list[Any]:
        """Return the objects that referred to one of `object_ids`, and that have changed since."""
        containers, copies = self.builtin_containers, self.builtin_container_copies
        is_changed = map(has_different_items, containers, copies, strict=True)
        owners = [
            container
            for container, copy in compress(zip(containers, copies, strict=True), is_changed)
            if not object_ids.isdisjoint(map(get_object_id, gc.get_referents(copy)))
        ]
        return owners + [
            value
            for value, state in self.object_states
            if not isinstance(state, Snapshot)
            and not object_ids.isdisjoint(map(get_object_id, flatten_object_state(state)))
            and self._has_changed(value, state)
        ]

    @property
    def mutable_objects(self) -> list[Any]:
        objects = [value for value, _ in self.object_states]
        for group in self.object_groups:
            objects += group.mutable_objects
        return objects

    @property
    def is_self_contained(self) -> bool:
        """Whether `revert_objects` can restore the recorded states exactly, without reading the store.

        This requires a copy of every recorded buffer. It also requires that no opaque object contains another
        mutable object, because reverting would replace the inner object by a copy.
        """
        return all(
            state.pickle_bytes
            and len(state.mutable_objects) <= 1
            and self.buffer_copies.keys() >= set(state.buffer_digests)
            for _, state in self.object_states
            if isinstance(state, Snapshot)
        )

    def merge_with(self, other: Checkpoint) -> Checkpoint:
        """Return the union of this checkpoint and `other`. Both must have been taken at the same time."""
        merged = Checkpoint((), self.user_namespace)
        states_by_id = {get_object_id(pair[0]): pair for pair in self.object_states + other.object_states}
        merged.object_states = list(states_by_id.values())
        merged.object_groups = self.object_groups + other.object_groups
        merged.buffer_copies = self.buffer_copies | other.buffer_copies
        return merged

    def compute_delta(self) -> MutationDelta:
        """Return the delta from the recorded states to the current states."""
        return [(value, compute_object_delta(value, state)) for value, state in self.object_states]

    def capture_current_state(self) -> Checkpoint:
        """Return a new checkpoint of the same objects."""
        objects = [value for value, _ in self.object_states]
        checkpoint = Checkpoint([Snapshot(None, None, mutable_objects=objects)], self.user_namespace)
        checkpoint._snapshot_opaque_copies()
        checkpoint._retain_builtin_containers(repeat(True))
        checkpoint.copy_array_buffers(objects)
        checkpoint.object_groups = [group.capture_current_state() for group in self.object_groups]
        return checkpoint

    def revert_objects(self, read_blobs: BlobReader) -> None:
        """Restore the recorded states.

        If a recorded buffer was overwritten, has no copy and cannot be read through `read_blobs`, raise an
        error without changing any object.
        """
        states = [
            (value, self._load_snapshot_value(state, read_blobs) if isinstance(state, Snapshot) else state)
            for value, state in self.object_states
        ]
        set_object_states(states)
        for group in self.object_groups:
            group.revert_objects()

    def release_stored_buffers(self, stored_digests: Iterable[str]) -> None:
        """Release the recorded buffers whose digests are in `stored_digests`, since the store holds them."""
        stored_digests = set(stored_digests)
        for _, state in self.object_states:
            if isinstance(state, Snapshot) and stored_digests.issuperset(state.buffer_digests):
                state.buffers = state.memory_regions = state.mutable_objects = ()
                state.reference_state = None
        for digest in stored_digests:
            self.buffer_copies.pop(digest, None)

    def estimate_retained_bytes(self, replaced_bytes: int) -> int:
        """Estimate the memory that this checkpoint keeps alive.

        `replaced_bytes` is the size of the buffers that the objects held before their mutation and no longer
        hold.
        """
        item_count = 0
        holds_buffers = False
        for _, state in self.object_states:
            is_opaque = isinstance(state, Snapshot)
            holds_buffers |= not is_opaque or bool(state.buffers)
            item_count += 0 if is_opaque else len(state[0] or ()) + len(state[1] or ())
        copied_bytes = sum(map(len, self.buffer_copies.values()))
        return max(copied_bytes, replaced_bytes * holds_buffers) + item_count * BYTES_PER_RECORDED_ITEM

    def _snapshot_opaque_copies(self) -> None:
        """Move the objects of `opaque_copies` into `object_states`."""
        self.object_states += [
            (value, take_snapshot(copy, self.user_namespace)) for value, copy in self.opaque_copies
        ]
        self.opaque_copies = []

    def _retain_builtin_containers(self, selectors: Iterable[bool]) -> None:
        """Move the containers that `selectors` select into `object_states`, and discard the others."""
        with disable_garbage_collection():
            pairs = zip(self.builtin_containers, self.builtin_container_copies, strict=True)
            states_by_id = {
                get_object_id(container): (container, get_object_state(copy))
                for container, copy in compress(pairs, selectors)
            }
            self.object_states += states_by_id.values()
        self.builtin_containers = []
        self.builtin_container_copies = []

    def _has_changed(self, value: Any, state: Any) -> bool:
        if isinstance(state, Snapshot):
            return take_snapshot(value, self.user_namespace).digest != state.digest
        # The last item of a memoized function's state is its statistics, which any call changes.
        if type(value) is LRU_CACHE_WRAPPER_TYPE and value.cache_info()[:2] != state[0][-1]:
            return True
        return has_different_items(flatten_object_state(get_object_state(value)), flatten_object_state(state))

    def _load_snapshot_value(self, snapshot: Snapshot, read_blobs: BlobReader) -> Any:
        if snapshot.pickle_bytes is None:
            raise ValueError(
                f"cannot revert a {type(snapshot.value).__name__} that holds user-defined objects"
            )
        local_buffers: dict[str, Any] = dict(zip(snapshot.buffer_digests, snapshot.buffers, strict=False))
        local_buffers |= self.buffer_copies

        def read_blob(digest: str) -> memoryview:
            # The buffers of a snapshot are the value's own memory, which may have been overwritten.
            if digest in local_buffers and compute_digest(local_buffers[digest]) == digest:
                return memoryview(bytearray(local_buffers[digest]))
            return read_blobs([digest])[0]

        def read_local_or_stored_blobs(digests: Sequence[str]) -> list[memoryview]:
            return list(map(read_blob, digests))

        serialized = SerializedValue(("",), snapshot.pickle_bytes, snapshot.buffer_digests)
        return deserialize_values([serialized], read_local_or_stored_blobs, {}, self.user_namespace)[""]


def _copy_small_value(value: Any) -> Any:
    value_type: Any = type(value)
    copy_value = SMALL_VALUE_COPIERS.find(value_type)
    return copy_value(value) if copy_value else None
