"""Pickles NumPy arrays as buffers, and views as references to the arrays that own their memory.

A parameter `in_frame` is true for an array that holds the data of a pandas DataFrame, Series or Index. The
"exporter" of an array is the object other than an array, such as a `bytearray`, that owns its memory.
"""

import pickle
import sys
from array import array as StandardArray
from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from nbdag.core.reasons.serialization import AliasedArraySubclass
from nbdag.integrations import STATE_OVERWRITERS, UnpicklableValueError
from nbdag.integrations.numpy.string_arrays import ENCODED_TYPES, decode_string_array, encode_string_array
from nbdag.serialization.digest_cache import MIN_BLOB_BYTES
from nbdag.serialization.extension_points import (
    ARRAY_REDUCERS,
    GROUP_RECORDERS,
    ITEM_SAMPLERS,
    LIST_REDUCERS,
    SMALL_VALUE_COPIERS,
    ArrayReducers,
)
from nbdag.serialization.memory_regions import ArrayLayout, MemoryRegion, get_array_layout
from nbdag.serialization.reduction import Reduction, ReductionProxy
from nbdag.serialization.tags import register_tags

USER_DEFINED_DTYPE = 2  # `dtype.isbuiltin` has this value for a user-defined type.


def reduce_array(array: Any, in_frame: bool) -> Reduction:
    if type(array) is np.ndarray:
        return _reduce_buffer_view(array, in_frame) or _reduce_base_array(array, in_frame)
    if isinstance(array, np.ma.MaskedArray):
        # `fill_value` is computed on first access. Reading it now keeps a later read from changing the
        # fingerprint.
        _ = array.fill_value
    array_type: Any = type(array)
    if array_type.__reduce__ is np.ndarray.__reduce__:
        return reduce_array_subclass(array, in_frame)
    reduction: Reduction = array.__reduce__()
    return _correct_masked_reduction(array, reduction) if isinstance(array, np.ma.MaskedArray) else reduction


def _correct_masked_reduction(array: Any, reduction: Reduction) -> Reduction:
    """Make the masked `array` load with its `hardmask`, and with its current fingerprint."""
    if array.dtype == object and type(array) is np.ma.MaskedArray:
        # The default fill value of an object array has a string dtype, which loading changes to `object`.
        constructor, arguments, (*state, fill_value) = reduction
        reduction = constructor, arguments, (*state, fill_value.astype(object))
    return (np.ma.MaskedArray.harden_mask, (ReductionProxy(*reduction),)) if array.hardmask else reduction


def reduce_array_subclass(array: Any, in_frame: bool) -> Reduction:
    """Reduce `array` to a plain `ndarray`, its class and its attributes, ignoring its own `__reduce__`."""
    base_array = ReductionProxy(*_reduce_base_array(array.view(np.ndarray), in_frame))
    return rebuild_array_subclass, (base_array, type(array), dict(getattr(array, "__dict__", {})))


def reduce_view(view: MemoryRegion, owner: MemoryRegion) -> Reduction:
    array = view.array
    if type(array) is not np.ndarray:
        raise UnpicklableValueError(AliasedArraySubclass(type(array).__name__))
    offset = view.start_address - owner.start_address
    view_arguments = offset, _simplify_dtype(array.dtype), array.shape, array.strides, array.flags.writeable
    return rebuild_array_view, (owner, get_array_layout(owner.array), *view_arguments)


def rebuild_array(
    data: Any, dtype: Any, shape: tuple[int, ...], axes: Sequence[int] | None, writable: bool
) -> Any:
    """Return an array of `data`: the elements in memory order, as a buffer, a tuple or an object array.

    If `axes` is not None, the original array was stored as `array.transpose(axes)`. `shape` is then the
    transposed shape, and the transposition is undone here.
    """
    array: Any
    if isinstance(data, tuple):
        array = np.fromiter(data, object, len(data)).reshape(shape)
    elif isinstance(data, np.ndarray):
        array = data.reshape(shape)
    elif isinstance(data, memoryview):
        # `data` is a view of a `bytearray` that was loaded from the store. The `PickleBuffer` hides that
        # `bytearray` from `_find_exporter`, so that it is not mistaken for a buffer that a variable shares.
        array = np.ndarray(shape, dtype, pickle.PickleBuffer(data))
    else:
        array = np.ndarray(shape, dtype, data).copy()
    if axes is not None:
        array = array.transpose(np.argsort(axes).tolist())
    array.flags.writeable = writable
    return array


def rebuild_array_view(
    owner: Any, owner_layout: ArrayLayout, offset: int, dtype: Any, shape: Any, strides: Any, writable: bool
) -> Any:
    """Return an array on the memory of `owner`, which must have `owner_layout`."""
    if get_array_layout(owner) != owner_layout:
        raise pickle.UnpicklingError("an array that it shares memory with is laid out differently")
    dtype = np.dtype(dtype)
    if owner.flags.forc and not dtype.hasobject:
        view = np.ndarray(shape, dtype, owner, offset, strides)
    else:
        interface = {
            "version": 3,
            "data": (owner.__array_interface__["data"][0] + offset, not writable),
            "shape": shape,
            "strides": strides,
            "typestr": dtype.str,
            "descr": dtype.descr,
        }
        view = np.asarray(SimpleNamespace(__array_interface__=interface, base=owner))
    _set_writable(view, writable)
    return view


def rebuild_buffer_view(
    writable: bool, shape: Any, dtype: Any, exporter: Any, offset: int, strides: Any
) -> Any:
    # `np.frombuffer` keeps `exporter` from being resized.
    view = np.ndarray(shape, dtype, np.frombuffer(exporter, "u1"), offset, strides)
    _set_writable(view, writable)
    return view


def rebuild_array_subclass(base_array: Any, cls: type, attributes: dict[str, Any]) -> Any:
    array = base_array.view(cls)
    getattr(array, "__dict__", {}).update(attributes)
    return array


def rebuild_scalar_list(array: Any) -> list[Any]:
    return list(array)


def _find_exporter(array: Any) -> tuple[Any, int]:
    """Return the object that owns the memory of `array`, and its reference count."""
    exporter = array.base
    while isinstance(exporter, np.ndarray | memoryview):
        exporter = exporter.obj if isinstance(exporter, memoryview) else exporter.base
    return exporter, sys.getrefcount(exporter)


PRIVATE_REFERENCE_COUNT = _find_exporter(np.frombuffer(bytearray(8)))[1]


def _reduce_buffer_view(array: Any, in_frame: bool) -> Reduction | None:
    """Reduce an array on the memory of a `bytearray` or an `array.array`, which other values may hold."""
    if in_frame or array.base is None or not array.size:
        return None
    exporter, reference_count = _find_exporter(array)
    # An unpickled array, such as a worker's result, may use a `bytearray` that only the array refers to.
    # `reference_count` is then `PRIVATE_REFERENCE_COUNT`, and there is no sharing to preserve.
    if type(exporter) not in (bytearray, StandardArray) or reference_count <= PRIVATE_REFERENCE_COUNT:
        return None
    offset = (
        array.__array_interface__["data"][0] - np.frombuffer(exporter, "u1").__array_interface__["data"][0]
    )
    arguments = array.shape, _simplify_dtype(array.dtype), exporter, offset, array.strides
    return rebuild_buffer_view, (array.flags.writeable, *arguments)


def _reduce_base_array(array: Any, in_frame: bool) -> Reduction:
    dtype = array.dtype
    # Only NumPy can pickle structured dtypes with object fields, variable-width strings and zero-width items.
    if (dtype.hasobject and dtype.kind != "O") or not dtype.itemsize:
        reduction: Reduction = array.__reduce__()
        return reduction
    axes = None if array.flags.c_contiguous else get_axis_order(array)
    transposed = array if axes is None else array.transpose(axes)
    elements = _zero_field_padding(transposed.ravel()) if dtype.names else transposed.ravel()
    data: object
    if not dtype.hasobject:
        is_blob = elements.nbytes >= MIN_BLOB_BYTES
        data = pickle.PickleBuffer(elements.view("u1")) if is_blob else elements.tobytes()
    elif encoding := encode_string_array(elements, array):
        codes = None
        if encoding.codes is not None:
            codes = ReductionProxy(*_reduce_base_array(encoding.codes, in_frame=True))
        data = ReductionProxy(decode_string_array, (pickle.PickleBuffer(encoding.pickle_bytes), codes))
    else:
        data = tuple(elements.tolist())
    writable = in_frame or array.flags.writeable
    return rebuild_array, (data, _simplify_dtype(dtype), transposed.shape, axes, writable)


def _reduce_scalar_list(items: list[Any]) -> Reduction | None:
    """Reduce a list of NumPy scalars of one type to an array, because they are slow to pickle one by one."""
    scalar_type = type(items[0])
    if scalar_type is np.timedelta64 or scalar_type.__module__ != "numpy":
        return None
    if set(map(type, items)) != {scalar_type}:
        return None
    array = ReductionProxy(*_reduce_base_array(np.array(items, scalar_type), in_frame=False))
    return rebuild_scalar_list, (array,)


def get_axis_order(array: Any) -> tuple[int, ...] | None:
    """Return the axes by descending stride, or None for their natural order. Axes of length 1 are ignored."""
    long_axes = [axis for axis, length in enumerate(array.shape) if length > 1]
    order = sorted(long_axes, key=lambda axis: -abs(array.strides[axis]))
    if order == long_axes:
        return None
    return *order, *(axis for axis in range(array.ndim) if axis not in long_axes)


def _zero_field_padding(records: Any) -> Any:
    """Return the bytes of `records` as an array, with zeros in the uninitialized memory between fields."""
    data = records.view("u1")
    padding_offsets = _find_padding_offsets(records.dtype)
    if padding_offsets and data.reshape(-1, records.itemsize)[:, padding_offsets].any():
        data = data.copy()
        data.reshape(-1, records.itemsize)[:, padding_offsets] = 0
    return data


@lru_cache(maxsize=64)
def _find_padding_offsets(dtype: Any) -> list[int]:
    """Return the offsets of the bytes that belong to no field of the structured `dtype`."""
    if sum(dtype[name].itemsize for name in dtype.names) == dtype.itemsize:
        return []
    filled_record, copied_fields = np.full(dtype.itemsize, 1, "u1").view(dtype), np.zeros(1, dtype)
    for name in dtype.names:
        copied_fields[name] = filled_record[name]
    offsets: list[int] = np.flatnonzero(copied_fields.view("u1") == 0).tolist()
    return offsets


def _simplify_dtype(dtype: Any) -> Any:
    """Return the type string of `dtype` if that describes `dtype` completely, and otherwise `dtype`."""
    is_simple = dtype.kind != "V" and not dtype.metadata and dtype.isbuiltin != USER_DEFINED_DTYPE
    return dtype.str if is_simple else dtype


def _copy_small_array(array: Any) -> Any:
    is_small = type(array) is np.ndarray and array.nbytes < MIN_BLOB_BYTES and not array.dtype.hasobject
    has_default_flags = array.flags.c_contiguous and array.flags.writeable
    return array.copy() if is_small and has_default_flags and not _reduce_buffer_view(array, False) else None


def sample_object_items(array: Any, sample_size: int) -> tuple[int, list[Any]]:
    """Return the size of an `object` array and a sample of its items.

    Return no items if the sample has only `ENCODED_TYPES`, because the encoding of such an array is cached.
    """
    if array.dtype.kind != "O":
        return 0, []
    items = array.flat[:: array.size // sample_size + 1 | 1].tolist()
    return (0, []) if ENCODED_TYPES.issuperset(map(type, items)) else (array.size, items)


def _record_arrays(arrays: Sequence[Any]) -> Any:
    # The import is deferred to reduce start-up time.
    from nbdag.integrations.numpy.bulk_array_checkpoints import record_arrays

    return record_arrays(arrays)


def _overwrite_array(target: Any, source: Any) -> None:
    if target.shape != source.shape:
        target.shape = source.shape
    _set_writable(target, True)
    target[...] = source
    _set_writable(target, source.flags.writeable)


def _set_writable(array: Any, writable: bool) -> None:
    # For an array that uses a tensor's memory, assigning `flags.writeable` raises an error even if the flag
    # would not change.
    if array.flags.writeable != writable:
        array.flags.writeable = writable


ARRAY_REDUCERS.register(np.ndarray, ArrayReducers(reduce_array, reduce_view))
GROUP_RECORDERS.register(np.ndarray, _record_arrays, inherited=False)
ITEM_SAMPLERS.register(np.ndarray, sample_object_items, inherited=False)
LIST_REDUCERS.register(np.floating, _reduce_scalar_list)
LIST_REDUCERS.register(np.integer, _reduce_scalar_list)
SMALL_VALUE_COPIERS.register(np.ndarray, _copy_small_array)
STATE_OVERWRITERS.register(np.ndarray, _overwrite_array)
register_tags(
    {
        "array": rebuild_array,
        "array_subclass": rebuild_array_subclass,
        "array_view": rebuild_array_view,
        "buffer_view": rebuild_buffer_view,
        "scalar_list": rebuild_scalar_list,
        "string_array": decode_string_array,
    }
)
