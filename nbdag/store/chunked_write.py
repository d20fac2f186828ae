"""Writes a large buffer to a file in chunks, and hashes each chunk after writing it.

Most of the time of such a write can go to allocating the file's pages in the page cache, especially on a
virtual machine. Linux lets only one thread at a time write to a file, but lets several threads read it. In a
parallel write, each thread therefore first reads its chunk of the empty file, which allocates the pages.
While one thread writes, the others allocate pages or hash their chunks.
"""

import os
import sys
from io import FileIO

from nbdag.core.atomic_files import write_all
from nbdag.core.hashing import CHUNK_SIZE_BYTES, combine_chunk_digests, compute_digest, map_in_threads
from nbdag.store.memory_mapping import is_network_device


def write_and_hash(file: FileIO, content: memoryview, is_parallel: bool) -> str:
    """Write `content` to the empty `file`, and return the digest that `content` had after the write.

    `file` must be open for both reading and writing.
    """
    descriptor = file.fileno()
    offsets = range(0, len(content), CHUNK_SIZE_BYTES)
    if len(offsets) == 1 or sys.platform != "linux" or is_network_device(os.fstat(descriptor).st_dev):
        write_all(file, content)
        return compute_digest(content)
    os.posix_fallocate(descriptor, 0, len(content))

    def write_chunk(offset: int) -> str:
        chunk = content[offset : offset + CHUNK_SIZE_BYTES]
        written_bytes = 0
        while written_bytes < len(chunk):
            written_bytes += os.pwrite(descriptor, chunk[written_bytes:], offset + written_bytes)
        return compute_digest(chunk)

    if not is_parallel:
        return combine_chunk_digests(list(map(write_chunk, offsets)))
    with open(os.devnull, "wb", buffering=0) as null_device:

        def allocate_and_write_chunk(offset: int) -> str:
            os.sendfile(null_device.fileno(), descriptor, offset, CHUNK_SIZE_BYTES)
            return write_chunk(offset)

        sizes = [CHUNK_SIZE_BYTES] * len(offsets)
        return combine_chunk_digests(map_in_threads(allocate_and_write_chunk, offsets, sizes))
