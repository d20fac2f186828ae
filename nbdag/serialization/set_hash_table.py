"""Reads and rebuilds the hash table of a set, whose slots determine the order of iteration."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import compress, count
from typing import Any, NamedTuple, NoReturn

# The first four constants are from CPython's `setobject.c`. Callers verify the order of each rebuilt set.
MIN_TABLE_SIZE = 8
LINEAR_PROBE_COUNT = 9
PERTURBATION_SHIFT = 5
DELETED_ENTRY_HASH = -1
HASH_MASK = 2 * sys.maxsize + 1


@cache
def _create_set_fields_type() -> Any:
    import ctypes

    class SetFields(ctypes.Structure):
        """The fields that follow the object header in `PySetObject`."""

        _fields_ = (
            ("fill", ctypes.c_ssize_t),
            ("used", ctypes.c_ssize_t),
            ("mask", ctypes.c_ssize_t),
            # Each entry is a key's address followed by its hash.
            ("table", ctypes.POINTER(ctypes.c_ssize_t)),
        )

    return SetFields


class SetTable(NamedTuple):
    """The arguments of `rebuild_set_table`."""

    items: tuple[Any, ...]  # The items are in the order in which they must be inserted.
    size: int
    deleted_slots: tuple[int, ...]


class _Placeholder:
    """A temporary set member whose hash makes it occupy the slot with the index `hash_value`."""

    def __init__(self, hash_value: int) -> None:
        self.hash_value = hash_value

    def __hash__(self) -> int:
        return self.hash_value


class _UpdateAbortedError(Exception):
    pass


class _AbortingKey(_Placeholder):
    """A key that aborts `set.update` when it is compared with the member that has the same hash."""

    __hash__ = _Placeholder.__hash__

    def __eq__(self, other: object) -> NoReturn:
        raise _UpdateAbortedError


def read_set_table(members: set[Any] | frozenset[Any]) -> SetTable:
    """Return the hash table of `members`.

    The items are ordered so that inserting them puts each in its current slot: an item that collided with
    other items comes after those items.
    """
    fields = _create_set_fields_type().from_address(id(members) + object.__basicsize__)
    size = fields.mask + 1
    entries: list[int] = fields.table[: 2 * size]
    hashes = entries[1::2]
    filled_slots = list(compress(count(), entries[::2]))
    deleted_slots = tuple(slot for slot in filled_slots if hashes[slot] == DELETED_ENTRY_HASH)
    used_slots = (slot for slot in filled_slots if hashes[slot] != DELETED_ENTRY_HASH)
    remaining = dict(zip(used_slots, members, strict=True))
    items = [remaining.pop(slot) for slot in list(remaining) if hashes[slot] % size == slot]
    for first_slot in list(remaining):
        stack = [(first_slot, remaining.pop(first_slot))] if first_slot in remaining else []
        while stack:
            slot, item = stack[-1]
            probed_slots = _iter_probed_slots(hashes[slot], size)
            blocking_slot = next(other for other in probed_slots if other == slot or other in remaining)
            if blocking_slot == slot:
                items.append(item)
                stack.pop()
            else:
                stack.append((blocking_slot, remaining.pop(blocking_slot)))
    return SetTable(tuple(items), size, deleted_slots)


def rebuild_set_table(items: Sequence[Any], size: int, deleted_slots: Sequence[int]) -> set[Any]:
    """Return a set of `items` in a table of `size` slots.

    `items[0]` is inserted first, so its original slot must be `hash(items[0]) % size`. `deleted_slots` are
    the slots that the original set marks as deleted.
    """
    members = {items[0]}
    if size > MIN_TABLE_SIZE:
        # `set.update` enlarges the table for all keys of a dict before it inserts the first key. That key, an
        # `_AbortingKey`, then raises an error, which leaves the enlarged table without any new member.
        padding = (object() for _ in range(max(size // 4, 5) - 2))
        with suppress(_UpdateAbortedError):
            members.update(dict.fromkeys([_AbortingKey(hash(items[0])), *padding]))
    placeholders = list(map(_Placeholder, deleted_slots))
    members.update(placeholders, items)
    for placeholder in placeholders:
        members.remove(placeholder)
    return members


def _iter_probed_slots(hash_value: int, size: int) -> Iterator[int]:
    perturbation = hash_value & HASH_MASK
    slot = perturbation % size
    while True:
        yield from range(slot, slot + 1 + (LINEAR_PROBE_COUNT if slot + LINEAR_PROBE_COUNT < size else 0))
        perturbation >>= PERTURBATION_SHIFT
        slot = (slot * 5 + 1 + perturbation) % size
