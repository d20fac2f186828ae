"""The types shared by reducers: functions that return what `object.__reduce__` returns."""

import copyreg
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

type Reduction = tuple[Any, ...]
# A reducer returns None to pass the value to the next reducer.
type Reducer = Callable[[Any], Reduction | None]
type LibraryReferences = Mapping[int, ReductionProxy]  # The keys are the ids of objects that a library owns.

NO_LIBRARY_REFERENCES: LibraryReferences = {}
NEW_OBJECT = copyreg.__newobj__  # type: ignore[attr-defined]


@lru_cache(maxsize=1024)
def is_mutable_type(cls: type) -> bool:
    """Return whether `cls` is assumed to be mutable: it is unhashable, or it hashes by identity.

    `__hash__` is read from the `__dict__` of each base, so that no descriptor's code runs.
    """
    hash_method = next(vars(base)["__hash__"] for base in cls.__mro__ if "__hash__" in vars(base))
    return hash_method is None or hash_method is object.__hash__


class ReductionProxy:
    """An object that nbdag's picklers write as `reduction`, so that reductions can be nested."""

    __slots__ = ("reduction",)

    def __init__(self, *reduction: Any) -> None:
        self.reduction = reduction
