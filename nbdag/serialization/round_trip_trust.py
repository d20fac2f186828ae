"""Decides which types are known to be loaded exactly as they were stored. All others are verified."""

import copyreg
import sys
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import Any

from nbdag.core.module_classification import get_class_package, get_mro_names
from nbdag.core.registry import ExtensionPoint, TypeExtensionPoint, has_integration
from nbdag.serialization.extension_points import ARRAY_REDUCERS, ROUND_TRIP_SAFE_PACKAGES, VALUE_KINDS
from nbdag.serialization.reduction import is_mutable_type

# A top-level package and a class name map to True if the pickling methods of that class lose no state. The
# methods that a subclass adds are still verified.
EXACTLY_PICKLING_CLASSES = ExtensionPoint[tuple[str, str], bool]()
# The argument of each function is a file handle, such as an Excel writer. The function returns how many
# instances inside the closed handle, such as worksheet cells, would need round-trip verification, or 0 if the
# handle is open. A handle with too many instances is neither fingerprinted nor stored.
CLOSED_HANDLE_COUNTERS = TypeExtensionPoint[Callable[[Any], int]]()
# Verification skips the instances of a type in `REDUCERS`, even when the reducer returns None and the
# library's own pickle is used instead. For the types in this table, such as `requests.Response`, that
# fallback pickle is verified. A native type in this table is verified as if its library had no integration,
# except that its getter and setter methods are known to hide no state.
VERIFIED_FALLBACK_TYPES = TypeExtensionPoint[bool]()
# These types may use the memory of an integer array, and would load as copies. Each function returns the
# bytes that its argument may have borrowed, or None if the argument owns its memory.
BORROWED_BYTES_READERS = TypeExtensionPoint[Callable[[Any], bytes | None]]()
# The limit on the size of a verified output is a count of objects. A list, dict or set counts as one object,
# and an instance of a class as this many, because verifying it takes about that much longer.
OBJECTS_PER_INSTANCE = 3

# The packages whose own classes pickle all of their state. A subclass from elsewhere is still verified.
EXACT_STDLIB_PACKAGES = frozenset(
    {
        "annotationlib",
        "array",
        "builtins",
        "collections",
        "datetime",
        "decimal",
        "fractions",
        "functools",
        "itertools",
        "operator",
        "pathlib",
        "random",
        "re",
        "types",
        "typing",
        "uuid",
        "zoneinfo",
    }
)
# The pickling methods that a class inherits from these bases lose no state. Neither do the methods that
# `namedtuple` and `dataclass` generate.
EXACT_BASES = frozenset({object, list, dict, tuple, int, float, complex, str, bytes})
PICKLING_METHODS = (
    "__reduce__",
    "__reduce_ex__",
    "__getstate__",
    "__setstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
)
# `pickle` also calls these methods, to create an instance and to transfer the items of a list or a dict.
CONSTRUCTION_METHODS = ("__new__", "__iter__", "__setitem__", "append", "extend", "items")


def is_round_trip_safe_package(package: str) -> bool:
    return package in EXACT_STDLIB_PACKAGES or ROUND_TRIP_SAFE_PACKAGES.get_entries().get(package, False)


@lru_cache(maxsize=1024)
def is_round_trip_safe_type(cls: Any) -> bool:
    """Return whether nbdag or an integration guarantees the round trip of the instances of `cls`."""
    if issubclass(cls, BaseException):  # The pickle of an exception omits the traceback and the cause.
        return False
    if is_round_trip_safe_package(str(cls.__module__).lstrip("_").partition(".")[0]):
        return True
    return bool(ARRAY_REDUCERS.find(cls) or VALUE_KINDS.find(cls))


@lru_cache(maxsize=1024)
def may_be_mutated(cls: Any) -> bool:
    """Return whether the identity of an instance of the library's class `cls` must survive a round trip.

    A `__hash__` method does not prove that an instance is immutable, because the method may return an id. An
    instance that has a `__dict__` therefore counts as mutable, unless its library is known.
    """
    if is_mutable_type(cls):
        return True
    package = get_class_package(cls)
    if package in sys.stdlib_module_names or is_round_trip_safe_type(cls) or has_integration(package):
        return False
    return bool(cls.__dictoffset__) and not issubclass(
        cls, Enum | tuple | frozenset | str | bytes | int | float
    )


@lru_cache(maxsize=1024)
def may_lose_state(cls: Any) -> bool:
    """Return whether the instances of `cls` are pickled by code that is not known to be lossless."""
    # An enum member is loaded by a lookup in its class, so the member has no state to lose.
    if is_round_trip_safe_type(cls) or issubclass(cls, Enum):
        return False
    if cls in copyreg.dispatch_table:
        return True
    method_names = PICKLING_METHODS + (CONSTRUCTION_METHODS if issubclass(cls, list | dict) else ("__new__",))
    exact_classes = EXACTLY_PICKLING_CLASSES.get_entries()
    return any(
        name in vars(base) and getattr(vars(base)[name], "__module__", None) != "dataclasses"
        for base, base_name in zip(cls.__mro__, get_mro_names(cls), strict=True)
        if base not in EXACT_BASES
        and not exact_classes.get(base_name)
        and not (issubclass(base, tuple) and "_fields" in vars(base))
        for name in method_names
    )
