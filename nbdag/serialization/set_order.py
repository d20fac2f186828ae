"""Determines the order in which the items of a set are pickled.

Strings hash differently in each process, so no program can rely on the order of a set of strings, and the
items are sorted. Numbers hash identically in every process, so their order is part of the set's value.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from numbers import Number
from typing import Any

from nbdag.serialization.builtin_containers import PRIMITIVE_TYPES
from nbdag.serialization.reconstructors import rebuild_set
from nbdag.serialization.reduction import ReductionProxy
from nbdag.serialization.set_hash_table import read_set_table, rebuild_set_table


def reduce_set(members: set[Any] | frozenset[Any]) -> ReductionProxy | None:
    """Return a reduction that reproduces the order of `members`, or None if there is none."""
    set_type = type(members)
    items = list(members)
    item_types = set(map(type, items))
    sort_key: Callable[[Any], str] | None = None if item_types == {str} else _compute_sort_key
    if item_types == {tuple}:
        item_types = set(map(type, chain.from_iterable(items)))
        if item_types <= PRIMITIVE_TYPES:
            sort_key = repr
    if not all(issubclass(item_type, Number) for item_type in item_types):
        return ReductionProxy(rebuild_set, (set_type, tuple(sorted(items, key=sort_key)), False))
    for constructor, arguments in _iter_candidate_reductions(members, tuple(items)):
        if list(constructor(*arguments)) == items:
            return ReductionProxy(constructor, arguments)
    return None


def _iter_candidate_reductions(
    members: set[Any] | frozenset[Any], items: tuple[Any, ...]
) -> Iterator[tuple[Callable[..., Any], tuple[Any, ...]]]:
    """Yield the reductions that may reproduce the order of `items`, the cheapest first."""
    set_type = type(members)
    for presized in (False, True):
        yield rebuild_set, (set_type, items, presized)
    table = read_set_table(members)
    if set_type is set:
        yield rebuild_set_table, tuple(table)
    # `rebuild_set_table` chooses the table size by mutating the set, so it cannot build a frozenset. The
    # remaining candidates insert the items in other orders instead.
    for order in (table.items, items[::-1]):
        for presized in (False, True):
            yield rebuild_set, (set_type, order, presized)


def _compute_sort_key(item: Any) -> str:
    """Return a representation of `item` that contains no address and no iteration order of a set."""
    if isinstance(item, tuple | frozenset):
        member_keys = map(_compute_sort_key, item)
        return f"({','.join(member_keys if isinstance(item, tuple) else sorted(member_keys))})"
    item_type: Any = type(item)
    if item_type.__repr__ is not object.__repr__:
        return repr(item)
    attributes = getattr(item, "__dict__", {}).items()
    primitive_attributes = [(name, value) for name, value in attributes if type(value) in PRIMITIVE_TYPES]
    return f"{item_type.__qualname__}{primitive_attributes}"
