"""Reads the shallow state of a mutable object, and replaces that state in place."""

from annotationlib import ForwardRef
from collections import deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import is_
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, TypeAliasType

from nbdag.serialization.annotations import get_cached_annotations, set_cached_annotations
from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.extension_points import NATIVE_ATTRIBUTE_GETTERS, STATE_OVERWRITERS
from nbdag.serialization.lru_caches import (
    LRU_CACHE_WRAPPER_TYPE,
    get_lru_cache_entries,
    set_lru_cache_entries,
)
from nbdag.serialization.typing_objects import get_cached_alias_value, set_alias_value
from nbdag.serialization.xml_elements import ELEMENT_FIELDS, is_element_type

# An `ObjectState` holds the items and the attributes of an object. The items of a dict are its keys followed
# by its values.
ObjectState = tuple[list[Any] | None, dict[str, Any] | None]
# These class attributes are not state: pickling adds `__slotnames__` to a class, and may drop the other two.
DERIVED_CLASS_ATTRIBUTES = "__slotnames__", "__firstlineno__", "__static_attributes__"


def has_opaque_state(value: Any) -> bool:
    """Return whether Python cannot inspect the state of `value`, so that `value` must be copied whole."""
    value_type: Any = type(value)
    return (
        value_type is not list and value_type is not dict and STATE_OVERWRITERS.find(value_type) is not None
    )


def copy_pickle_state(target: Any, source: Any) -> None:
    """Overwrite `target` with `source` through `__setstate__`, as a function in `STATE_OVERWRITERS`."""
    target.__setstate__(source.__reduce_ex__(5)[2])


def get_object_state(value: Any) -> ObjectState:
    value_type = type(value)
    if value_type is list:
        return value.copy(), None
    if value_type is dict:
        return [*value, *value.values()], None
    if value_type is CellType:
        return ([] if value == CellType() else [value.cell_contents]), None
    if value_type is ForwardRef:  # A `ForwardRef` is immutable except for its caches.
        return None, None
    if value_type is TypeAliasType:
        return list(get_cached_alias_value(value)), None
    return _get_items(value), _get_attributes(value)


def set_object_states(states: Iterable[tuple[Any, Any]]) -> None:
    """Apply each pair of an object and a state in `states`.

    If `has_opaque_state` is true for the object, its state is a second object whose content is copied.
    """
    thread_digest_cache.clear()
    for target, state in states:
        target_type: Any = type(target)
        if overwrite := STATE_OVERWRITERS.find(target_type):
            overwrite(target, state)
            continue
        items, attributes = state
        if items is not None:
            _set_items(target, items)
        if attributes is not None:
            _set_attributes(target, attributes)


def flatten_object_state(state: ObjectState) -> list[Any]:
    items, attributes = state
    return [*(items or ()), *(attributes or ()), *(attributes or {}).values()]


def has_different_items(current: Any, previous: Any) -> bool:
    """Compare two lists, or two dicts, by the identity of their items."""
    if len(current) != len(previous) or not all(map(is_, current, previous, strict=True)):
        return True
    return type(current) is dict and not all(map(is_, current.values(), previous.values(), strict=True))


def _get_element_fields(_element: object) -> Sequence[str]:
    return ELEMENT_FIELDS


def _is_element(value: object) -> bool:
    value_type: Any = type(value)
    return NATIVE_ATTRIBUTE_GETTERS.find(value_type) is _get_element_fields


def _overwrite_standard_array(target: Any, source: Any) -> None:
    target[:] = source


def _get_items(value: Any) -> list[Any] | None:
    # A dict subclass may iterate over its keys and its values in different orders, so `items` is used.
    if isinstance(value, dict):
        entries = list(value.items())
        return [*(key for key, _ in entries), *(item for _, item in entries)]
    if isinstance(value, list | set | deque | bytearray) or _is_element(value):
        return list(value)
    if type(value) is LRU_CACHE_WRAPPER_TYPE:
        return get_lru_cache_entries(value)
    if type(value) is FunctionType:
        return [get_cached_annotations(value)]
    return None


def _get_attributes(value: Any) -> dict[str, Any]:
    attributes = dict(getattr(value, "__dict__", None) or ())
    if isinstance(value, type):
        attributes = {
            name: attribute
            for name, attribute in attributes.items()
            if name not in DERIVED_CLASS_ATTRIBUTES
            and not isinstance(attribute, MemberDescriptorType | GetSetDescriptorType)
        }
    return attributes | {
        name: getattr(value, name) for name in _get_slot_names(value) if hasattr(value, name)
    }


def _get_slot_names(value: Any) -> Sequence[str]:
    value_type: Any = type(value)
    if get_native_attributes := NATIVE_ATTRIBUTE_GETTERS.find(value_type):
        return get_native_attributes(value)
    return _list_declared_slots(value_type)


@lru_cache(maxsize=1024)
def _list_declared_slots(cls: type) -> Sequence[str]:
    return [
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]


def _set_items(target: Any, items: list[Any]) -> None:
    if isinstance(target, CellType) and items:
        target.cell_contents = items[0]
    elif isinstance(target, dict):
        target.clear()
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            target[key] = value
    elif isinstance(target, set):
        target.clear()
        target.update(items)
    elif isinstance(target, bytearray):
        target[:] = items  # `bytearray.clear` raises an error while an array views the memory.
    elif _is_element(target):
        target[:] = items
    elif isinstance(target, list | deque):
        target.clear()
        target.extend(items)
    elif type(target) is LRU_CACHE_WRAPPER_TYPE:
        set_lru_cache_entries(target, items)
    elif type(target) is TypeAliasType:
        set_alias_value(target, items)
    elif type(target) is FunctionType and items:
        set_cached_annotations(target, items[0])


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    current_attributes = _get_attributes(target)
    if isinstance(target, type):
        for name in current_attributes.keys() - attributes.keys():
            delattr(target, name)
        for name, value in attributes.items():
            if name not in current_attributes or current_attributes[name] is not value:
                setattr(target, name, value)
        return
    slot_names = _get_slot_names(target)
    for name in slot_names:
        if name in attributes:
            object.__setattr__(target, name, attributes[name])
        elif name in current_attributes:
            object.__delattr__(target, name)
    if hasattr(target, "__dict__"):
        vars(target).clear()
        vars(target).update((name, value) for name, value in attributes.items() if name not in slot_names)


NATIVE_ATTRIBUTE_GETTERS.register("xml.Element", _get_element_fields, predicate=is_element_type)
STATE_OVERWRITERS.register("array.array", _overwrite_standard_array, inherited=False)
STATE_OVERWRITERS.register("random.*", copy_pickle_state, predicate=lambda cls: hasattr(cls, "__setstate__"))
