"""Records the contents of many NumPy arrays at once, so that a mutation can be reverted."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from nbdag.serialization.digest_cache import MIN_BLOB_BYTES
from nbdag.serialization.memory_regions import MemoryRegion, get_memory_region
from nbdag.serialization.object_groups import ObjectGroup, ObjectLayout

ARRAY_LAYOUT = ObjectLayout(np.ndarray, None, False, (), ())


class ArrayGroup(ObjectGroup):
    def __init__(self, arrays: Sequence[Any], has_objects: bool) -> None:
        """`has_objects` is true if one of `arrays` has the dtype `object`."""
        super().__init__(ARRAY_LAYOUT, arrays)
        self._headers = _read_headers(arrays)
        # The data of an `object` array are the addresses of its items, which `_items` keeps alive.
        self._data = _read_data(arrays)
        self._items = {
            index: list_array_items(array)
            for index, array in enumerate(arrays if has_objects else ())
            if array.dtype.hasobject
        }

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + sum(map(len, self._data))

    def list_references(self) -> list[tuple[Any, ...]]:
        if len(self._items) > 1:
            return [tuple(chain.from_iterable(self._items.values()))]
        return list(self._items.values())

    def list_memory_regions(self) -> list[MemoryRegion]:
        return list(map(get_memory_region, self.objects))

    def capture_current_state(self) -> ArrayGroup:
        return ArrayGroup(self.objects, bool(self._items))

    def has_changed(self) -> bool:
        return self._data != _read_data(self.objects) or self._headers != _read_headers(self.objects)

    def revert_objects(self) -> None:
        """Restore the elements of each writable array whose shape, dtype and writable flag are unchanged."""
        current_headers, current_data = _read_headers(self.objects), _read_data(self.objects)
        for index, array in enumerate(self.objects):
            shape, dtype, is_writable = header = self._headers[index]
            if (
                not is_writable
                or current_headers[index] != header
                or current_data[index] == self._data[index]
            ):
                continue
            if dtype.hasobject:
                array[...] = build_object_array(self._items[index], shape)
            else:
                array[...] = np.frombuffer(self._data[index], dtype).reshape(shape)


def record_arrays(arrays: Sequence[Any]) -> ArrayGroup | None:
    """Return a group with the state of `arrays`, or None if one of them is unsupported.

    A large array is supported only if its dtype is `object`, because other data are faster to hash than to
    copy. Records with `object` fields and variable-width strings are unsupported.
    """
    has_objects = any(map(attrgetter("dtype.hasobject"), arrays))
    others = [array for array in arrays if array.dtype.kind != "O"] if has_objects else arrays
    if has_objects and any(array.dtype.hasobject for array in others):
        return None
    if max(map(attrgetter("nbytes"), others), default=0) >= MIN_BLOB_BYTES:
        return None
    return ArrayGroup(arrays, has_objects)


def list_array_items(array: Any) -> tuple[Any, ...]:
    return tuple(array.ravel().tolist())


def build_object_array(items: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
    """Return the array whose `list_array_items` are `items`."""
    return np.fromiter(items, object, len(items)).reshape(shape)


def _read_headers(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(attrgetter("shape", "dtype", "flags.writeable"), arrays))


def _read_data(arrays: Sequence[Any]) -> tuple[bytes, ...]:
    return tuple(map(np.ndarray.tobytes, arrays))
