"""Compares a loaded copy with its original: the types, the attributes, the items and the sharing."""

import weakref
from collections.abc import Callable, Iterable
from enum import EnumType
from functools import cached_property, partial
from types import CellType, FunctionType, MethodType
from typing import Any

from nbdag.core.module_classification import is_library_module_name
from nbdag.core.object_identity import get_object_id
from nbdag.serialization.builtin_containers import PRIMITIVE_TYPES
from nbdag.serialization.native_state import read_native_fields
from nbdag.serialization.object_graph import ObjectBudgetError, get_raw_attributes, get_raw_items
from nbdag.serialization.reduction import is_mutable_type
from nbdag.serialization.round_trip_trust import is_round_trip_safe_type

SCALAR_BASES: tuple[Any, ...] = (int, float, complex, str, bytes)
# The state of these types is in neither their items nor their attributes.
FIELDS_BY_TYPE: dict[Any, tuple[str, ...]] = {
    BaseException: ("args", "__traceback__", "__cause__", "__context__", "__suppress_context__"),
    FunctionType: ("__code__", "__closure__", "__defaults__"),
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
}
TRANSPARENT_TYPES = frozenset({list, tuple, dict, set, frozenset, CellType, *FIELDS_BY_TYPE})

type Pair = tuple[Any, Any]


class StructureComparator:
    """Compares one value with its copy.

    Objects of a type that `is_round_trip_safe_type` accepts are compared by their `get_fingerprint` results
    instead of member by member.
    """

    def __init__(self, max_object_count: int, get_fingerprint: Callable[[Any], str | None]) -> None:
        self._remaining_count = max_object_count
        self._get_fingerprint = get_fingerprint
        # The keys are pairs of ids. Each entry holds both objects, so that their ids are not reused.
        self._visited_pairs: dict[tuple[int, int], Pair] = {}
        self._copy_ids: dict[int, int] = {}  # The id of each mutable original maps to the id of its copy.
        self._original_ids: dict[int, int] = {}

    def is_equivalent(self, original: Any, copy: Any) -> bool:
        """Return whether `copy` has the same structure and content as `original`.

        Raise `ObjectBudgetError` if the comparison visits more than `max_object_count` objects.
        """
        pending: list[Pair] = [(original, copy)]
        while pending:
            original, copy = pending.pop()
            original_type: Any = type(original)
            if original_type in PRIMITIVE_TYPES:
                if not _is_same_scalar(original, copy):
                    return False
            elif (ids := (get_object_id(original), get_object_id(copy))) not in self._visited_pairs:
                self._visited_pairs[ids] = original, copy
                self._remaining_count -= 1
                if self._remaining_count < 0:
                    raise ObjectBudgetError
                if is_mutable_type(original_type) and not self._match_identities(*ids):
                    return False
                if original is not copy:
                    pending += self._pair_members(original, copy)
        return True

    def _match_identities(self, original_id: int, copy_id: int) -> bool:
        """Pair `original_id` with `copy_id`. Return False if either is already paired with another id."""
        return (
            self._copy_ids.setdefault(original_id, copy_id) == copy_id
            and self._original_ids.setdefault(copy_id, original_id) == original_id
        )

    def _pair_members(self, original: Any, copy: Any) -> Iterable[Pair]:
        """Return the pairs of members whose equivalence makes `original` and `copy` equivalent.

        The unequal pair `(True, False)` reports that `original` and `copy` differ.
        """
        cls: Any = type(original)
        if issubclass(cls, type):
            return _pair_enum_members(original, copy)
        if type(copy) is not cls and not isinstance(cls, EnumType):
            return [(True, False)]
        if issubclass(cls, weakref.ref):
            return [(original(), copy())]
        if cls is CellType:
            return _pair_items(
                *([] if cell == CellType() else [cell.cell_contents] for cell in (original, copy))
            )
        if cls not in TRANSPARENT_TYPES and is_round_trip_safe_type(cls) and not isinstance(original, dict):
            return [(self._get_fingerprint(original), self._get_fingerprint(copy))]
        pairs = [(cls, type(copy)), *_pair_contents(original, copy), *_pair_attributes(original, copy)]
        # A field that `copy` lacks is paired with `cls`, which equals no field's value.
        copied_fields = read_native_fields(copy)
        pairs += [(item, copied_fields.get(name, cls)) for name, item in read_native_fields(original).items()]
        for base, names in FIELDS_BY_TYPE.items():
            if issubclass(cls, base):
                pairs += [(getattr(original, name), getattr(copy, name)) for name in names]
        for base in SCALAR_BASES:
            if issubclass(cls, base):
                pairs.append((base.__getnewargs__(original), base.__getnewargs__(copy)))
        return pairs


def _is_same_scalar(original: Any, copy: Any) -> bool:
    return type(copy) is type(original) and (original == copy or (original != original and copy != copy))


def _pair_items(original_items: list[Any], copied_items: list[Any]) -> list[Pair]:
    return [(len(original_items), len(copied_items)), *zip(original_items, copied_items, strict=False)]


def _pair_contents(original: Any, copy: Any) -> list[Pair]:
    original_items, copied_items = get_raw_items(original), get_raw_items(copy)
    if not issubclass(type(original), set | frozenset):
        return _pair_items(original_items, copied_items)
    # The order of a set depends on addresses, so its members cannot be paired. Scalar members are compared by
    # value, and all other members only by type.
    original_keys, copied_keys = (
        sorted(repr(item if type(item) in PRIMITIVE_TYPES else type(item)) for item in items)
        for items in (original_items, copied_items)
    )
    return _pair_items(original_keys, copied_keys)


def _pair_attributes(original: Any, copy: Any) -> list[Pair]:
    """Return the pairs of attributes of `original` and `copy` that must be equivalent.

    `copy` may have additional attributes. `copy` may lack an attribute whose value is the class's default, or
    that a library's `cached_property` computes again.
    """
    cls = type(original)
    is_library_type = is_library_module_name(cls.__module__)
    copied_attributes = get_raw_attributes(copy)
    pairs = []
    for name, value in get_raw_attributes(original).items():
        if name in copied_attributes:
            pairs.append((value, copied_attributes[name]))
        else:
            default = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), cls)
            pairs.append(
                (True, default is value or (is_library_type and isinstance(default, cached_property)))
            )
    return pairs


def _pair_enum_members(original: Any, copy: Any) -> list[Pair]:
    """Pair the members of two distinct classes, which can be equivalent only if both are enums."""
    if not (isinstance(original, EnumType) and isinstance(copy, EnumType)):
        return [(True, False)]
    return [(dict(original.__members__), dict(copy.__members__))]
