"""Reads the state that the fingerprint of a NumPy value depends on, so that it can be compared quickly."""

from array import array as StandardArray
from typing import Any

import numpy as np

from nbdag.core.hashing import compute_digest
from nbdag.serialization.extension_points import (
    MAX_COMPARED_BYTES,
    MAX_COMPARED_ITEMS,
    STATE_READERS,
    ObjectContent,
    read_immutable_state,
)


def _read_array(array: Any) -> ObjectContent | None:
    owner = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    # If `owner` is a buffer such as a `bytearray`, the fingerprint of `array` covers all of `owner`, so
    # comparing only the elements of `array` could miss a change.
    if array.nbytes > MAX_COMPARED_BYTES or isinstance(owner, (bytearray, memoryview, StandardArray)):
        return None
    dtype, layout = array.dtype, (array.shape, array.strides, array.flags.writeable)
    if not dtype.hasobject:
        return (dtype,), (layout, compute_digest(array.tobytes("A")))
    return ([dtype, *array.flat], layout) if array.size <= MAX_COMPARED_ITEMS else None


def _read_dtype(dtype: Any) -> ObjectContent | None:
    """Return None for a structured or a variable-width dtype, and for one with metadata."""
    return None if dtype.kind in "VT" or dtype.metadata else ((), dtype.str)


def _is_numpy_class(cls: type) -> bool:
    return cls.__module__ in ("numpy", "numpy.dtypes")


STATE_READERS.register(np.ndarray, _read_array, inherited=False)
STATE_READERS.register(np.dtype, _read_dtype, predicate=_is_numpy_class)
for _scalar_class in (np.number, np.bool, np.datetime64, np.character):
    STATE_READERS.register(_scalar_class, read_immutable_state, predicate=_is_numpy_class)
