"""A large blob is written in chunks, and verified before it becomes visible."""

import errno
import os
import random

import pytest

from nbdag.core.hashing import CHUNK_SIZE_BYTES, compute_digest
from nbdag.core.reasons.storage import BufferChangedDuringWrite
from nbdag.store.blobs import BlobStore
from nbdag.store.errors import StoreError


@pytest.fixture(params=[1, 2], ids=["threads share a blob", "a thread for each blob"])
def blobs(request, monkeypatch):
    monkeypatch.setattr("nbdag.store.blobs.THREAD_COUNT", 2)
    generator = random.Random(0)
    contents = [bytearray(generator.randbytes(2 * CHUNK_SIZE_BYTES + 5)) for _ in range(request.param)]
    return {compute_digest(memoryview(content)): memoryview(content) for content in contents}


def test_blob_is_complete_after_partial_writes(blobs, tmp_path, monkeypatch):
    pwrite = os.pwrite
    monkeypatch.setattr(
        os, "pwrite", lambda descriptor, data, offset: pwrite(descriptor, data[:3_000_000], offset)
    )
    BlobStore(str(tmp_path)).write_blobs(blobs)
    assert {digest: (tmp_path / digest).read_bytes() for digest in blobs} == blobs


def test_failed_write_leaves_no_file(blobs, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "pwrite", raise_disk_full)
    with pytest.raises(StoreError):
        BlobStore(str(tmp_path / "blobs")).write_blobs(blobs)
    assert list((tmp_path / "blobs").iterdir()) == []


def test_written_blob_is_read_without_hashing(blobs, tmp_path, monkeypatch):
    store = BlobStore(str(tmp_path))
    store.write_blobs(blobs)
    monkeypatch.setattr("nbdag.core.hashing.xxh3_128_hexdigest", None)
    assert list(map(bytes, store.read_blobs(list(blobs)))) == list(map(bytes, blobs.values()))


@pytest.mark.parametrize("index", [0, CHUNK_SIZE_BYTES, -1])
def test_buffer_that_changed_after_hashing_is_not_stored(blobs, tmp_path, index):
    for content in blobs.values():
        content[index] ^= 1
    with pytest.raises(StoreError) as raised:
        BlobStore(str(tmp_path / "blobs")).write_blobs(blobs)
    assert raised.value.reason == BufferChangedDuringWrite()
    assert list((tmp_path / "blobs").iterdir()) == []
