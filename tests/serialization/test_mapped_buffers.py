"""An unwritten mapping of a file is hashed once, and every kind of write is still detected."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbdag.core.hashing import compute_digest, compute_digests
from nbdag.serialization import digest_cache, mapped_buffers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/self/pagemap")

SIZE_BYTES = 8 * mmap.PAGESIZE


@pytest.fixture
def hashed_sizes(monkeypatch):
    """The size of each buffer that is hashed."""
    sizes = []
    monkeypatch.setattr(digest_cache, "MIN_INSPECTED_BYTES", 1)
    monkeypatch.setattr(mapped_buffers, "TIMESTAMP_RESOLUTION_NS", 0)
    monkeypatch.setattr(
        digest_cache, "compute_digests", lambda views: sizes.extend(map(len, views)) or compute_digests(views)
    )
    np.arange(SIZE_BYTES // 8).tofile("weights")
    yield sizes
    digest_cache.thread_digest_cache.clear()


def assert_digest_is_current(array):
    digest_cache.thread_digest_cache.clear()
    assert digest_cache.compute_buffer_digests([memoryview(array)]) == [compute_digest(array.tobytes())]


def test_unwritten_mapping_is_hashed_once(hashed_sizes):
    array = np.memmap("weights", mode="c")
    for buffer in (array, array, np.memmap("weights", mode="c"), array[100:], array[100:]):
        assert_digest_is_current(buffer)
    assert hashed_sizes == [SIZE_BYTES, SIZE_BYTES - 100]


@given(start=st.integers(0, SIZE_BYTES - 1), index=st.integers(0, SIZE_BYTES - 1))
def test_write_through_raw_pointer_is_detected(hashed_sizes, start, index):
    array = np.memmap("weights", mode="c")
    assert_digest_is_current(array[start:])
    ctypes.memset(array.ctypes.data + index, int(array[index]) ^ 1, 1)
    assert_digest_is_current(array[start:])


def test_write_to_file_is_detected(hashed_sizes):
    array = np.memmap("weights", mode="c")
    assert_digest_is_current(array)
    with open("weights", "r+b") as file:
        file.write(b"changed")
        file.truncate(SIZE_BYTES + 1)  # The new size shows the change even if the timestamps stay equal.
    assert_digest_is_current(array)


def test_write_through_shared_mapping_is_detected(hashed_sizes):
    array, shared_array = np.memmap("weights", mode="c"), np.memmap("weights", mode="r+")
    for value in (1, 2):
        shared_array[0] = value
        assert_digest_is_current(array)
        assert_digest_is_current(shared_array)


def test_recently_changed_file_is_hashed_each_time(hashed_sizes, monkeypatch):
    monkeypatch.setattr(mapped_buffers, "TIMESTAMP_RESOLUTION_NS", 10**18)
    array = np.memmap("weights", mode="c")
    assert_digest_is_current(array)
    assert_digest_is_current(array)
    assert hashed_sizes == [SIZE_BYTES] * 2
