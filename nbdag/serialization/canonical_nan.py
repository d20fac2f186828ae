"""Preserves the identity of the NaN object that an array library uses as its missing value.

That object, `numpy.nan`, is called the canonical NaN. No NaN compares equal to any NaN, so dictionaries, sets
and `in` find the canonical NaN only by its identity, which an ordinary pickle would lose.
"""

import io
import pickle
from collections.abc import Iterable
from itertools import repeat
from operator import is_
from typing import Any

from nbdag.serialization.extension_points import CANONICAL_NANS
from nbdag.serialization.tags import CANONICAL_NAN_TAG, resolve_tag


def find_nan_module(value: object) -> str | None:
    """Return the name of the module whose attribute `nan` is `value`, if `value` is the canonical NaN."""
    if type(value) is not float or value == value:
        return None
    return next((name for name, nan in CANONICAL_NANS.get_entries().items() if nan is value), None)


def contains_canonical_nan(items: Iterable[object]) -> bool:
    return any(any(map(is_, items, repeat(nan))) for nan in CANONICAL_NANS.get_entries().values())


class NanPreservingPickler(pickle.Pickler):
    """Pickles built-in data that contain the canonical NaN, for `unpickle_preserving_nan`."""

    def __init__(self, file: io.BytesIO, protocol: int) -> None:
        super().__init__(file, protocol)
        self.nan = resolve_tag(CANONICAL_NAN_TAG)

    def persistent_id(self, value: object) -> bool | None:
        return True if value is self.nan else None


def unpickle_preserving_nan(data: bytes | memoryview) -> Any:
    return _NanPreservingUnpickler(io.BytesIO(data)).load()


class _NanPreservingUnpickler(pickle.Unpickler):
    def persistent_load(self, _persistent_id: object) -> Any:
        return resolve_tag(CANONICAL_NAN_TAG)
