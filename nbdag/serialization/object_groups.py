"""Records the shallow state of many objects of one class, without running Python code for each object.

A state is a few flat tuples of references, so recording and comparing it is far cheaper than a fingerprint.
"""

import ast
import ctypes
import gc
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from operator import attrgetter, is_
from struct import calcsize
from types import MemberDescriptorType, SimpleNamespace, WrapperDescriptorType
from typing import Any, NamedTuple

from nbdag.core.module_classification import IMMUTABLE_TYPE_FLAG
from nbdag.serialization.extension_points import GROUP_RECORDERS
from nbdag.serialization.lru_caches import (
    LRU_CACHE_WRAPPER_TYPE,
    get_lru_cache_entries,
    is_recordable_cache,
    set_lru_cache_entries,
)
from nbdag.serialization.memory_regions import MemoryRegion
from nbdag.serialization.object_state import has_different_items
from nbdag.serialization.xml_elements import ELEMENT_FIELDS, is_element_type

POINTER_BYTES = calcsize("P")
MIN_MEMORY_COMPARISON_LENGTH = 64
# `OrderedDict` precedes `dict`, because `find_object_layout` uses the first base that matches.
CONTAINER_BASES: tuple[Any, ...] = (OrderedDict, dict, list, set, deque, tuple, frozenset)
NATIVE_BASES = frozenset({*CONTAINER_BASES, defaultdict, SimpleNamespace, ast.AST, object, int, float, str})
_UNASSIGNED = object()


class ObjectLayout(NamedTuple):
    """Where the instances of `cls` keep all of their state."""

    cls: type
    container_base: Any  # This is one of `CONTAINER_BASES`, `_ElementChildren`, or None.
    has_dict: bool
    slots: Sequence[Any]  # These are the member descriptors of the slots.
    # These are the `__dict__` keys of the instance that `find_object_layout` was given. The tuple is empty if
    # `cls` is a container or has slots, or if reading those attributes could run code of `cls`.
    usual_attributes: tuple[str, ...]

    @property
    def is_mutable(self) -> bool:
        return self.cls is not tuple and self.cls is not frozenset


def find_object_layout(instance: object) -> ObjectLayout | None:
    """Return the layout of the class of `instance`, or None if Python may be unable to read all its state."""
    cls = type(instance)
    slots: list[Any] = []
    for base in cls.__mro__:
        if base in NATIVE_BASES:
            slots += [vars(base)["default_factory"]] if base is defaultdict else []
            continue
        own_slots = [member for member in vars(base).values() if type(member) is MemberDescriptorType]
        added_bytes = base.__basicsize__ - (base.__base__ or object).__basicsize__
        if base.__flags__ & IMMUTABLE_TYPE_FLAG or added_bytes != POINTER_BYTES * len(own_slots):
            return None
        if (own_slots and "__slots__" not in vars(base)) or isinstance(vars(base).get("__dict__"), property):
            return None
        slots += own_slots
    # The class overrides `__getattribute__`, so `vars(instance)` would run the class's own code.
    if type(cls.__getattribute__) is not WrapperDescriptorType:
        return None
    container_base = next((base for base in CONTAINER_BASES if issubclass(cls, base)), None)
    has_dict = bool(cls.__dictoffset__)
    names = tuple(vars(instance)) if has_dict and not (container_base or slots) else ()
    if hasattr(cls, "__getattr__") or not all(_is_plain_attribute(cls, name) for name in names):
        names = ()
    return ObjectLayout(cls, container_base, has_dict, slots, names)


def _is_plain_attribute(cls: type, name: object) -> bool:
    if type(name) is not str or not name.isidentifier():
        return False
    return not any(hasattr(type(vars(base).get(name)), "__get__") for base in cls.__mro__)


class _Contents(NamedTuple):
    """The contents of several containers, concatenated. The items of a dict are its keys."""

    lengths: tuple[int, ...]
    items: tuple[Any, ...]
    values: tuple[Any, ...]

    def matches(self, other: _Contents) -> bool:
        return (
            self.lengths == other.lengths
            and _has_same_references(self.items, other.items)
            and _has_same_references(self.values, other.values)
        )

    def iter_changed_containers(
        self, base: Any, containers: Iterable[Any]
    ) -> Iterator[tuple[Any, tuple[Any, ...], tuple[Any, ...]]]:
        """Yield each of `containers` whose contents differ, with its recorded items and values."""
        all_items, all_values = iter(self.items), iter(self.values)
        for container, length in zip(containers, self.lengths, strict=False):
            items, values = tuple(islice(all_items, length)), tuple(islice(all_values, length))
            if not _has_same_references(items, tuple(base.__iter__(container))) or (
                values and not _has_same_references(values, tuple(base.values(container)))
            ):
                yield container, items, values

    def restore_containers(self, base: Any, containers: Iterable[Any]) -> None:
        for container, items, values in self.iter_changed_containers(base, containers):
            if not issubclass(base, dict):
                base.clear(container)
                (set.update if base is set else base.extend)(container, items)
                continue
            if not _has_same_references(items, tuple(base.__iter__(container))):
                base.clear(container)
            for key, value in zip(items, values, strict=True):
                base.__setitem__(container, key, value)


_NO_CONTENTS = _Contents((), (), ())


class ObjectGroup:
    """The state that `objects` had when the group was created. Each of `objects` has `layout`."""

    def __init__(self, layout: ObjectLayout, objects: Sequence[Any]) -> None:
        self.layout = layout
        self.objects = objects
        self._contents = self._attributes = _NO_CONTENTS
        self._dicts: Sequence[Any] = ()
        if base := layout.container_base:
            self._contents = _read_contents(base, objects, is_exact_type=layout.cls is base)
        if attributes := _read_inline_attributes(layout, objects):
            self._attributes = attributes
        elif layout.has_dict:
            self._dicts = tuple(map(vars, objects))
            self._attributes = _read_contents(dict, self._dicts, is_exact_type=True)
        self._slot_values = [_read_slot(slot, objects) for slot in layout.slots]

    @property
    def mutable_objects(self) -> list[Any]:
        return [*self.objects, *self._dicts]

    @property
    def size_bytes(self) -> int:
        fields = self.objects, self._dicts, *self._contents, *self._attributes, *self._slot_values
        return POINTER_BYTES * sum(map(len, fields))

    def list_references(self) -> list[tuple[Any, ...]]:
        """Return the recorded items, dict keys, dict values, attribute values and slot values, in tuples."""
        contents = self._contents
        return list(
            filter(None, (contents.items, contents.values, self._attributes.values, *self._slot_values))
        )

    def list_memory_regions(self) -> list[MemoryRegion]:
        return []

    def capture_current_state(self) -> ObjectGroup:
        """Return a group whose `revert_objects` cancels a later call of this group's `revert_objects`."""
        return ObjectGroup(self.layout, self.objects)

    def has_changed(self) -> bool:
        if self._has_changed_class():
            return True
        if self.layout.cls is list and len(self.objects) == 1:  # This comparison stops at the first change.
            return has_different_items(self.objects[0], self._contents.items)
        return not self.matches_group(self.capture_current_state())

    def matches_group(self, other: ObjectGroup) -> bool:
        """Return whether `other`, a group of the same objects, has recorded the same references."""
        return (
            self._contents.matches(other._contents)
            and self._attributes.matches(other._attributes)
            and all(map(_has_same_references, self._slot_values, other._slot_values, strict=True))
        )

    def can_revert_temporarily(self) -> bool:
        """Return whether each changed set would have its current iteration order after a temporary revert.

        A temporary revert restores the recorded items, and later clears the set and inserts its current items
        again, which may order them differently. The order of a set of strings is ignored, because that order
        differs in each process.
        """
        if self.layout.container_base is not set:
            return True
        for members, _, _ in self._contents.iter_changed_containers(set, self.objects):
            items = tuple(set.__iter__(members))
            rebuilt = set(items)
            has_same_table = sys.getsizeof(rebuilt) == sys.getsizeof(members)
            if set(map(type, items)) != {str} and not (
                has_same_table and _has_same_references(tuple(rebuilt), items)
            ):
                return False
        return True

    def revert_objects(self) -> None:
        """Restore the recorded states, unless the `__class__` of one of the objects was assigned."""
        if self._has_changed_class():
            return
        for slot, values in zip(self.layout.slots, self._slot_values, strict=True):
            for target, value, current in zip(
                self.objects, values, _read_slot(slot, self.objects), strict=True
            ):
                if value is _UNASSIGNED and current is not value:
                    slot.__delete__(target)
                elif current is not value:
                    slot.__set__(target, value)
        if self.layout.has_dict:
            self._attributes.restore_containers(dict, map(vars, self.objects))
        self._contents.restore_containers(self.layout.container_base, self.objects)

    def _has_changed_class(self) -> bool:
        cls = self.layout.cls
        return cls not in NATIVE_BASES and set(map(type, self.objects)) != {cls}


class _ElementChildren:
    """The methods of a container base, for the children of an `xml.etree.ElementTree.Element`.

    An element has no `__iter__`, and its own `clear` method also removes its text and its attributes.
    """

    __iter__ = iter
    __len__ = len

    @staticmethod
    def clear(element: Any) -> None:
        del element[:]

    @staticmethod
    def extend(element: Any, children: Iterable[Any]) -> None:
        element.extend(children)


def _record_elements(elements: Sequence[Any]) -> ObjectGroup:
    cls = type(elements[0])
    fields = [getattr(cls, name) for name in ELEMENT_FIELDS]
    return ObjectGroup(ObjectLayout(cls, _ElementChildren, False, fields, ()), elements)


GROUP_RECORDERS.register(
    "xml.Element",
    _record_elements,
    inherited=False,
    predicate=is_element_type,
)


class _CacheEntries:
    """The methods of a container base, for the entries of a `functools.lru_cache` wrapper."""

    @staticmethod
    def __iter__(wrapper: Any) -> Iterator[Any]:
        return iter(get_lru_cache_entries(wrapper))

    @staticmethod
    def __len__(wrapper: Any) -> int:
        return int(2 * wrapper.cache_info().currsize + 1)

    @staticmethod
    def clear(_wrapper: Any) -> None:
        """`extend` clears the cache."""

    extend = staticmethod(set_lru_cache_entries)


class _CacheGroup(ObjectGroup):
    def __init__(self, wrappers: Sequence[Any]) -> None:
        super().__init__(ObjectLayout(LRU_CACHE_WRAPPER_TYPE, _CacheEntries, True, (), ()), wrappers)
        self._statistics = [wrapper.cache_info() for wrapper in wrappers]

    def has_changed(self) -> bool:
        return [wrapper.cache_info() for wrapper in self.objects] != self._statistics or super().has_changed()


GROUP_RECORDERS.register(
    "functools._lru_cache_wrapper",
    lambda wrappers: _CacheGroup(wrappers) if all(map(is_recordable_cache, wrappers)) else None,
    inherited=False,
)


def _read_contents(base: Any, containers: Sequence[Any], is_exact_type: bool) -> _Contents:
    """Read `containers` through the methods of the built-in `base`, bypassing a subclass's overrides."""
    if is_exact_type and base is list and len(containers) == 1:  # `tuple` copies a list faster than `chain`.
        return _Contents((len(containers[0]),), tuple(containers[0]), ())
    lengths = tuple(map(len if is_exact_type else base.__len__, containers))
    containers = list(compress(containers, lengths)) if 0 in lengths else containers
    return _Contents(
        lengths,
        tuple(chain.from_iterable(containers if is_exact_type else map(base.__iter__, containers))),
        tuple(chain.from_iterable(map(base.values, containers))) if issubclass(base, dict) else (),
    )


def _read_inline_attributes(layout: ObjectLayout, objects: Sequence[Any]) -> _Contents | None:
    """Return the attributes of `objects`, if each has exactly `usual_attributes` and no `__dict__` yet.

    CPython creates the `__dict__` of an instance on first access, which takes time and doubles the instance's
    memory. This function avoids that access.
    """
    if not (names := layout.usual_attributes):
        return None
    stride = len(names) + 1
    # For each object, the referents are the values of its attributes and then its class.
    referents = gc.get_referents(*objects)
    if len(referents) != stride * len(objects):
        return None
    try:
        columns = [tuple(map(attrgetter(name), objects)) for name in names]
    except AttributeError:
        return None
    for index, column in enumerate(columns):
        if not _has_same_references(column, tuple(referents[index::stride])):
            return None
    del referents[stride - 1 :: stride]
    return _Contents((len(names),) * len(objects), names * len(objects), tuple(referents))


def _read_slot(slot: Any, objects: Sequence[Any]) -> tuple[Any, ...]:
    try:
        return tuple(map(slot.__get__, objects))
    except AttributeError, TypeError:
        return tuple(_read_optional_slot(slot, target) for target in objects)


def _read_optional_slot(slot: Any, target: Any) -> Any:
    try:
        return slot.__get__(target)
    except AttributeError, TypeError:  # The slot is unassigned, or `target.__class__` was assigned.
        return _UNASSIGNED


def _has_same_references(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Compare the items of two tuples by identity. Comparing their pointers as bytes is 20 times as fast."""
    if len(first) != len(second):
        return False
    if len(first) < MIN_MEMORY_COMPARISON_LENGTH:
        return all(map(is_, first, second, strict=True))
    return _read_pointers(first) == _read_pointers(second)


def _read_pointers(items: tuple[Any, ...]) -> bytes:
    return ctypes.string_at(id(items) + tuple.__basicsize__, len(items) * POINTER_BYTES)
