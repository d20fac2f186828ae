"""Digests of bytes, used in the names of stored files and in the fingerprints of values."""

import os
from collections.abc import Callable, Sequence
from itertools import accumulate, groupby, islice

from xxhash import xxh3_128_hexdigest

CHUNK_SIZE_BYTES = 1 << 23  # Longer content is hashed in chunks, so that threads can share the work.
# A record lists this marker instead of a blob's digest if the value was not stored, because recomputing the
# value is cheaper than storing it.
OMITTED_DIGEST = "left out"
THREAD_COUNT = min(4, os.cpu_count() or 1)


def compute_digest(data: bytes | memoryview) -> str:
    return (
        xxh3_128_hexdigest(data) if len(data) <= CHUNK_SIZE_BYTES else compute_digests([memoryview(data)])[0]
    )


def compute_digests(views: Sequence[memoryview]) -> list[str]:
    """Return the digest of each of `views`, whose item size must be one byte."""
    chunks_by_view = [
        [view[offset : offset + CHUNK_SIZE_BYTES] for offset in range(0, len(view) or 1, CHUNK_SIZE_BYTES)]
        for view in views
    ]
    all_chunks = [chunk for chunks in chunks_by_view for chunk in chunks]
    chunk_digests = iter(map_in_threads(xxh3_128_hexdigest, all_chunks, list(map(len, all_chunks))))
    return [combine_chunk_digests(list(islice(chunk_digests, len(chunks)))) for chunks in chunks_by_view]


def combine_chunk_digests(chunk_digests: Sequence[str]) -> str:
    """Return the digest of the content whose chunks of `CHUNK_SIZE_BYTES` have `chunk_digests`."""
    return chunk_digests[0] if len(chunk_digests) == 1 else compute_digest("".join(chunk_digests).encode())


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T], sizes: Sequence[int]) -> list[R]:
    """Map `function` over `items`, in threads if their `sizes` in bytes are large.

    `function` should release the GIL.
    """
    if len(items) < 2 or sum(sizes) < 2 * CHUNK_SIZE_BYTES:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    batches = groupby(
        zip(accumulate(sizes), items, strict=True), key=lambda pair: pair[0] // CHUNK_SIZE_BYTES
    )
    with ThreadPoolExecutor(THREAD_COUNT, "nbdag-bytes") as pool:
        batch_results = pool.map(
            lambda batch: [function(item) for _, item in batch], [list(batch) for _, batch in batches]
        )
        return [result for batch in batch_results for result in batch]
