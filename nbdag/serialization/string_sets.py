"""Encodes large sets of strings. Sorting such a set is slow, so its digest is made independent of order."""

from collections.abc import Iterator
from itertools import batched
from operator import countOf
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from nbdag.serialization.builtin_containers import MAX_SAMPLED_STRINGS
from nbdag.serialization.digest_cache import MIN_BLOB_BYTES

SEPARATOR = "\0"
BATCH_SIZE = 128  # A batch of this many strings stays in the CPU cache while it is checked and joined.
BATCH_BYTES = 16_384
MAX_CACHED_SUMMARIES = 16
PATH_CHARACTERS = b"./\\"
# `summarize_string_set` packs 128-bit digests into the fields of one long integer. This padding separates the
# fields, so that up to 2**32 such integers can be added without one field overflowing into the next.
CARRY_PADDING = bytes(4)
FIELD_BYTES = 16 + len(CARRY_PADDING)


class StringSetSummary(NamedTuple):
    """The digest and a sample of a set of strings. Neither field depends on the order of iteration."""

    digest: str
    sampled_strings: list[str]  # This list is empty if no string can be a path.


_summaries_by_blob_digest: dict[str, StringSetSummary] = {}


def encode_string_set(members: set[Any] | frozenset[Any]) -> bytes | None:
    """Return `members` as one blob, or None unless they are many strings without `SEPARATOR`."""
    if len(members) <= MIN_BLOB_BYTES or type(next(iter(members))) is not str:
        return None
    chunks = []
    for batch in batched(members, BATCH_SIZE, strict=False):
        if countOf(map(type, batch), str) != len(batch):
            return None
        chunks.append(SEPARATOR.join(batch).encode(errors="surrogatepass"))
    blob = SEPARATOR.encode().join(chunks)
    return blob if blob.count(SEPARATOR.encode()) == len(members) - 1 else None


def decode_string_set(set_type: Any, blob: memoryview) -> Any:
    return set_type(str(blob, errors="surrogatepass").split(SEPARATOR))


def summarize_string_set(blob: bytes, blob_digest: str) -> StringSetSummary:
    """Return the summary of `blob`, a result of `encode_string_set`.

    The summary is cached by `blob_digest`, because an unchanged set gives the same blob each time.
    """
    if not (summary := _summaries_by_blob_digest.get(blob_digest)):
        packed_sums = 0
        smallest_items: list[bytes] = []
        upper_bound = b"\xff"  # No UTF-8 text contains this byte.
        # The observers search the sample only for paths.
        may_hold_paths = any(map(blob.__contains__, PATH_CHARACTERS))
        for items in _iter_item_batches(blob):
            # The digest of the set is the sum of its items' digests. The digests of a batch are joined into
            # one long integer, so that one addition adds the nth digest to the nth field of `packed_sums`.
            # Converting each digest to an integer would take twice as long.
            packed_sums += int.from_bytes(CARRY_PADDING.join(map(xxh3_128_digest, items)))
            if may_hold_paths:
                smallest_items += [item for item in items if item < upper_bound]
            if len(smallest_items) > 2 * MAX_SAMPLED_STRINGS:
                smallest_items = sorted(smallest_items)[:MAX_SAMPLED_STRINGS]
                upper_bound = smallest_items[-1]
        sample = [
            item.decode(errors="surrogatepass") for item in sorted(smallest_items)[:MAX_SAMPLED_STRINGS]
        ]
        summary = StringSetSummary(f"{_sum_fields(packed_sums):x}", sample)
        if len(_summaries_by_blob_digest) >= MAX_CACHED_SUMMARIES:
            _summaries_by_blob_digest.clear()
        _summaries_by_blob_digest[blob_digest] = summary
    return summary


def _sum_fields(packed_sums: int) -> int:
    """Return the sum of the fields of `packed_sums`, each of which has `FIELD_BYTES` bytes."""
    data = packed_sums.to_bytes(packed_sums.bit_length() // 8 + 1, "little")
    fields = (data[start : start + FIELD_BYTES] for start in range(0, len(data), FIELD_BYTES))
    return sum(int.from_bytes(field, "little") for field in fields)


def _iter_item_batches(blob: bytes) -> Iterator[list[bytes]]:
    """Split `blob` one part at a time, so that the items stay in the CPU cache and need little memory."""
    start = 0
    while (end := blob.find(SEPARATOR.encode(), start + BATCH_BYTES)) >= 0:
        yield blob[start:end].split(SEPARATOR.encode())
        start = end + 1
    yield blob[start:].split(SEPARATOR.encode())
