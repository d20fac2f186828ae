"""Records the contents of many small tensors at once, so that a mutation can be detected and reverted."""

import ctypes
import sys
from collections.abc import Sequence
from itertools import compress
from operator import attrgetter, countOf
from typing import Any, NamedTuple

from nbdag.integrations.torch.tensors import HOOK_ATTRIBUTES, LEAF_TENSOR_ATTRIBUTES, get_backing_array
from nbdag.serialization.digest_cache import MIN_BLOB_BYTES
from nbdag.serialization.memory_regions import MemoryRegion, get_memory_region
from nbdag.serialization.object_groups import ObjectGroup, ObjectLayout


class _Headers(NamedTuple):
    """The memory that several contiguous tensors occupy. Each field has one item for each tensor."""

    addresses: list[int]
    byte_counts: list[int]
    shapes_and_dtypes: list[Any]

    def read_data(self) -> list[bytes]:
        return list(map(ctypes.string_at, self.addresses, self.byte_counts, strict=True))


class TensorGroup(ObjectGroup):
    """The data of `tensors`. The base class records their `__dict__`, `requires_grad` and `grad`."""

    def __init__(self, tensors: Sequence[Any], headers: _Headers) -> None:
        cls = sys.modules["torch"].Tensor
        slots = [getattr(cls, name) for name in LEAF_TENSOR_ATTRIBUTES]
        super().__init__(ObjectLayout(cls, None, True, slots, ()), tensors)
        self._headers = headers
        self._data = headers.read_data()

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + sum(self._headers.byte_counts)

    def list_memory_regions(self) -> list[MemoryRegion]:
        """Return the regions of the tensors, except those that a mutation has made unsupported."""
        return [get_memory_region(get_backing_array(item)) for item in self.objects if _read_headers([item])]

    def capture_current_state(self) -> ObjectGroup:
        """Return an empty group if `revert_objects` would change nothing, because the headers differ."""
        if self._has_changed_headers():
            return ObjectGroup(self.layout, [])
        return TensorGroup(self.objects, self._headers)

    def has_changed(self) -> bool:
        if self._has_changed_headers() or self._headers.read_data() != self._data:
            return True
        return not self.matches_group(ObjectGroup(self.layout, self.objects))

    def revert_objects(self) -> None:
        """Restore the recorded states, unless the memory, shape or dtype of a tensor has changed."""
        if self._has_changed_headers():
            return
        super().revert_objects()
        contents = zip(self._headers.addresses, self._data, self._headers.read_data(), strict=True)
        for address, data, current_data in contents:
            if data != current_data:
                ctypes.memmove(address, data, len(data))

    def _has_changed_headers(self) -> bool:
        return self._has_changed_class() or _read_headers(self.objects) != self._headers


def record_tensors(tensors: Sequence[Any]) -> TensorGroup | None:
    """Return a group with the state of `tensors`, or None if one of them is large or unsupported."""
    headers = _read_headers(tensors)
    return TensorGroup(tensors, headers) if headers and max(headers.byte_counts) < MIN_BLOB_BYTES else None


def _read_headers(tensors: Sequence[Any]) -> _Headers | None:
    """Return None unless each of `tensors` is a contiguous leaf tensor in main memory, with no hooks."""
    torch = sys.modules["torch"]
    cls = torch.Tensor
    expected = {"is_cpu": True, "layout": torch.strided, "is_nested": False, "is_quantized": False}
    expected |= dict.fromkeys(("grad_fn", *HOOK_ATTRIBUTES))
    if countOf(map(attrgetter(*expected), tensors), tuple(expected.values())) != len(tensors):
        return None
    if (
        not all(map(cls.is_contiguous, tensors))
        or any(map(cls.is_conj, tensors))
        or any(map(cls.is_neg, tensors))
    ):
        return None
    addresses, byte_counts = list(map(cls.data_ptr, tensors)), list(map(attrgetter("nbytes"), tensors))
    if not all(compress(addresses, byte_counts)):  # A tensor whose storage was freed has the address 0.
        return None
    return _Headers(addresses, byte_counts, list(map(attrgetter("shape", "dtype"), tensors)))
