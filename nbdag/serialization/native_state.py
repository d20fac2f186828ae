"""Reads the state of a native object, which is in neither its `__dict__` nor its slots.

A library's own pickle may omit such state. The state that public fields show is fingerprinted, and is
compared after a round trip. The fields that can be assigned are also stored. The state behind getter methods
is never read, because calling an unknown method could change the object. An object that has such state
therefore has no fingerprint and is not stored.
"""

import copyreg
import gc
import re
import sys
import warnings
from collections.abc import Collection, Iterator
from functools import lru_cache
from io import BufferedReader
from types import ClassMethodDescriptorType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from nbdag.core.module_classification import get_class_package, is_library_module_name
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.serialization import HiddenNativeState, OpenFile
from nbdag.core.registry import has_integration
from nbdag.serialization.builtin_containers import PRIMITIVE_TYPES
from nbdag.serialization.extension_points import REDUCERS, STATE_OVERWRITERS
from nbdag.serialization.object_graph import (
    DATA_TYPES,
    find_reachable_objects,
    get_instance_dict,
    get_raw_attributes,
)
from nbdag.serialization.object_state import has_opaque_state
from nbdag.serialization.reconstructors import set_state_and_fields
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.round_trip_trust import VERIFIED_FALLBACK_TYPES

MIN_ADDRESS = 1 << 32  # An int of this size may be a pointer, which is never assigned to a loaded copy.
IGNORE_FILTER = "ignore", None, Warning, None, 0
SETTER_PATTERN = re.compile(r"[sS]et[_A-Z]")
GETTER_INITIALS = {"s": "g", "S": "G"}


def read_native_fields(value: Any) -> dict[str, Any]:
    """Return the public native fields of `value` that hold a scalar or a tuple of scalars, by name."""
    value_type: Any = type(value)
    fields = {}
    for name, descriptor in _list_field_descriptors(value_type):
        try:
            content = _read_field_silently(descriptor, value)
        except Exception:  # A native getter may raise any exception for a field that is not set.
            continue
        if PRIMITIVE_TYPES.issuperset(map(type, content if type(content) is tuple else (content,))):
            fields[name] = content
        elif type(content).__name__ == "SwigPyObject":
            content.disown()  # SWIG prints a warning when it frees a pointer that has no destructor.
    return fields


def reduce_with_native_fields(value: Any) -> tuple[Reduction | None, dict[str, Any]]:
    """Return the reduction of `value`, extended by its assignable native fields, and all its native fields.

    The reduction is None if `value` is pickled by name, or if its type is not an unknown native type.
    """
    value_type: Any = type(value)
    if not is_unknown_native_type(value_type):
        return None, {}
    # An object that cannot be pickled raises its error here, before any getter runs. Such an object is often
    # a closed handle, whose native getters may print errors.
    reduce_value = copyreg.dispatch_table.get(value_type)
    reduction = reduce_value(value) if reduce_value else value.__reduce_ex__(5)
    fields = read_native_fields(value)
    assignments = tuple(
        (name, content)
        for name, content in fields.items()
        if isinstance(getattr(value_type, name), property)
        and not (type(content) is int and abs(content) >= MIN_ADDRESS)
    )
    match reduction:
        case str():
            return None, fields
        case constructor, arguments, state, *remainder if (
            assignments and state is not None and not any(remainder) and hasattr(value_type, "__setstate__")
        ):
            return (constructor, arguments, (state, assignments), None, None, set_state_and_fields), fields
    return reduction, fields


@lru_cache(maxsize=1024)
def is_unknown_native_type(cls: Any) -> bool:
    """Return whether `cls` has native storage or native fields, and no integration covers its pickle."""
    return any(
        _has_native_storage(base) or any(map(_is_field_descriptor, vars(base).values()))
        for base in _iter_third_party_bases(cls)
        if not has_integration(get_class_package(base)) or VERIFIED_FALLBACK_TYPES.find(cls)
    )


def find_unpicklable_reason(value: Any) -> Reason | None:
    """Return why the pickle of `value` cannot be trusted, even if a loaded copy seems equal to `value`."""
    value_type: Any = type(value)
    if _has_accessor_state(value_type):
        return HiddenNativeState(value_type.__name__)
    if not is_library_module_name(value_type.__module__) or has_integration(get_class_package(value_type)):
        return None
    # An object that reads its file lazily may load the file when it is pickled, which changes the object.
    is_lazy = any(
        type(item) is BufferedReader and not item.closed for item in get_raw_attributes(value).values()
    )
    return OpenFile() if is_lazy else None


@lru_cache(maxsize=1024)
def _has_accessor_state(cls: type) -> bool:
    """Return whether `cls` has a pair of native methods such as `GetProp` and `SetProp`.

    A class is not searched if an integration describes how to pickle, overwrite or verify its instances.
    """
    if REDUCERS.find(cls) or STATE_OVERWRITERS.find(cls) or VERIFIED_FALLBACK_TYPES.find(cls):
        return False
    return any(
        _is_native_method(member) and _is_native_method(vars(base).get(GETTER_INITIALS[name[0]] + name[1:]))
        for base in _iter_third_party_bases(cls)
        if _has_native_storage(base)
        for name, member in vars(base).items()
        if SETTER_PATTERN.match(name)
    )


def find_mirrored_object_ids(values: Collection[Any]) -> set[int]:
    """Return the ids of the containers that the native objects among `values` hold outside of `__dict__`.

    Native tables may be derived from such a container, as a spaCy `Matcher` compiles its dict of patterns.
    Changing only the container would give the expected fingerprint but leave those tables stale.
    """
    native_types = set(filter(_has_native_storage, set(map(type, values))))
    roots = [
        referent
        for value in values
        if type(value) in native_types and not has_opaque_state(value)
        for referent in gc.get_referents(value)
        if type(referent) in DATA_TYPES and referent is not get_instance_dict(value)
    ]
    reached = find_reachable_objects(roots, sys.maxsize, lambda item: type(item) in DATA_TYPES)
    return {object_id for object_id, item in reached.items() if type(item) in DATA_TYPES}


def read_serialized_state(value: Any) -> bytes | None:
    """Return the bytes that the native `value` serializes itself to, or None if its pickle has no bytes."""
    try:
        pending = [value.__reduce_ex__(5)]
    except Exception:  # An input that has no fingerprint may raise any exception when it is pickled.
        return None
    byte_strings = []
    for part in pending:  # The loop appends to `pending`.
        if type(part) is bytes:
            byte_strings.append(part)
        elif type(part) is tuple:
            pending += part
        elif type(part) is dict:
            pending += (item for item in part.values() if type(item) is bytes)
    return b"".join(byte_strings) if byte_strings else None


def _read_field_silently(descriptor: Any, value: Any) -> Any:
    """Return a field of `value`, and hide the warning that reading a deprecated field raises.

    `warnings.catch_warnings` would make Python show the notebook's earlier warnings a second time.
    """
    filters: Any = warnings.filters
    filters.insert(0, IGNORE_FILTER)
    try:
        return descriptor.__get__(value)
    finally:
        filters.remove(IGNORE_FILTER)


@lru_cache(maxsize=1024)
def _list_field_descriptors(cls: type) -> list[tuple[str, Any]]:
    return [
        (name, member)
        for base in _iter_third_party_bases(cls)
        for name, member in vars(base).items()
        if not name.startswith("_") and _is_field_descriptor(member)
    ]


def _is_field_descriptor(member: object) -> bool:
    # SWIG, pybind11 and Boost.Python expose a field as a `property` of two native functions.
    if isinstance(member, property):
        return _is_native_method(member.fget) and _is_native_method(member.fset)
    if isinstance(member, GetSetDescriptorType | MemberDescriptorType):
        return not member.__name__.startswith("_")
    return False


def _is_native_method(member: object) -> bool:
    return callable(member) and not isinstance(
        member, FunctionType | ClassMethodDescriptorType | staticmethod
    )


def _has_native_storage(cls: type) -> bool:
    """Return whether `cls` or a third-party base adds memory, other than slots, to each instance."""
    return any(
        base.__base__ is not None and base.__basicsize__ > base.__base__.__basicsize__
        for base in _iter_third_party_bases(cls)
    )


def _iter_third_party_bases(cls: type) -> Iterator[type]:
    """Yield the classes in the MRO of `cls`, except those that are standard or that declare slots."""
    for base in cls.__mro__:
        if get_class_package(base) not in sys.stdlib_module_names and "__slots__" not in vars(base):
            yield base
