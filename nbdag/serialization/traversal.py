"""Records every object inside a value of many small objects, so that its fingerprint can be postponed.

A traversal enters the containers, the instances whose state Python can read, and the types in
`GROUP_RECORDERS`. The traversal stops at all other objects, such as classes, functions and large arrays.
Those objects are called the frontier, and are fingerprinted immediately.
"""

import gc
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import replace
from itertools import batched, chain, compress, islice
from typing import Any

from msgspec.structs import asdict

from nbdag.core.garbage_collection import disable_garbage_collection
from nbdag.core.module_classification import find_singleton_name, is_library_module_name
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons.serialization import CostlyFingerprint
from nbdag.serialization import extension_points
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.builtin_containers import (
    LEAF_TYPES,
    MAX_SAMPLED_STRINGS,
    STRING_AND_PATH_TYPES,
    are_short_containers,
)
from nbdag.serialization.checkpoint import MAX_COPIED_BYTES
from nbdag.serialization.connections import CONNECTIONS, DATA_SOURCES
from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.fingerprint_pickler import compute_snapshot
from nbdag.serialization.memory_regions import MemoryRegion
from nbdag.serialization.object_groups import ObjectGroup, ObjectLayout, find_object_layout
from nbdag.serialization.object_state import has_opaque_state
from nbdag.serialization.reduction import is_mutable_type
from nbdag.serialization.round_trip_trust import is_round_trip_safe_type
from nbdag.serialization.sampling import list_sample_strings
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot

# An `ObjectGroup` holds at most this many objects. Recording a group loops over its objects several times,
# and this many objects stay in the CPU cache from one loop to the next.
GROUP_SIZE = 1024
TYPE_BATCH_SIZE = 256  # `TypeTraversal` reads a container in batches of this size, for the same reason.
MAX_LISTED_OBJECTS = 10_000
TRAVERSED_REFERENCE_SECONDS = 2.5e-7  # Recording and comparing one reference takes about this long.
# If a sample holds this many objects of one type, the value is assumed to hold many.
MIN_REPEATED_OBJECTS = 6
# A library's `__reduce__` may pickle an object by name and ignore its attributes, as a logger's does, so the
# traversal does not enter such an object. The `__reduce__` methods of these packages are exempt from that
# rule.
PACKAGES_WITH_PLAIN_REDUCERS = frozenset({"ast", "builtins", "collections", "enum", "fractions", "types"})
INTEGRATION_TABLES: tuple[Any, ...] = (
    CONNECTIONS,
    DATA_SOURCES,
    extension_points.CONTENT_FINGERPRINTS,
    extension_points.FINGERPRINT_CHECKS,
    extension_points.GROUP_RECORDERS,
    extension_points.NATIVE_ATTRIBUTE_GETTERS,
    extension_points.STATE_OVERWRITERS,
    extension_points.VALUE_KINDS,
)


class TraversedSnapshot(Snapshot, kw_only=True):
    """A snapshot without a digest, which detects mutations by comparing the value's recorded objects.

    `groups` holds the state of the objects that the traversal entered, and `frontier` is the snapshot of all
    other objects. Unlike a sampled snapshot, this one lists every function, class and package in the value.

    `mutable_objects` holds only the first `MAX_LISTED_OBJECTS` of the objects in `groups`, unless
    `take_traversed_snapshot` was called with `lists_all_objects`.
    """

    frontier: Snapshot
    groups: list[ObjectGroup]
    is_shallow: bool = False  # If True, only the outermost container is recorded, and the rest is sampled.
    # If True, `groups` is empty, so `has_changed` always returns True and no mutation can be reverted.
    is_assumed_mutated: bool = False

    def has_changed(self, user_namespace: Mapping[str, Any] | None) -> bool:
        if self.is_assumed_mutated:
            return True
        if take_snapshot(self.frontier.value, user_namespace).digest != self.frontier.digest:
            return True
        return bool(self.list_changed_groups())

    def list_changed_groups(self) -> list[ObjectGroup]:
        with disable_garbage_collection():
            return [group for group in self.groups if group.has_changed()]

    def add_to_cache(self, user_namespace: Mapping[str, Any] | None) -> None:
        if not self.is_shallow:
            thread_digest_cache.snapshots[_get_cache_key(self.value, user_namespace)] = self


def take_traversed_snapshot(
    sampled: Snapshot, user_namespace: Mapping[str, Any] | None, lists_all_objects: bool = False
) -> Snapshot:
    """Return a `TraversedSnapshot` of `sampled.value`.

    If a mutation of the value's frontier could not be reverted exactly, return an ordinary snapshot with a
    fingerprint instead.
    """
    cached: Snapshot | None = thread_digest_cache.snapshots.get(_get_cache_key(sampled.value, user_namespace))
    snapshot = cached or _traverse_value(sampled, user_namespace)
    if not (lists_all_objects and isinstance(snapshot, TraversedSnapshot)):
        return snapshot
    objects = [*snapshot.frontier.mutable_objects, *_iter_mutable_objects(snapshot.groups)]
    regions = [*snapshot.memory_regions, *list_group_regions(snapshot.groups)]
    return replace(snapshot, mutable_objects=objects, memory_regions=regions)


def take_shallow_snapshot(sampled: Snapshot) -> TraversedSnapshot:
    """Return a copy of `sampled` that also records the items directly inside the container `sampled.value`.

    `sampled.value` must be a built-in container. The state inside those items is not recorded.
    """
    layout = find_object_layout(sampled.value)
    assert layout
    groups = [ObjectGroup(layout, [sampled.value])]
    return TraversedSnapshot(
        **asdict(sampled), frontier=compute_snapshot((), None), groups=groups, is_shallow=True
    )


def take_assumed_mutated_snapshot(
    sampled: Snapshot, related_values: Sequence[Any], user_namespace: Mapping[str, Any] | None
) -> Snapshot:
    """Return a copy of `sampled` that is assumed to be mutated, so that its objects need not be recorded.

    `related_values` are the classes, functions, modules and small data used by the tasks that built or
    read the value. They become the frontier, so a mutation of one of them is still detected. If such a
    mutation could not be reverted, the value is traversed instead.
    """
    frontier = compute_snapshot(tuple(related_values), user_namespace)
    if not _can_revert_exactly(frontier):
        return take_traversed_snapshot(sampled, user_namespace)
    return TraversedSnapshot(**asdict(sampled), frontier=frontier, groups=[], is_assumed_mutated=True)


def estimate_traversal_seconds(sampled: Snapshot) -> float:
    """Estimate how long recording and comparing the objects in `sampled.value` would take.

    That takes about as long as a fingerprint if many of the objects are native.
    """
    seconds = sampled.object_count * TRAVERSED_REFERENCE_SECONDS
    return max(seconds, sampled.capture_seconds) if _list_native_items(sampled) else seconds


def has_inert_items(sampled: Snapshot) -> bool:
    """Return whether the sample suggests that using or copying the items has no external effect.

    Only a complete snapshot lets the observers check an item that has no fingerprint, or that holds a file's
    path, a connection or a data source. An item's `__del__` method would run once more for a copy.
    """
    if has_finalizer(sampled):
        return False
    if any(map(os.path.isfile, list_sample_strings(sampled))):
        return False
    if all(map(_has_self_contained_fingerprint, _list_native_items(sampled))):
        return True
    # A native object may lack a fingerprint although its owner has one, as an image's pixels do.
    owners = (item for item in list_repeated_objects(sampled.mutable_objects) if not callable(item))
    return _has_self_contained_fingerprint(next(owner for owner in owners if owner is not sampled.value))


def has_finalizer(snapshot: Snapshot) -> bool:
    """Return whether `snapshot` holds a class with a `__del__` method, or an instance of such a class."""
    classes = {member if isinstance(member, type) else type(member) for member in snapshot.mutable_objects}
    return any(hasattr(cls, "__del__") for cls in classes)


def _has_self_contained_fingerprint(value: Any) -> bool:
    snapshot = compute_snapshot(value, None)
    return bool(snapshot.digest) and not (snapshot.connections or snapshot.data_sources)


def _list_native_items(sampled: Snapshot) -> list[Any]:
    """Return the deepest sampled instance of each frequent type whose state Python cannot read."""
    items_by_type = {type(item): item for item in list_repeated_objects(sampled.mutable_objects)}
    return [item for item in items_by_type.values() if not (callable(item) or _find_plain_layout(item))]


def _find_plain_layout(instance: Any) -> ObjectLayout | None:
    layout = find_object_layout(instance)
    return layout if layout and _has_plain_pickle(instance) else None


def list_repeated_objects(sample: Sequence[Any]) -> list[Any]:
    """Return the objects in `sample` whose type occurs at least `MIN_REPEATED_OBJECTS` times in `sample`."""
    type_counts = Counter(map(type, sample))
    return [member for member in sample if type_counts[type(member)] >= MIN_REPEATED_OBJECTS]


def is_fully_traversed(snapshot: Snapshot) -> bool:
    return isinstance(snapshot, TraversedSnapshot) and not snapshot.is_shallow


def list_group_regions(groups: Sequence[ObjectGroup]) -> list[MemoryRegion]:
    return [region for group in groups for region in group.list_memory_regions()]


def _traverse_value(sampled: Snapshot, user_namespace: Mapping[str, Any] | None) -> Snapshot:
    value = sampled.value
    traversal = Traversal(value)
    with disable_garbage_collection():
        groups = [group for group in traversal.iter_groups() if group.layout.is_mutable]
    # The frontier's own objects are checked first, which may save fingerprinting a large frame twice.
    if not _are_revertible(traversal.frontier) or not _can_revert_exactly(
        frontier := compute_snapshot((*traversal.classes, *traversal.frontier), user_namespace)
    ):
        return take_snapshot(value, user_namespace)
    snapshot = TraversedSnapshot(**asdict(frontier), frontier=frontier, groups=groups)
    snapshot.value, snapshot.digest, snapshot.unpicklable_reason = value, None, CostlyFingerprint()
    snapshot.pickle_bytes, snapshot.buffers, snapshot.buffer_digests = None, (), ()
    listed_objects = islice(_iter_mutable_objects(groups), MAX_LISTED_OBJECTS)
    snapshot.mutable_objects = [*frontier.mutable_objects, *listed_objects]
    snapshot.sampled_strings = [*traversal.sampled_strings, *frontier.sampled_strings]
    snapshot.instance_modules = {*frontier.instance_modules, *traversal.list_unverified_class_modules()}
    snapshot.object_count, snapshot.capture_seconds = sampled.object_count, sampled.capture_seconds
    snapshot.add_to_cache(user_namespace)
    return snapshot


def _can_revert_exactly(frontier: Snapshot) -> bool:
    if not frontier.digest or frontier.connections or frontier.size_bytes > MAX_COPIED_BYTES:
        return False
    return _are_revertible(frontier.mutable_objects)


def _are_revertible(objects: Sequence[Any]) -> bool:
    return all(map(is_array, filter(has_opaque_state, objects)))


class Traversal:
    """A breadth-first traversal of `root`. The attributes are complete once `iter_groups` is exhausted."""

    def __init__(self, root: Any) -> None:
        self.frontier: list[Any] = []
        # These are the classes of the objects that were entered, and of the immutable leaves.
        self.classes: list[type] = []
        self.sampled_strings: list[str] = []
        self._layouts: dict[type, ObjectLayout | None] = {}
        self._leaf_types: set[type] = set(LEAF_TYPES)
        self._shared_ids: set[int] = set()
        self._pending: defaultdict[type, list[Any]] = defaultdict(list)
        self._add_references((root,))

    def iter_groups(self) -> Iterator[ObjectGroup]:
        while self._pending:
            level, self._pending = self._pending, defaultdict(list)
            for cls, objects in level.items():
                for start in range(0, len(objects), GROUP_SIZE):
                    if group := self._record_objects(cls, objects[start : start + GROUP_SIZE]):
                        yield group
                        for references in group.list_references():
                            self._add_references(references)

    def can_record_objects(self, objects: Sequence[Any]) -> bool:
        """Return whether none of `objects` belongs to the frontier. Their references are not followed."""
        self._add_references(tuple(objects))
        pending = self._pending.items()
        return all(self._layouts[cls] or self._record_objects(cls, group) for cls, group in pending)

    def list_unverified_class_modules(self) -> list[str]:
        library_classes = [cls for cls in self.classes if is_library_module_name(cls.__module__)]
        return [cls.__module__ for cls in library_classes if not is_round_trip_safe_type(cls)]

    def _record_objects(self, cls: Any, objects: list[Any]) -> ObjectGroup | None:
        """Return the state of `objects`, or add `objects` to the frontier."""
        if layout := self._layouts[cls]:
            return ObjectGroup(layout, objects)
        record_group = extension_points.GROUP_RECORDERS.find(cls)
        group: ObjectGroup | None = record_group(objects) if record_group else None
        if not group:
            self.frontier += objects
        elif cls not in self.classes:
            self.classes.append(cls)
        return group

    def _add_references(self, references: tuple[Any, ...]) -> None:
        """Queue the objects among `references` that are neither leaves nor already visited."""
        for start in range(0, len(references), GROUP_SIZE):
            batch = list(references[start : start + GROUP_SIZE])
            types = self._inspect_objects(batch)
            if entered_types := types - self._leaf_types:
                if entered_types != types:
                    batch = list(compress(batch, map(entered_types.__contains__, map(type, batch))))
                self._queue_objects(batch, entered_types)

    def _inspect_objects(self, batch: Sequence[Any]) -> set[type]:
        """Classify and return the types in `batch`, and add the strings in `batch` to the sample."""
        types = set(map(type, batch))
        if len(self.sampled_strings) < MAX_SAMPLED_STRINGS and not types.isdisjoint(STRING_AND_PATH_TYPES):
            self.sampled_strings += [str(item) for item in batch if type(item) in STRING_AND_PATH_TYPES]
        for cls in types.difference(self._leaf_types, self._layouts):
            self._classify_type(next(item for item in batch if type(item) is cls))
        return types

    def _queue_objects(self, objects: list[Any], entered_types: set[type]) -> None:
        if entered_types == {tuple} and self._hold_only_leaves(objects):
            return
        # An object that only one container refers to is reached only once. Duplicates are therefore removed
        # only if the reference count of one of `objects` shows a second holder.
        if max(map(sys.getrefcount, objects)) > SINGLE_OWNER_REFERENCE_COUNT:
            objects = self._remove_visited_objects(objects)
        if len(entered_types) > 1:
            for member in objects:
                self._pending[type(member)].append(member)
        elif objects:
            self._pending[type(objects[0])] += objects

    def _hold_only_leaves(self, tuples: list[Any]) -> bool:
        """Return whether `tuples` are short and can be skipped, because nothing inside them can change."""
        return (
            are_short_containers(tuples)
            and self._inspect_objects(tuple(chain.from_iterable(tuples))) <= self._leaf_types
        )

    def _remove_visited_objects(self, objects: list[Any]) -> list[Any]:
        objects_by_id = dict(zip(map(get_object_id, objects), objects, strict=True))
        for object_id in self._shared_ids.intersection(objects_by_id):
            del objects_by_id[object_id]
        self._shared_ids.update(objects_by_id)
        return list(objects_by_id.values())

    def _classify_type(self, instance: Any) -> None:
        cls = type(instance)
        if cls in STRING_AND_PATH_TYPES or (
            not find_object_layout(instance) and _is_immutable_library_scalar(instance)
        ):
            self._leaf_types.add(cls)
        else:
            self._layouts[cls] = _find_plain_layout(instance)
        if cls in self._leaf_types or self._layouts[cls]:
            self.classes.append(cls)


class TypeTraversal(Traversal):
    """A traversal that finds only the types of the objects in a value.

    It is several times faster than `Traversal`, because it records no state. It does not follow the
    references of class objects.
    """

    def iter_objects_by_type(self, should_enter: Callable[[type], bool]) -> Iterator[tuple[type, list[Any]]]:
        """Yield the objects that are not leaves, in batches of one type, before each batch is entered."""
        while self._pending:
            cls, objects = self._pending.popitem()
            yield cls, objects
            if not should_enter(cls):
                continue
            if cls in (list, tuple, set, frozenset):
                # The items of one batch stay in the processor's cache until the batch is released.
                all_items = objects[0] if len(objects) == 1 else chain.from_iterable(objects)
                for items in batched(all_items, TYPE_BATCH_SIZE, strict=False):
                    if not self._leaf_types.issuperset(map(type, items)):
                        self._add_references(items)
                continue
            for start in range(0, len(objects), GROUP_SIZE):
                self._add_references(tuple(gc.get_referents(*objects[start : start + GROUP_SIZE])))

    def _classify_type(self, instance: Any) -> None:
        if issubclass(cls := type(instance), type):
            self._leaf_types.add(cls)
        else:
            self._layouts[cls] = None


def _count_single_owner_references() -> int:
    """Return the reference count that `_queue_objects` reads for an object that one container holds."""
    owner: list[Any] = [[]]
    references = tuple(owner)
    objects = list(references)
    return max(map(sys.getrefcount, objects))


SINGLE_OWNER_REFERENCE_COUNT = _count_single_owner_references()


def _is_immutable_library_scalar(instance: Any) -> bool:
    """Return whether `instance` is a native value that is hashed by content, such as a `Decimal`."""
    cls: Any = type(instance)
    if extension_points.STATE_READERS.find(cls) is extension_points.read_immutable_state:
        return True
    if is_mutable_type(cls) or callable(instance) or hasattr(cls, "__setitem__"):
        return False
    return cls.__module__ != "builtins" and is_round_trip_safe_type(cls) and not has_opaque_state(instance)


def _has_plain_pickle(instance: Any) -> bool:
    """Return whether the fingerprint of `instance` depends on nothing but its items and its attributes."""
    cls: Any = type(instance)
    if any(table.find(cls) for table in INTEGRATION_TABLES) or hasattr(cls, "__nbdag_function__"):
        return False
    if extension_points.REDUCERS.find(cls) and not issubclass(cls, Counter | defaultdict):
        return False
    if is_library_module_name(cls.__module__) and find_singleton_name(instance):
        return False
    return not any(
        is_library_module_name(base.__module__)
        and base.__module__ not in PACKAGES_WITH_PLAIN_REDUCERS
        and not vars(base).keys().isdisjoint(("__reduce__", "__reduce_ex__"))
        for base in cls.__mro__
    )


def _iter_mutable_objects(groups: Sequence[ObjectGroup]) -> Iterator[Any]:
    return chain.from_iterable(group.mutable_objects for group in groups)


def _get_cache_key(value: Any, user_namespace: Mapping[str, Any] | None) -> tuple[int, int]:
    """Return the key of a traversal of `value` in `thread_digest_cache.snapshots`.

    The second id is negated, so that the key differs from the key that `take_snapshot` uses for `value`.
    """
    return id(value), -id(user_namespace)
