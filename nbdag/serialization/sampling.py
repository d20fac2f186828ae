"""Estimates from a sample how long fingerprinting a value of many small objects would take.

The estimate multiplies object counts by fixed costs. Nothing is timed, so system load does not affect it.
"""

import gc
import sys
from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain, islice
from types import ModuleType
from typing import Any, NamedTuple

from nbdag.core.module_classification import get_class_package, is_library_module_name
from nbdag.core.reasons.serialization import CostlyFingerprint
from nbdag.core.registry import has_integration
from nbdag.serialization.array_predicates import is_array, is_array_or_frame
from nbdag.serialization.builtin_containers import (
    BRANCH_TYPES,
    LEAF_TYPES,
    PRIMITIVE_TYPES,
    STRING_AND_PATH_TYPES,
)
from nbdag.serialization.extension_points import ITEM_SAMPLERS
from nbdag.serialization.fingerprints import compute_snapshot
from nbdag.serialization.lru_caches import (
    LRU_CACHE_WRAPPER_TYPE,
    is_recordable_cache,
    sample_lru_cache_entries,
)
from nbdag.serialization.plain_types import is_plain_user_type
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.snapshot_cache import find_cached_snapshot, take_snapshot, take_variable_snapshot

MIN_SKIPPED_SECONDS = 0.02  # A fingerprint that is estimated to take less is always computed.
# Frames and arrays have this higher limit. They are what `load_result` usually loads, and a value without a
# fingerprint is not stored. A column of dates or Decimals reaches `MIN_SKIPPED_SECONDS` within 10,000 rows.
MIN_SKIPPED_FRAME_SECONDS = 0.15
SAMPLE_SIZE = 24  # About this many objects are sampled at each depth.
MAX_SAMPLE_DEPTH = 48
# Sampling errors multiply with depth. If a sample has more levels than this and its estimate exceeds the
# budget, `_is_within_budget` checks the estimate by counting the objects.
MAX_RELIABLE_DEPTH = 6
# All attributes of a library object are sampled if there are at least this many such objects or this many
# attributes. Otherwise `_select_bulk_attributes` selects among them.
MIN_BULK_LENGTH = 1000
BULK_ITEM_SECONDS = 8e-8  # This is the cost of an item in a value that `pickle_tree` can pickle in one call.
ITEM_SECONDS = 6e-7  # This is the cost of any other item.
CONTAINER_SECONDS = 2e-7
INSTANCE_SECONDS = 6e-6
INSTANCES_PER_ARRAY = 2  # A small array costs as much as this many instances.
INSTANCES_PER_FRAME = 15
INSTANCES_PER_DEFINITION = 2
INSTANCES_PER_DATE = 0.25
INSTANCES_PER_COLUMN_ITEM = 0.25  # This is the cost of an instance that `pickle_columns` can encode.
SIZED_TYPES: tuple[Any, ...] = (dict, list, tuple, set, frozenset, deque)


class _CostEstimate(NamedTuple):
    seconds: float
    seconds_without_columns: float  # This is the cost if `pickle_columns` were not used.
    object_count: int
    sample: list[Any]
    depth: int


def take_affordable_snapshot(
    value: Any,
    user_namespace: Mapping[str, Any] | None,
    budget_seconds: float = MIN_SKIPPED_SECONDS,
    *,
    is_variable: bool = True,
) -> Snapshot:
    """Return the snapshot of `value`, or of a sample if fingerprinting would exceed `budget_seconds`.

    A sampled snapshot has no digest, and lists only the objects, code and packages that the sample holds.
    If `is_variable` is false, no later task is expected to read `value`, so no `ReferenceState` is recorded.
    """
    take_full_snapshot = take_variable_snapshot if is_variable else take_snapshot
    if not _is_sampled_root(value):
        return take_full_snapshot(value, user_namespace)
    if (snapshot := find_cached_snapshot(value, user_namespace)) and snapshot.reference_state:
        return snapshot
    if is_array_or_frame(value):
        budget_seconds = max(budget_seconds, MIN_SKIPPED_FRAME_SECONDS)
    estimate = _estimate_cost_from_sample(value)
    # A later task records and compares each object of a fingerprinted input, which columns do not speed up.
    # They count only against the part of the budget that is proportional to the duration of the task.
    if (
        estimate.seconds_without_columns <= budget_seconds
        or estimate.seconds <= budget_seconds - MIN_SKIPPED_SECONDS
        or (estimate.depth > MAX_RELIABLE_DEPTH and _is_within_budget(value, estimate.sample, budget_seconds))
    ):
        return take_full_snapshot(value, user_namespace)
    return build_sampled_snapshot(
        value, user_namespace, estimate.sample, estimate.object_count, estimate.seconds
    )


def build_sampled_snapshot(
    value: Any,
    user_namespace: Mapping[str, Any] | None,
    members: list[Any],
    object_count: int,
    seconds: float,
) -> Snapshot:
    """Return a snapshot of `value` that has no digest, and that lists only the objects in `members`."""
    definitions = {
        id(definition): definition
        for member in members
        for definition in [member if _is_definition(member) else type(member)]
    }
    snapshot = compute_snapshot(tuple(definitions.values()), user_namespace, include_lru_cache_entries=False)
    snapshot.value, snapshot.digest, snapshot.pickle_bytes = value, None, None
    snapshot.buffers = snapshot.buffer_digests = ()
    snapshot.unpicklable_reason = CostlyFingerprint()
    snapshot.mutable_objects = [*snapshot.mutable_objects, *members]
    snapshot.object_count, snapshot.capture_seconds = object_count, seconds
    return snapshot


def estimate_fingerprint_seconds(value: Any) -> float:
    return _estimate_cost_from_sample(value).seconds if _is_sampled_root(value) else 0


def list_sample_strings(sampled: Snapshot) -> list[str]:
    """Return some of the strings and paths that the objects in the sample of `sampled` refer to."""
    children = (
        _sample_children(member, SAMPLE_SIZE, MIN_BULK_LENGTH)[1] for member in sampled.mutable_objects
    )
    return [str(child) for child in chain.from_iterable(children) if type(child) in STRING_AND_PATH_TYPES]


def _is_within_budget(value: Any, sample: list[Any], budget_seconds: float) -> bool:
    """Return whether fingerprinting `value` fits in `budget_seconds`, by counting its objects.

    Return False if `sample` shows that the objects cannot be counted, because a traversal stops at them.
    """
    # The import is deferred to reduce start-up time.
    from nbdag.serialization.traversal import Traversal, list_repeated_objects

    if not Traversal(None).can_record_objects(list_repeated_objects(sample)):
        return False
    for group in Traversal(value).iter_groups():
        object_seconds = CONTAINER_SECONDS if group.layout.cls in SIZED_TYPES else INSTANCE_SECONDS
        item_count = sum(map(len, group.list_references()))
        budget_seconds -= len(group.objects) * object_seconds + item_count * ITEM_SECONDS
        if budget_seconds < 0:
            return False
    return True


def _is_definition(value: Any) -> bool:
    """Return whether `value` is a class, a module or a function, which is fingerprinted and never sampled.

    A library's callable object counts as a function, unless it is a node with items, as an HTML tag is.
    """
    cls: Any = type(value)
    if issubclass(cls, type | ModuleType):
        return True
    is_function = callable(value) and is_library_module_name(cls.__module__)
    return is_function and not (hasattr(cls, "__len__") and _list_node_classes(cls))


def _is_sampled_root(value: Any) -> bool:
    """A memoized function is sampled only if it is the value itself, and is otherwise a definition."""
    return _is_sampled_type(value) or is_recordable_cache(value)


def _is_sampled_type(value: Any) -> bool:
    value_type: Any = type(value)
    if value_type in LEAF_TYPES or _is_definition(value):
        return False
    if sample_items := ITEM_SAMPLERS.find(value_type):
        return sample_items(value, SAMPLE_SIZE)[0] > 0
    return not is_array_or_frame(value)


def _estimate_cost_from_sample(value: Any) -> _CostEstimate:
    members = {id(value): value}
    level = [(value, 1.0)]  # Each sampled object is paired with the number of objects that it represents.
    item_count = container_count = instance_count = 0.0
    plain_count = 0.0  # This counts the instances of plain user types in large containers.
    depths_by_plain_type: dict[type, int] = {}
    is_tree = True
    has_linked_instances = False
    depth = 0
    while level and depth < MAX_SAMPLE_DEPTH:
        depth += 1
        next_level = []
        for parent, weight in level:
            parent_type: Any = type(parent)
            if parent_type in SIZED_TYPES:
                is_tree &= parent_type in BRANCH_TYPES
                container_count += weight
            elif weight > 1 and is_plain_user_type(parent_type):
                has_linked_instances |= depths_by_plain_type.setdefault(parent_type, depth) != depth
                plain_count += weight
            else:
                is_tree &= is_array_or_frame(parent) or parent_type is LRU_CACHE_WRAPPER_TYPE
                instance_count += weight
            limit = max(3, SAMPLE_SIZE // len(level))
            child_count, children = _sample_children(parent, limit, weight * len(level))
            item_count += weight * child_count
            # An object with several references is reached once per reference but fingerprinted only once, so
            # its weight is divided by its reference count. The new `object()` measures the references that
            # this function itself holds.
            children.append(object())
            *reference_counts, own_count = map(sys.getrefcount, children)
            for child, reference_count in zip(children, reference_counts, strict=False):
                if type(child) in PRIMITIVE_TYPES:
                    continue
                if id(child) in members:
                    has_linked_instances |= type(child) in depths_by_plain_type
                    continue
                if type(child) in LEAF_TYPES:  # A date is pickled again for each reference to it.
                    instance_count += INSTANCES_PER_DATE * weight * child_count / len(reference_counts)
                    continue
                members[id(child)] = child
                divisor = max(1, reference_count - own_count) if weight > 1 else 1
                child_weight = max(1, weight * child_count / len(reference_counts) / divisor)
                if _is_sampled_type(child):
                    next_level.append((child, child_weight))
                elif is_array(child):
                    instance_count += INSTANCES_PER_ARRAY * child_weight
                elif is_array_or_frame(child):
                    instance_count += INSTANCES_PER_FRAME * child_weight
                else:
                    instance_count += INSTANCES_PER_DEFINITION * child_weight
        level = _downsample_level(next_level)
    seconds = container_count * CONTAINER_SECONDS + instance_count * INSTANCE_SECONDS
    plain_seconds = plain_count * INSTANCE_SECONDS
    bulk_seconds = item_count * (BULK_ITEM_SECONDS if is_tree else ITEM_SECONDS)
    single_seconds = plain_seconds + item_count * ITEM_SECONDS if plain_count else bulk_seconds
    column_seconds = (
        single_seconds if has_linked_instances else INSTANCES_PER_COLUMN_ITEM * plain_seconds + bulk_seconds
    )
    return _CostEstimate(
        seconds + column_seconds, seconds + single_seconds, int(item_count), list(members.values()), depth
    )


def _downsample_level(level: list[tuple[Any, float]]) -> list[tuple[Any, float]]:
    stride = len(level) // SAMPLE_SIZE + 1
    return [(member, weight * stride) for member, weight in level[::stride]]


def _sample_children(parent: Any, limit: int, peer_count: float) -> tuple[int, list[Any]]:
    """Return the number of objects that `parent` refers to, and about `limit` of them.

    `peer_count` estimates the number of objects at the depth of `parent`.
    """
    parent_type: Any = type(parent)
    if sample_items := ITEM_SAMPLERS.find(parent_type):
        return sample_items(parent, limit)
    if parent_type is LRU_CACHE_WRAPPER_TYPE:
        return sample_lru_cache_entries(parent, limit)
    for base in SIZED_TYPES:
        if issubclass(parent_type, base):
            length = base.__len__(parent)
            if base is dict:
                items = list(islice(dict.items(parent), max(limit, 8)))
                return 2 * length, [member for item in items for member in item]
            if base is list or base is tuple:
                return length, list(base.__getitem__(parent, slice(0, None, length // limit + 1 | 1)))
            return length, list(islice(base.__iter__(parent), limit))
    attributes = [member for member in gc.get_referents(parent) if member is not parent_type]
    if is_library_module_name(parent_type.__module__) and max(peer_count, len(attributes)) < MIN_BULK_LENGTH:
        attributes = _select_bulk_attributes(parent_type, attributes)
    return len(attributes), attributes[:SAMPLE_SIZE]


def _select_bulk_attributes(cls: Any, referents: list[Any]) -> list[Any]:
    """Return the attributes that may hold many objects, given the `referents` of an instance of `cls`.

    Those are the long containers, and the child nodes if the instance is part of a tree or a graph. The other
    attributes of a library's object, such as its logger, are often not part of its fingerprint.
    """
    if len(referents) == 1 and type(referents[0]) is dict:
        referents = list(islice(referents[0].values(), 2 * SAMPLE_SIZE))
    node_classes = _list_node_classes(cls)
    if node_classes and len(referents) == 1:  # The instance only wraps a node, as an `ElementTree` does.
        wrapped_type: Any = type(referents[0])
        node_classes = _list_node_classes(wrapped_type)
    return [
        member
        for member in referents
        if (type(member) in SIZED_TYPES and len(member) >= MIN_BULK_LENGTH)
        or (node_classes and _holds_node(member, node_classes))
    ]


def _holds_node(value: Any, node_classes: tuple[type, ...]) -> bool:
    """Return whether `value` is an instance of one of `node_classes`, or a list that starts with one."""
    if issubclass(type(value), list):
        value = next(list.__iter__(value), None)
    return issubclass(type(value), node_classes)


@lru_cache(maxsize=1024)
def _list_node_classes(cls: type) -> tuple[type, ...]:
    """Return `cls` and its bases from the same package, one of which the nodes of a tree usually share.

    Return no class if the library has an integration. Its nested objects, such as the parts of a figure or
    the layers of a model, are few or are pickled in bulk.
    """
    package = get_class_package(cls)
    if package == "builtins" or has_integration(package):
        return ()
    return tuple(base for base in cls.__mro__ if get_class_package(base) == package)
