"""Detects outputs that hold an id from a library's global counter, as each variable of CVXPY does.

A restore does not advance such a counter. The next object that the library created would get the id of a
restored object, and the library would confuse the two. A task with such an output therefore always runs.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from nbdag.core.module_classification import get_mro_names
from nbdag.core.object_identity import get_object_id
from nbdag.serialization.bytecode import iter_instructions
from nbdag.serialization.object_graph import get_raw_attributes
from nbdag.serialization.snapshot import Snapshot

ADDITIONS = frozenset({("BINARY_OP", 0), ("BINARY_OP", 13)})  # These instructions are `+` and `+=`.


class CounterTable:
    """The values that library counters had before one cell first used them."""

    def __init__(self) -> None:
        # A counter's qualified name maps to the `__dict__` that has the counter, and to its initial value.
        self._counters: dict[str, tuple[Mapping[str, Any], int]] = {}

    def record_counters(self, owner_name: str, members: Mapping[str, Any], names: Iterable[str]) -> None:
        """Save those of the `members` of `owner_name` that are in `names` and that may be counters."""
        for name in names:
            if (value := _read_counter(members.get(name))) is not None:
                self._counters.setdefault(f"{owner_name}.{name}", (members, value))

    def find_counter_in_values(
        self, outputs: Collection[Snapshot], inputs: Collection[Snapshot], mutated_ids: Collection[int]
    ) -> str | None:
        """Return the name of a counter from which an object in `outputs` got an attribute, or None.

        An object of `inputs` that is not in `mutated_ids` got its id from an earlier cell, and is skipped.
        """
        for qualified_name, (members, initial_value) in self._counters.items():
            value = _read_counter(members.get(qualified_name.rpartition(".")[2]))
            if value is not None and value > initial_value:
                # A library may increment its counter either before or after it reads the id.
                issued_ids = range(initial_value, value + 1)
                package = qualified_name.partition(".")[0]
                input_ids = {get_object_id(item) for other in inputs for item in other.mutable_objects}
                numbers = _iter_integer_attributes(outputs, package, input_ids.difference(mutated_ids))
                if any(number in issued_ids for number in numbers):
                    return qualified_name
        return None


def list_counter_names(code: CodeType) -> tuple[str, ...]:
    """Return the names of the globals and attributes that `code` may increment or may pass to `next`."""
    if "next" in code.co_names:
        return code.co_names
    if not has_addition(code):
        return ()
    return tuple(
        code.co_names[argument]
        for operation, argument in iter_instructions(code)
        if operation in ("STORE_ATTR", "STORE_GLOBAL")
    )


def has_addition(code: CodeType) -> bool:
    return not ADDITIONS.isdisjoint(iter_instructions(code))


def _read_counter(member: object) -> int | None:
    if type(member) is int:
        return member
    if type(member) is itertools.count:  # Only the `repr`, such as "count(5)", shows the next value.
        text = repr(member).removeprefix("count(").removesuffix(")")
        return int(text) if text.isdigit() else None
    return None


def _iter_integer_attributes(
    snapshots: Iterable[Snapshot], package: str, skipped_ids: set[int]
) -> Iterator[int]:
    """Yield the int attributes of the objects in `snapshots` whose classes derive from one of `package`."""
    for snapshot in snapshots:
        object_types = set(map(type, snapshot.mutable_objects))
        library_types = {cls for cls in object_types if package in dict(get_mro_names(cls))}
        for member in snapshot.mutable_objects:
            if type(member) in library_types and get_object_id(member) not in skipped_ids:
                yield from (item for item in get_raw_attributes(member).values() if type(item) is int)
