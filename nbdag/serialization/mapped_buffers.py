"""Identifies a buffer by the part of a file that it maps, so that the buffer is hashed only once.

Model weights that safetensors loads, and large arrays that the store loads, are private mappings of files.
The first write to a page of such a mapping, by any code, replaces the page by an anonymous copy. Linux
reports that in `/proc/self/pagemap`. A buffer with no anonymous page therefore still has the file's content.
See https://docs.kernel.org/admin-guide/mm/pagemap.html
"""

import os
import sys
import time
from bisect import bisect_right
from collections.abc import Sequence
from mmap import PAGESIZE
from operator import attrgetter
from typing import NamedTuple

from nbdag.core.stat_signatures import build_stat_signature

PAGEMAP_ENTRY_BYTES = 8
# These flags are in the most significant byte of a pagemap entry.
PRESENT_FLAG, SWAPPED_FLAG, FILE_PAGE_FLAG = 0x80, 0x40, 0x20
FLAGS_BYTE_INDEX = 7 if sys.byteorder == "little" else 0
# An unwritten page either belongs to the file, or has not been accessed yet.
UNWRITTEN_PAGE_FLAGS = bytes(
    flags for flags in range(256) if flags & FILE_PAGE_FLAG or not flags & (PRESENT_FLAG | SWAPPED_FLAG)
)
# File timestamps can be this coarse. A file that changed less than this long ago could change again without
# getting new timestamps, so `_get_reliable_signature` returns None for that file.
TIMESTAMP_RESOLUTION_NS = 2_000_000_000


class FileRange(NamedTuple):
    file_signature: tuple[int, ...]  # The items are the device, inode, size, mtime and ctime.
    offset: int
    size_bytes: int


class _FileMapping(NamedTuple):
    start_address: int
    end_address: int
    offset: int
    inode: int
    path: bytes
    is_shared: bool


def find_unwritten_file_ranges(buffers: Sequence[tuple[int, int]]) -> dict[tuple[int, int], FileRange]:
    """Map those of `buffers` that equal a part of a file to that part. A buffer is an address and a size."""
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            # The size 1 tests only the first page. That test rejects most buffers that map no file, without
            # reading the pagemap entries of their other pages.
            unwritten_buffers = [
                (address, size_bytes)
                for address, size_bytes in buffers
                if all(_is_unwritten(pagemap.fileno(), address, size) for size in (1, size_bytes))
            ]
        mappings = _list_private_file_mappings() if unwritten_buffers else []
    except OSError:  # Other systems, and some sandboxes, have no such files.
        return {}
    ranges = {}
    for address, size_bytes in unwritten_buffers:
        index = bisect_right(mappings, address, key=attrgetter("start_address")) - 1
        if index < 0 or address + size_bytes > (mapping := mappings[index]).end_address:
            continue
        if signature := _get_reliable_signature(mapping):
            offset = mapping.offset + address - mapping.start_address
            ranges[address, size_bytes] = FileRange(signature, offset, size_bytes)
    return ranges


def _is_unwritten(pagemap_descriptor: int, address: int, size_bytes: int) -> bool:
    first_page = address // PAGESIZE
    page_count = (address + size_bytes - 1) // PAGESIZE - first_page + 1
    entries = os.pread(pagemap_descriptor, page_count * PAGEMAP_ENTRY_BYTES, first_page * PAGEMAP_ENTRY_BYTES)
    flags = entries[FLAGS_BYTE_INDEX::PAGEMAP_ENTRY_BYTES]
    return len(flags) == page_count and not flags.translate(None, UNWRITTEN_PAGE_FLAGS)


def _list_private_file_mappings() -> list[_FileMapping]:
    """Return the mappings in order of address, omitting every file that also has a shared mapping.

    A write through a shared mapping changes the file without necessarily changing its timestamps.
    """
    mappings = []
    with open("/proc/self/maps", "rb") as file:
        for line in file:
            addresses, permissions, offset, _device, inode, *path = line.rstrip(b"\n").split(maxsplit=5)
            if inode != b"0" and path:
                start, end = (int(address, 16) for address in addresses.split(b"-"))
                is_shared = permissions.endswith(b"s")
                mappings.append(_FileMapping(start, end, int(offset, 16), int(inode), path[0], is_shared))
    shared_inodes = {mapping.inode for mapping in mappings if mapping.is_shared}
    return [mapping for mapping in mappings if mapping.inode not in shared_inodes]


def _get_reliable_signature(mapping: _FileMapping) -> tuple[int, ...] | None:
    """Return None if the file of `mapping` was deleted, replaced or changed very recently."""
    try:
        status = os.stat(mapping.path)
    except OSError:
        return None
    if status.st_ino != mapping.inode or time.time_ns() - status.st_ctime_ns < TIMESTAMP_RESOLUTION_NS:
        return None
    return status.st_dev, *build_stat_signature(status)
