"""Pickles large trees of built-in data, such as parsed JSON, without running Python code for each item."""

import datetime
import gc
import io
import pickle
import sys
from collections.abc import Iterable
from itertools import compress, islice
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any

from nbdag.serialization.canonical_nan import NanPreservingPickler, contains_canonical_nan
from nbdag.serialization.snapshot import PickledTree

PRIMITIVE_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes})
LEAF_TYPES = PRIMITIVE_TYPES | {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}
MUTABLE_CONTAINER_TYPES = frozenset({list, dict})
BRANCH_TYPES = MUTABLE_CONTAINER_TYPES | {tuple}
MIN_TREE_LENGTH = 64  # A container with fewer items is not passed to `pickle_tree`.
MAX_TREE_DEPTH = 12
# A pickle without a memo repeats a string for each reference to that string. If the pickle averages more than
# this many bytes per item, a long string is probably being repeated, and `pickle_tree` returns None.
MAX_BYTES_PER_ITEM = 256
MAX_SHORT_CONTAINER_LENGTH = 16
MAX_SAMPLED_STRINGS = 2000
# These immutable values are sampled as strings, among which the observers search for file names.
STRING_AND_PATH_TYPES = frozenset({str, PosixPath, PurePosixPath, PureWindowsPath, WindowsPath})


def pickle_tree(root: list[Any] | dict[Any, Any] | tuple[Any, ...]) -> PickledTree | None:
    """Pickle `root` in one call of the C pickler.

    Return None if `root` holds a type outside `LEAF_TYPES` and `BRANCH_TYPES`, holds one list, dict or long
    tuple twice at the same depth, or exceeds `MAX_TREE_DEPTH` or `MAX_BYTES_PER_ITEM`.
    """
    branches: list[Any] = [root]
    mutable_objects: list[Any] = []
    sampled_strings: list[str] = []
    item_count = 0
    has_canonical_nan = False
    for _ in range(MAX_TREE_DEPTH):
        # The referents are all items, keys and values, except the keys of a dict that has only string keys.
        items = gc.get_referents(*branches)
        item_types = set(map(type, items))
        if not item_types <= LEAF_TYPES | BRANCH_TYPES:
            return None
        item_count += len(items)
        has_canonical_nan = has_canonical_nan or (float in item_types and contains_canonical_nan(items))
        sampled_strings += [item for item in islice(items, MAX_SAMPLED_STRINGS) if type(item) is str]
        branches = _filter_by_type(items, item_types, BRANCH_TYPES)
        mutable_branches = _filter_by_type(branches, item_types & BRANCH_TYPES, MUTABLE_CONTAINER_TYPES)
        mutable_objects += mutable_branches
        if has_duplicate_objects(mutable_branches) or (
            tuple in item_types and has_costly_repeated_tuples(branches)
        ):
            return None
        if not branches:
            data = pickle_without_memo(root, MAX_BYTES_PER_ITEM * item_count, has_canonical_nan)
            return PickledTree(data, mutable_objects, sampled_strings, item_count) if data else None
    return None


def has_duplicate_objects(objects: list[Any]) -> bool:
    """Return whether one object occurs twice in `objects`, ten times as fast as a set of ids would.

    Copying `objects` raises the reference count of an object that occurs n times by n, and so raises the sum
    over all occurrences by n * n. The total increase equals `len(objects)` only if every n is 1.
    """
    reference_count = sum(map(sys.getrefcount, objects))
    return sum(map(sys.getrefcount, objects.copy())) - reference_count != len(objects)


def has_costly_repeated_tuples(branches: list[Any]) -> bool:
    """Return whether a pickle of `branches` without a memo would repeat many items."""
    is_nested = type(first := branches[0]) is tuple and tuple in map(type, first)
    is_costly = is_nested or not are_short_containers(branches)
    return is_costly and has_duplicate_objects(list(filter(None, branches)))


def are_short_containers(containers: list[Any]) -> bool:
    """Return whether visiting `containers` once for each reference is cheaper than removing duplicates."""
    return sum(map(len, containers)) <= MAX_SHORT_CONTAINER_LENGTH * len(containers)


def pickle_without_memo(value: object, limit_bytes: int, has_canonical_nan: bool) -> bytes | None:
    """Return a pickle that does not depend on object identity, or None if it would exceed `limit_bytes`."""
    file = _SizeLimitedBuffer(limit_bytes)
    pickler_class = NanPreservingPickler if has_canonical_nan else pickle.Pickler
    pickler = pickler_class(file, 5)
    pickler.fast = True
    try:
        pickler.dump(value)
    except OverflowError:
        return None
    return file.getvalue()


class _SizeLimitedBuffer(io.BytesIO):
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes

    def write(self, data: Any) -> int:
        if self.tell() + len(data) > self.limit_bytes:
            raise OverflowError
        return super().write(data)


def _filter_by_type(items: list[Any], item_types: Iterable[type], included: frozenset[type]) -> list[Any]:
    """Return the `items` whose type is in `included`. `item_types` are the types that occur in `items`."""
    if included.issuperset(item_types):
        return items
    if included.isdisjoint(item_types):
        return []
    return list(compress(items, map(included.__contains__, map(type, items))))
