"""Recognizes the user's classes whose instances are pickled as nothing but their attributes or items."""

from functools import lru_cache
from itertools import islice
from typing import Any

from nbdag.core.module_classification import is_library_module_name
from nbdag.serialization.builtin_containers import BRANCH_TYPES, LEAF_TYPES
from nbdag.serialization.connections import CONNECTIONS, DATA_SOURCES
from nbdag.serialization.extension_points import CONTENT_FINGERPRINTS, REDUCERS
from nbdag.serialization.round_trip_trust import may_lose_state

PROBED_DEPTH = 3
PROBED_ITEMS = 4


@lru_cache(maxsize=1024)
def is_plain_user_type(cls: Any) -> bool:
    """Return whether `cls` is the user's, and has no library base but `tuple`, and no pickling code."""
    tables: tuple[Any, ...] = REDUCERS, CONTENT_FINGERPRINTS, CONNECTIONS, DATA_SOURCES
    return not (
        is_library_module_name(cls.__module__)
        or any(is_library_module_name(base.__module__) for base in cls.__mro__[:-1] if base is not tuple)
        or may_lose_state(cls)
        or hasattr(cls, "__nbdag_function__")
        or any(table.find(cls) for table in tables)
    )


def starts_with_plain_instance(container: Any, depth: int = PROBED_DEPTH) -> bool:
    """Return whether one of the first items of `container`, down to `depth`, has a plain user type."""
    for item in islice(container.values() if type(container) is dict else container, PROBED_ITEMS):
        cls: Any = type(item)
        if cls in BRANCH_TYPES:
            if depth > 1 and starts_with_plain_instance(item, depth - 1):
                return True
        elif cls not in LEAF_TYPES and is_plain_user_type(cls):
            return True
    return False
