"""Reads the objects that a value refers to, without calling the value's own code or its reducer."""

import gc
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from nbdag.core.object_identity import get_object_id
from nbdag.serialization.builtin_containers import PRIMITIVE_TYPES, STRING_AND_PATH_TYPES
from nbdag.serialization.extension_points import NATIVE_REFERENT_GETTERS

ITEM_CONTAINER_TYPES: tuple[Any, ...] = (list, tuple, deque, set, frozenset)
DATA_TYPES = PRIMITIVE_TYPES | {dict, *ITEM_CONTAINER_TYPES}


class ObjectBudgetError(Exception):
    """A traversal has visited more objects than its caller allowed."""


def get_raw_attributes(value: Any) -> dict[str, Any]:
    """Return the instance dictionary and the assigned slots of `value`, bypassing `__getattr__`."""
    value_type: Any = type(value)
    attributes: dict[str, Any] = {}
    for name, descriptor in _list_state_descriptors(value_type):
        with suppress(AttributeError):  # The descriptor of an unassigned slot raises this error.
            content = descriptor.__get__(value)
            attributes.update(content if name == "__dict__" else {name: content})
    return attributes


def get_instance_dict(value: Any) -> object:
    """Return the `__dict__` of `value` without running the code of its class, or None if there is none."""
    value_type: Any = type(value)
    descriptors = _list_state_descriptors(value_type)
    return next((descriptor.__get__(value) for name, descriptor in descriptors if name == "__dict__"), None)


def get_raw_items(value: Any) -> list[Any]:
    """Return the items of a built-in container or its subclass. For a dict, return keys and values."""
    value_type = type(value)
    if issubclass(value_type, dict):
        return [*dict.keys(value), *dict.values(value)]
    for base in ITEM_CONTAINER_TYPES:
        if issubclass(value_type, base):
            return list(base.__iter__(value))
    return []


def is_builtin_data(value: Any) -> bool:
    """Return whether `value` consists of scalars and built-in containers."""
    if type(value) in PRIMITIVE_TYPES:
        return True
    if type(value) not in DATA_TYPES:
        return False
    reached = find_reachable_objects([value], sys.maxsize, lambda item: type(item) in DATA_TYPES)
    return DATA_TYPES.issuperset(map(type, (value, *reached.values())))


def iter_strings(value: Any) -> Iterator[str]:
    """Yield every string and path inside `value`, except those in functions and classes."""
    members = find_reachable_objects(
        [value], sys.maxsize, lambda member: type(member) not in (FunctionType, *STRING_AND_PATH_TYPES)
    )
    for member in members.values():
        children = [*get_raw_items(member), *get_raw_attributes(member).values()]
        yield from (str(child) for child in children if type(child) in STRING_AND_PATH_TYPES)


def find_reachable_objects(
    roots: Iterable[Any], max_count: int, should_enter: Callable[[Any], bool]
) -> dict[int, Any]:
    """Return `roots` and every object that is reachable from them, by id.

    The search follows the references of an object only if `should_enter` returns True for that object. It
    never includes modules, classes or the globals of functions. Raise `ObjectBudgetError` if there are more
    than `max_count` objects.
    """
    reached: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        value_type: Any = type(value)
        if value_type in PRIMITIVE_TYPES or issubclass(value_type, type | ModuleType):
            continue
        if (object_id := get_object_id(value)) in reached:
            continue
        reached[object_id] = value
        if len(reached) > max_count:
            raise ObjectBudgetError
        if should_enter(value):
            pending += _list_referents(value)
    return reached


def _list_referents(value: Any) -> list[Any]:
    value_type: Any = type(value)
    if value_type is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    if value_type is FrameType:
        return [] if value.f_locals is value.f_globals else list(value.f_locals.values())
    referents = gc.get_referents(value)
    if issubclass(value_type, weakref.ref):
        referents.append(weakref.ref.__call__(value))
    for get_referents in NATIVE_REFERENT_GETTERS.find_all(value_type):
        referents += get_referents(value)
    return referents


@lru_cache(maxsize=1024)
def _list_state_descriptors(cls: type) -> list[tuple[str, Any]]:
    return [
        (name, member)
        for base in cls.__mro__
        for name, member in vars(base).items()
        if (name == "__dict__" and type(member) in (GetSetDescriptorType, MemberDescriptorType))
        or (type(member) is MemberDescriptorType and "__slots__" in vars(base))
    ]
