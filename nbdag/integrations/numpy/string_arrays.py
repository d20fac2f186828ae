"""Encodes long arrays of Python strings, such as `object` columns, and caches the encodings.

Numbers and dates are accepted too. All are immutable, so arrays that hold the same pointers have the same
encoding.
"""

import ctypes
import pickle
import weakref
from datetime import date
from typing import Any

import numpy as np
from msgspec import Struct

from nbdag.serialization.builtin_containers import MAX_BYTES_PER_ITEM, PRIMITIVE_TYPES, pickle_without_memo
from nbdag.serialization.canonical_nan import contains_canonical_nan, unpickle_preserving_nan
from nbdag.serialization.digest_cache import compute_buffer_digests, compute_digest

ENCODED_TYPES = PRIMITIVE_TYPES | {date}
MIN_ENCODED_LENGTH = 10_000
SAMPLE_ITEM_COUNT = 2000
# If less than this fraction of the sampled items is distinct, the array is dictionary encoded: it is stored
# as its distinct items, and one index into them for each element.
MAX_DISTINCT_FRACTION = 0.9
UNLIMITED_BYTES = 1 << 62


class EncodedStringArray(Struct, eq=False, weakref=True):
    # This is the pickled list of all items or, if there are `codes`, of the distinct items.
    pickle_bytes: bytes | memoryview
    # `codes` is an integer array with each element's index into the pickled list: `["a", "b", "a"]` has the
    # list `["a", "b"]` and the codes `[0, 1, 0]`. `codes` is None if the list holds all items.
    codes: Any
    # An encoding is looked up by a digest of the strings' addresses. This copy of the array keeps the strings
    # alive, so that those addresses are not reused.
    array_copy: Any


_encodings_by_digest: weakref.WeakValueDictionary[object, EncodedStringArray] = weakref.WeakValueDictionary()
# `_encodings_by_digest` holds weak references, so this table keeps the encodings alive. The outer key is the
# id of the array that owns the memory. The inner key is the data address of the encoded array, which may be a
# view of that owner.
_encodings_by_owner_id: dict[int, dict[int, EncodedStringArray]] = {}


def encode_string_array(elements: Any, array: Any) -> EncodedStringArray | None:
    """Encode `elements`, the flattened `array`. Return None if `array` is short or holds other types."""
    if len(elements) < MIN_ENCODED_LENGTH:
        return None
    encoding = _encodings_by_digest.get(_compute_pointer_digest(elements)) or _compute_encoding(elements)
    if encoding:
        _retain_encoding(encoding, array)
    return encoding


def decode_string_array(data: bytes | memoryview, codes: Any) -> Any:
    content_key = _compute_content_key(data, codes)
    if not (encoding := _encodings_by_digest.get(content_key)):
        items = unpickle_preserving_nan(data)
        elements = np.fromiter(items, object, len(items))
        if codes is not None:
            elements = elements.take(codes)
        encoding = EncodedStringArray(data, codes, elements)
        _encodings_by_digest[content_key] = encoding
        _encodings_by_digest[_compute_pointer_digest(elements)] = encoding
    array = encoding.array_copy.copy()
    _retain_encoding(encoding, array)
    return array


def _compute_encoding(elements: Any) -> EncodedStringArray | None:
    sample = elements[:: len(elements) // SAMPLE_ITEM_COUNT].tolist()
    if not (sample_types := set(map(type, sample))) <= ENCODED_TYPES:
        return None
    # A date is slow to pickle, and a century has too few dates to fill a long array without repeats.
    has_repeats = date in sample_types or (
        len(set(map(_get_value_key, sample))) < MAX_DISTINCT_FRACTION * len(sample)
    )
    items, codes = _factorize_by_identity(elements) if has_repeats else (elements.tolist(), None)
    item_types = set(map(type, items))
    if not item_types <= ENCODED_TYPES:
        return None
    limit_bytes = MAX_BYTES_PER_ITEM * len(elements)
    if codes is not None:
        items, codes = _factorize_by_value(items, codes)
        limit_bytes = UNLIMITED_BYTES
    has_canonical_nan = float in item_types and contains_canonical_nan(items)
    if not (data := pickle_without_memo(items, limit_bytes, has_canonical_nan)):
        return None
    encoding = EncodedStringArray(data, codes, elements.copy())
    _encodings_by_digest[_compute_pointer_digest(elements)] = encoding
    return encoding


def _factorize_by_identity(elements: Any) -> tuple[list[Any], Any]:
    """Return the distinct objects in `elements`, and each element's index among those objects."""
    import pandas as pd

    codes, addresses = pd.factorize(np.frombuffer(_get_pointer_buffer(elements), np.intp))
    indices = np.empty(len(addresses), np.intp)
    indices[codes] = np.arange(len(codes))
    return elements.take(indices).tolist(), codes


def _factorize_by_value(objects: list[Any], codes: Any) -> tuple[list[Any], Any]:
    """Merge equal items of `objects`, and return the distinct items with the updated `codes`."""
    keys = list(map(_get_value_key, objects))
    objects_by_key = dict(zip(keys, objects, strict=True))
    codes_by_key = {key: code for code, key in enumerate(objects_by_key)}
    code_dtype = np.min_scalar_type(len(objects_by_key))
    merged_codes = np.fromiter(map(codes_by_key.__getitem__, keys), code_dtype, len(keys))
    return list(objects_by_key.values()), merged_codes.take(codes)


def _get_value_key(item: object) -> object:
    """Return a dictionary key that distinguishes 1 from True, and under which a NaN equals itself."""
    return item if type(item) is str or type(item) is date or item is np.nan else pickle.dumps(item, 5)


def _get_pointer_buffer(elements: Any) -> memoryview:
    return memoryview((ctypes.c_char * elements.nbytes).from_address(elements.ctypes.data)).cast("B")


def _compute_pointer_digest(elements: Any) -> str:
    return compute_digest(_get_pointer_buffer(elements))


def _compute_content_key(data: bytes | memoryview, codes: Any) -> tuple[str, ...]:
    buffers = [memoryview(data)]
    if codes is not None:
        buffers.append(codes.data.cast("B"))
    return tuple(compute_buffer_digests(buffers))


def _retain_encoding(encoding: EncodedStringArray, array: Any) -> None:
    """Keep `encoding` alive for as long as the memory of `array` is."""
    owner = array.base if type(array.base) is type(array) else array
    if id(owner) not in _encodings_by_owner_id:
        weakref.finalize(owner, _encodings_by_owner_id.pop, id(owner)).atexit = False
    _encodings_by_owner_id.setdefault(id(owner), {})[array.ctypes.data] = encoding
