"""Proves without pickling that a value of moderate size has not changed.

The value is unchanged if each of its mutable objects still refers to the same objects as before, and if the
native data of each, such as the bytes of an array, is equal. Comparing those is many times faster than
fingerprinting the value again.

The value may hold built-in data, functions, the notebook's classes, importable library definitions,
instances whose whole state is their `__dict__`, and instances of the types in `STATE_READERS`.
"""

import copyreg
import gc
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone
from enum import Enum, EnumType
from functools import lru_cache
from itertools import chain
from operator import attrgetter, call, is_
from re import Pattern
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    EllipsisType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from nbdag.core.module_classification import (
    IMMUTABLE_TYPE_FLAG,
    get_mro_names,
    is_importable,
    is_library_module_name,
    is_library_namespace,
)
from nbdag.core.object_identity import get_object_id
from nbdag.serialization.annotations import get_cached_annotations
from nbdag.serialization.code_hash import NAMED_TUPLE_FIELD_TYPE, compute_code_fingerprint
from nbdag.serialization.connections import CONNECTIONS, DATA_SOURCES
from nbdag.serialization.extension_points import (
    CONTENT_FINGERPRINTS,
    FINGERPRINT_CHECKS,
    MAX_COMPARED_ITEMS,
    REDUCERS,
    STATE_READERS,
    ObjectContent,
    StateReader,
    read_immutable_state,
)
from nbdag.serialization.object_graph import get_raw_attributes
from nbdag.serialization.round_trip_trust import EXACTLY_PICKLING_CLASSES, may_lose_state
from nbdag.serialization.snapshot import SCALAR_TYPES

# `capture_value` rejects a value with more than `BASE_OBJECT_COUNT + ALLOWANCE_PER_INSTANCE * n` objects,
# where n counts its instances and functions, or with more than `MAX_OBJECT_COUNT`. The limit grows only with
# n, because built-in containers are fingerprinted about as fast as they are compared.
BASE_OBJECT_COUNT = 500
ALLOWANCE_PER_INSTANCE = 4
MAX_OBJECT_COUNT = 20_000
MAX_REFERENCE_COUNT = 200_000
IMMUTABLE_TYPES = SCALAR_TYPES | {
    str,
    bytes,
    range,
    date,
    timedelta,
    timezone,
    CodeType,
    GetSetDescriptorType,
    MemberDescriptorType,
    WrapperDescriptorType,
    MethodDescriptorType,
    EllipsisType,
    Pattern,
}
# `gc.get_referents` returns the whole state of an instance of these types. The last is the type of a
# named tuple's field.
WRAPPER_TYPES = frozenset(
    {CellType, MappingProxyType, property, staticmethod, classmethod, NAMED_TUPLE_FIELD_TYPE}
)
# A class with one of these attributes may pickle state that is not in the `__dict__` of its instance.
PICKLING_HOOK_NAMES = frozenset(
    {
        "__reduce__",
        "__reduce_ex__",
        "__getstate__",
        "__getnewargs__",
        "__getnewargs_ex__",
        "__getattr__",
        "__getattribute__",
        "__class__",
        "__nbdag_function__",
    }
)
FINGERPRINT_TABLES: tuple[Any, ...] = (CONTENT_FINGERPRINTS, FINGERPRINT_CHECKS, CONNECTIONS, DATA_SOURCES)

# `gc.get_referents` omits unset attributes, so its result does not show which attribute holds an object.
# These attributes of a function are therefore also read by name.
_get_function_attributes = attrgetter("__defaults__", "__kwdefaults__", "__doc__", "__type_params__")
_get_class_attributes = attrgetter("__bases__", "__qualname__")


class ReferenceState:
    """The mutable objects of a value, and everything that they referred to at one moment."""

    def __init__(self, user_namespace: Mapping[str, Any]) -> None:
        self._user_namespace = user_namespace
        self._functions: list[FunctionType] = []
        self._classes: list[type] = []
        self._instances: list[Any] = []
        self._wrappers: list[Any] = []
        self._mappings: list[Any] = []
        self._lists: list[list[Any]] = []
        # Each of `_read_objects` has its `StateReader` and its recorded content at the same index.
        self._read_objects: list[Any] = []
        self._readers: list[StateReader] = []
        self._contents: list[ObjectContent] = []
        self._types: list[type] = []  # These are the types of `_instances` and of `_read_objects`.
        self._lengths: list[int] = []
        self._references: list[Any] = []

    def is_current(self) -> bool:
        """Return whether the value is exactly as it was when `capture_value` was called."""
        # The types are compared first. If the `__class__` of an instance was assigned, reading its state
        # could run code of the new class.
        if not all(map(is_, map(type, chain(self._instances, self._read_objects)), self._types, strict=True)):
            return False
        try:
            lengths, references = self._read_references()
            contents = map(call, self._readers, self._read_objects, strict=True)
            return (
                lengths == self._lengths
                and all(map(is_, references, self._references, strict=True))
                and all(map(_is_same_content, contents, self._contents, strict=True))
            )
        except Exception:  # Another thread resized a dict, or a reader failed on a corrupted object.
            return False

    def count_references(self) -> Counter[int]:
        """Return how many references this state holds to each object, by object id."""
        held_objects = chain(
            *(self._functions, self._classes, self._instances, self._wrappers, self._mappings, self._lists),
            *(self._read_objects, self._references),
            *(references for references, _ in self._contents),
        )
        return Counter(map(get_object_id, held_objects))

    def capture_value(self, value: object) -> bool:
        """Record the state of `value`. Return False if `value` is too large or holds an unknown object."""
        visited_ids: set[int] = set()
        pending = [value]
        try:
            for member in pending:  # The loop appends to `pending` while iterating.
                if type(member) in IMMUTABLE_TYPES or (member_id := get_object_id(member)) in visited_ids:
                    continue
                visited_ids.add(member_id)
                if (children := self._add_object(member)) is None:
                    return False
                pending += children
                if len(pending) > BASE_OBJECT_COUNT and self._exceeds_limits(len(visited_ids), len(pending)):
                    return False
            self._lengths, self._references = self._read_references()
        except Exception:  # Another thread resized a dict, or a reader failed on a corrupted object.
            return False
        self._types = list(map(type, chain(self._instances, self._read_objects)))
        return True

    def _exceeds_limits(self, object_count: int, reference_count: int) -> bool:
        instance_count = len(self._instances) + len(self._read_objects) + len(self._functions)
        limit = min(BASE_OBJECT_COUNT + ALLOWANCE_PER_INSTANCE * instance_count, MAX_OBJECT_COUNT)
        return object_count > limit or reference_count > MAX_REFERENCE_COUNT * limit // MAX_OBJECT_COUNT

    def _add_object(self, member: Any) -> Sequence[Any] | None:
        """Record `member` and return the objects that it refers to. Return None if it is unsupported."""
        member_type: Any = type(member)
        if member_type in (dict, list, tuple, frozenset):
            if len(member) > MAX_COMPARED_ITEMS:
                return None
            if member_type is dict:
                self._mappings.append(member)
                return [*member, *member.values()]
            if member_type is list:
                self._lists.append(member)
            return tuple(member)
        if read_state := STATE_READERS.find(member_type):
            return self._add_read_object(member, read_state)
        if member_type is FunctionType:
            return self._add_function(member)
        if member_type is BuiltinFunctionType:
            return () if isinstance(member.__self__, ModuleType) else (member.__self__,)
        if member_type in WRAPPER_TYPES:
            self._wrappers.append(member)
            return gc.get_referents(member)
        if issubclass(member_type, type):
            return self._add_class(member)
        if self._has_plain_instances(member_type):
            self._instances.append(member)
            _cache_slot_names(member)
            return member_type, vars(member)
        return None

    def _add_read_object(self, member: Any, read_state: StateReader) -> Sequence[Any] | None:
        if not (content := read_state(member)):
            return None
        if read_state is not read_immutable_state:
            self._read_objects.append(member)
            self._readers.append(read_state)
            self._contents.append(content)
        return content[0]

    def _add_function(self, function: Any) -> Sequence[Any] | None:
        # The globals of a function are part of its fingerprint only if they belong neither to the notebook
        # nor to a library.
        namespace, builtins = function.__globals__, function.__builtins__
        used_globals: Sequence[Any] = ()
        if namespace is not self._user_namespace:
            if not is_library_namespace(namespace):
                used_globals = self._add_read_object(function, _read_used_globals) or ()
            elif _is_library_definition(function):
                return ()
        self._functions.append(function)
        # Fingerprinting `function` creates these two dicts, which would then look like a change.
        vars(function)
        get_cached_annotations(function)
        referents = (
            item for item in gc.get_referents(function) if item is not namespace and item is not builtins
        )
        return *referents, *used_globals

    def _add_class(self, cls: type) -> Sequence[Any] | None:
        if cls.__flags__ & IMMUTABLE_TYPE_FLAG or _is_library_definition(cls):
            return ()
        if type(cls) not in (type, EnumType) or not self._is_notebook_class(cls):
            return None
        self._classes.append(cls)
        self._mappings.append(attributes := vars(cls))
        return *cls.__bases__, *attributes.values()

    def _is_notebook_class(self, cls: type) -> bool:
        return getattr(sys.modules.get(cls.__module__), "__dict__", None) is self._user_namespace

    def _has_plain_instances(self, cls: type) -> bool:
        # A notebook class may be changed at any time, so its result is not cached.
        return _has_only_dict_state(cls) if self._is_notebook_class(cls) else _is_plain_library_class(cls)

    def _read_references(self) -> tuple[list[int], list[Any]]:
        references = [
            *map(vars, self._instances),
            *chain.from_iterable(map(_get_class_attributes, self._classes)),
            *chain.from_iterable(map(_get_function_attributes, self._functions)),
            *gc.get_referents(*self._functions),
            *chain.from_iterable(self._mappings),
            *chain.from_iterable([mapping.values() for mapping in self._mappings if mapping]),
            *chain.from_iterable(self._lists),
        ]
        # The referents of each wrapper are counted separately. In one flat list, an object that moved from
        # one closure cell to an adjacent empty cell would look unchanged.
        wrapper_states = list(map(gc.get_referents, self._wrappers))
        references += chain.from_iterable(wrapper_states)
        lengths = [len(references), *map(len, chain(self._mappings, self._lists, wrapper_states))]
        return lengths, references


def capture_reference_state(value: object, user_namespace: Mapping[str, Any]) -> ReferenceState | None:
    """Return the current state of `value`, or None if `value` is not supported."""
    state = ReferenceState(user_namespace)
    return state if state.capture_value(value) else None


def _cache_slot_names(instance: object) -> None:
    """Add `__slotnames__` to the class of `instance`, which would look like a change if pickling did."""
    if "__slotnames__" not in vars(type(instance)):
        object.__getstate__(instance)


def _is_same_content(current: ObjectContent | None, recorded: ObjectContent) -> bool:
    return (
        current is not None
        and current[1] == recorded[1]
        and len(current[0]) == len(recorded[0])
        and all(map(is_, current[0], recorded[0], strict=True))
    )


def _is_library_definition(definition: Any) -> bool:
    """Return whether the class or function `definition` is fingerprinted by its name alone."""
    return is_library_module_name(definition.__module__) and is_importable(definition)


def _has_only_dict_state(cls: Any) -> bool:
    """Return whether the fingerprint of an instance of `cls` depends only on `cls` and on its `__dict__`."""
    # A class with slots or with a native base is larger than `object`.
    if cls.__basicsize__ != object.__basicsize__ or not cls.__dictoffset__ or hasattr(cls, "__del__"):
        return False
    exact_classes = EXACTLY_PICKLING_CLASSES.get_entries()
    has_exact_base = False
    for base, base_name in zip(cls.__mro__[:-1], get_mro_names(cls), strict=False):
        attributes = vars(base)
        if exact_classes.get(base_name):
            has_exact_base = True
        elif not PICKLING_HOOK_NAMES.isdisjoint(attributes):
            return False
        if "__dict__" in attributes and type(attributes["__dict__"]) is not GetSetDescriptorType:
            return False
    # A reducer may read state outside the `__dict__`. The exception is a class with a base in
    # `EXACTLY_PICKLING_CLASSES`, such as a scikit-learn estimator, whose reducer pickles only the `__dict__`.
    if REDUCERS.find(cls) and not has_exact_base:
        return False
    return not (cls in copyreg.dispatch_table or any(table.find(cls) for table in FINGERPRINT_TABLES))


@lru_cache(maxsize=1024)
def _is_plain_library_class(cls: type) -> bool:
    return is_library_module_name(cls.__module__) and _has_only_dict_state(cls)


def _read_library_module(module: ModuleType) -> ObjectContent | None:
    members = vars(module)
    return ((), str(members.get("__version__"))) if is_library_namespace(members) else None


def _read_used_globals(function: FunctionType) -> ObjectContent:
    namespace = function.__globals__
    names = [name for name in compute_code_fingerprint(function.__code__).global_names if name in namespace]
    return list(map(namespace.__getitem__, names)), names


def _read_attributes(instance: Any) -> ObjectContent:
    attributes = get_raw_attributes(instance)
    return [type(instance), *attributes.values()], list(attributes)


def _read_collection(collection: Any) -> ObjectContent | None:
    """Read a set, a deque, a named tuple, or a subclass of `dict` from `collections`."""
    if len(collection) > MAX_COMPARED_ITEMS:
        return None
    if isinstance(collection, tuple):
        _cache_slot_names(collection)
    references, names = _read_attributes(collection)
    if isinstance(collection, dict):
        return [*references, getattr(collection, "default_factory", None), *chain(*collection.items())], names
    items = tuple.__iter__(collection) if isinstance(collection, tuple) else collection
    return [*references, *items], (names, collection.maxlen if type(collection) is deque else None)


def _is_named_tuple_class(cls: Any) -> bool:
    return hasattr(cls, "_fields") and cls.__len__ is tuple.__len__ and not may_lose_state(cls)


for _collection_class in (set, deque, Counter, OrderedDict, defaultdict):
    STATE_READERS.register(_collection_class, _read_collection, inherited=False)
STATE_READERS.register(tuple, _read_collection, predicate=_is_named_tuple_class)
STATE_READERS.register(Enum, _read_attributes)
# private API: dataclasses:_DataclassParams
# private API: typing:{_BaseGenericAlias,_SpecialForm}
for _class_name in ("dataclasses.Field", "dataclasses._DataclassParams", "fractions.Fraction"):
    STATE_READERS.register(_class_name, _read_attributes, inherited=False)
STATE_READERS.register("typing._BaseGenericAlias", _read_attributes)
STATE_READERS.register("typing._SpecialForm", read_immutable_state)
STATE_READERS.register("typing.Union", lambda union: (union.__args__, None), inherited=False)
STATE_READERS.register(GenericAlias, lambda alias: ((alias.__origin__, *alias.__args__), None))
STATE_READERS.register(MethodType, lambda method: ((method.__func__, method.__self__), None))
STATE_READERS.register("decimal.Decimal", read_immutable_state, inherited=False)
STATE_READERS.register(ModuleType, _read_library_module, inherited=False)
STATE_READERS.register(datetime, lambda moment: ((moment.tzinfo,), None), inherited=False)
STATE_READERS.register(time, lambda moment: ((moment.tzinfo,), None), inherited=False)
STATE_READERS.register("zoneinfo.ZoneInfo", read_immutable_state, inherited=False)
