"""Pickles Arrow arrays as buffers that do not depend on how an array was sliced or inspected.

An Arrow array of numbers may use the memory of a NumPy array. Its data is therefore pickled as a `FrameArray`
on that memory, so that the two arrays still share the memory after loading.
"""

import sys
from typing import Any
from weakref import WeakValueDictionary

from nbdag.integrations import REDUCERS, ROUND_TRIP_SAFE_PACKAGES
from nbdag.serialization.digest_cache import MIN_BLOB_BYTES
from nbdag.serialization.extension_points import INTERNING_PREDICATES, STATE_READERS, ObjectContent
from nbdag.serialization.memory_regions import FrameArray
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import register_tags

PADDING_BYTES = 64
STRING_TYPE_IDS = sys.modules["pyarrow"].string().id, sys.modules["pyarrow"].large_string().id

# An address and a size map to the NumPy array on that memory. nbdag identifies an array by its id when it
# determines which values share memory, so a value's snapshot and its stored pickle must use the same array.
_arrays_by_range: WeakValueDictionary[tuple[int, int], Any] = WeakValueDictionary()


def rebuild_numeric_array(data_type: Any, length: int, null_count: int, bitmap: Any, data: Any) -> Any:
    """Return an Arrow array that uses the memory of the NumPy array `data`."""
    pyarrow = sys.modules["pyarrow"]
    return pyarrow.Array.from_buffers(data_type, length, [bitmap, pyarrow.py_buffer(data)], null_count)


def rebuild_list_array(data_type: Any, items: Any) -> Any:
    return sys.modules["pyarrow"].FixedSizeListArray.from_arrays(items, type=data_type)


def _reduce_chunked_array(array: Any) -> Reduction:
    return sys.modules["pyarrow"].chunked_array, (tuple(filter(len, array.chunks)), array.type)


def _reduce_array(array: Any) -> Reduction:
    if len(array) and "numpy" in sys.modules and (reduction := _reduce_numeric_array(array)):
        return reduction
    size = array.nbytes
    if array.offset or size < MIN_BLOB_BYTES or array.get_total_buffer_size() > size + PADDING_BYTES:
        # A slice is trimmed, because it would be pickled with all the data of the array that it came from.
        has_characters = array.type.id in STRING_TYPE_IDS and array.buffers()[2] is not None
        if has_characters and size >= MIN_BLOB_BYTES and "numpy" in sys.modules:
            array = _trim_string_array(array)
        else:
            array = sys.modules["pyarrow"].concat_arrays([array])
    constructor, (layout,) = array.__reduce__()
    return constructor, (_normalize_null_counts(layout, array.null_count),)


def _trim_string_array(array: Any) -> Any:
    """Return an equal array whose buffers hold only its own elements. The characters are not copied."""
    pyarrow, numpy = sys.modules["pyarrow"], sys.modules["numpy"]
    bitmap, offset_buffer, characters = array.buffers()
    dtype = numpy.dtype("i8" if array.type == pyarrow.large_string() else "i4")
    offsets = numpy.frombuffer(offset_buffer, dtype, len(array) + 1, array.offset * dtype.itemsize)
    start, end = int(offsets[0]), int(offsets[-1])
    if bitmap is not None:
        validity = pyarrow.Array.from_buffers(
            pyarrow.bool_(), len(array), [None, bitmap], offset=array.offset
        )
        bitmap = pyarrow.concat_arrays([validity]).buffers()[1]
    buffers = [bitmap, pyarrow.py_buffer(offsets - start), characters.slice(start, end - start)]
    return pyarrow.Array.from_buffers(array.type, len(array), buffers, array.null_count)


def _reduce_numeric_array(array: Any) -> Reduction | None:
    """Return None unless `array` holds numbers or times, or holds fixed-size lists of which none is null."""
    pyarrow = sys.modules["pyarrow"]
    data_type, null_count = array.type, array.null_count
    if isinstance(array, pyarrow.FixedSizeListArray) and data_type.list_size and not null_count:
        return rebuild_list_array, (data_type, array.flatten())
    if not isinstance(array, pyarrow.NumericArray):
        return None
    data = array.buffers()[1].slice(array.offset * data_type.byte_width, len(array) * data_type.byte_width)
    view = _arrays_by_range.setdefault((data.address, data.size), sys.modules["numpy"].frombuffer(data, "u1"))
    bitmap = pyarrow.concat_arrays([array]).buffers()[0] if null_count else None
    return rebuild_numeric_array, (data_type, len(array), null_count, bitmap, FrameArray(view))


def _normalize_null_counts(layout: tuple[Any, ...], null_count: int | None = None) -> tuple[Any, ...]:
    """Return `layout`, the pickled state of an Arrow array, in a canonical form.

    Arrow counts nulls lazily, so the null count is filled in. The validity bitmap is dropped if there are no
    nulls.
    """
    data_type, length, cached_null_count, offset, (bitmap, *buffers), children, dictionary = layout
    if bitmap is None:
        null_count = cached_null_count if data_type == "null" else 0
    elif null_count is None:
        pyarrow = sys.modules["pyarrow"]
        validity = pyarrow.Array.from_buffers(pyarrow.bool_(), length, [None, bitmap], offset=offset)
        null_count = validity.false_count
    buffers = [bitmap if null_count else None, *buffers]
    children = [_normalize_null_counts(child) for child in children]
    dictionary = dictionary and _normalize_null_counts(dictionary)
    return data_type, length, null_count, offset, buffers, children, dictionary


def _read_chunked_array_state(array: Any) -> ObjectContent | None:
    """Return an empty `ObjectContent` for a string array, which is immutable and so has nothing to compare.

    Return None for any other `array`, which is then fingerprinted again, because an array of numbers may be a
    view of writable NumPy memory.
    """
    return ((), None) if array.type.id in STRING_TYPE_IDS else None


# Equal Arrow data types are pickled as one object. Otherwise a fingerprint would depend on whether two equal
# types are identical, which can change when a value is stored and loaded.
INTERNING_PREDICATES.register("pyarrow.DataType", lambda _: True, inherited=False)
REDUCERS.register("pyarrow.Array", _reduce_array)
REDUCERS.register("pyarrow.ChunkedArray", _reduce_chunked_array)
ROUND_TRIP_SAFE_PACKAGES.register("pyarrow", True)
STATE_READERS.register("pyarrow.ChunkedArray", _read_chunked_array_state)
register_tags({"arrow_array": rebuild_numeric_array, "arrow_list_array": rebuild_list_array})
