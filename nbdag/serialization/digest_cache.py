"""Caches digests until user code next runs, so that each buffer and each value is hashed once."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from nbdag.core.hashing import compute_digest, compute_digests
from nbdag.serialization.extension_points import BUFFER_ADDRESS_GETTERS

__all__ = [
    "MIN_BLOB_BYTES",
    "cache_buffer_digests",
    "compute_buffer_digests",
    "compute_digest",
    "compute_repr_digest",
    "thread_digest_cache",
]

MIN_BLOB_BYTES = 1 << 16  # A buffer of at least this size is stored as a separate blob.
# Buffers of at least this total size are looked up in `_file_range_digests` before they are hashed. For a
# smaller total, hashing is faster than finding out which files the buffers are memory-mapped from.
MIN_INSPECTED_BYTES = 1 << 25
MAX_FILE_RANGE_DIGESTS = 50_000

# Each key is a `FileRange`: a file's `stat` signature, an offset and a size. Unlike the entries of
# `DigestCache`, these entries stay valid when user code runs.
_file_range_digests: dict[object, str] = {}


class DigestCache(threading.local):
    """One thread's cached buffer digests and snapshots.

    Each entry holds a reference to its buffer or value, so that the address or id in its key is not reused
    while the entry exists.
    """

    def __init__(self) -> None:
        # A key is the address and the size of a buffer. If no integration can read addresses, the key is
        # the id of the buffer and -1.
        self.buffer_digests: dict[tuple[int, int], tuple[str, memoryview]] = {}
        # The keys are the ids of a value and of the user namespace.
        self.snapshots: dict[tuple[int, int], Any] = {}
        # `get_object_id(value)` maps to a snapshot that has a `reference_state`, and to its user namespace.
        # Such a snapshot is verified before each use, so it may be kept while a task runs.
        self.verifiable_snapshots: dict[int, tuple[Any, object]] = {}

    def clear(self) -> None:
        """Discard every entry. Call this method whenever user code may have run."""
        self.buffer_digests.clear()
        self.snapshots.clear()
        self.verifiable_snapshots.clear()

    def detach_entries(self) -> dict[str, Any]:
        """Empty the cache, and return its entries for `reattach_entries`."""
        entries = vars(self).copy()
        self.reattach_entries({name: {} for name in entries})
        return entries

    def reattach_entries(self, entries: Mapping[str, Any]) -> None:
        vars(self).update(entries)


thread_digest_cache = DigestCache()


def compute_repr_digest(*values: object) -> str:
    """Return the digest of `values`, which are strings, numbers and containers of those."""
    return compute_digest(repr(values).encode())


def cache_buffer_digests(buffers: Sequence[memoryview], digests: Sequence[str]) -> None:
    for key, digest, buffer in zip(_get_buffer_keys(buffers), digests, buffers, strict=True):
        thread_digest_cache.buffer_digests[key] = digest, buffer


def compute_buffer_digests(buffers: Sequence[memoryview]) -> list[str]:
    cache = thread_digest_cache.buffer_digests
    keys = _get_buffer_keys(buffers)
    if uncached := {key: buffer for key, buffer in zip(keys, buffers, strict=True) if key not in cache}:
        is_large = sum(size_bytes for _, size_bytes in uncached) >= MIN_INSPECTED_BYTES
        digests = _compute_large_digests(uncached) if is_large else compute_digests(list(uncached.values()))
        for (key, buffer), digest in zip(uncached.items(), digests, strict=True):
            cache[key] = digest, buffer
    return [cache[key][0] for key in keys]


def _compute_large_digests(buffers: Mapping[tuple[int, int], memoryview]) -> list[str]:
    """Return the digests of `buffers`, whose keys are pairs of an address and a size.

    A buffer that is memory-mapped from a file and has not been written to equals that range of the file. The
    digest of such a buffer is cached in `_file_range_digests`.
    """
    from nbdag.serialization.mapped_buffers import find_unwritten_file_ranges  # deferred for start-up time

    ranges = find_unwritten_file_ranges(list(buffers))
    digests = {key: digest for key in ranges if (digest := _file_range_digests.get(ranges[key]))}
    new_keys = [key for key in buffers if key not in digests]
    digests.update(zip(new_keys, compute_digests([buffers[key] for key in new_keys]), strict=True))
    if new_mapped_keys := [key for key in new_keys if key in ranges]:
        if len(_file_range_digests) > MAX_FILE_RANGE_DIGESTS:
            _file_range_digests.clear()
        # The ranges are read again, because another thread may have written to a buffer during the hashing.
        for key, file_range in find_unwritten_file_ranges(new_mapped_keys).items():
            if file_range == ranges[key]:
                _file_range_digests[file_range] = digests[key]
    return [digests[key] for key in buffers]


def _get_buffer_keys(buffers: Sequence[memoryview]) -> list[tuple[int, int]]:
    if not buffers:
        return []
    if get_address := next(iter(BUFFER_ADDRESS_GETTERS.get_entries().values()), None):
        return [(get_address(buffer), buffer.nbytes) for buffer in buffers]
    return [(id(buffer), -1) for buffer in buffers]
