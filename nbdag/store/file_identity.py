"""Identifies a file independently of its path.

A renamed file keeps its `FileIdentity`, and a new file at the same path gets a different one.
"""

import ctypes
import os
import struct
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

DOCUMENT_SUFFIXES = ".ipynb", ".py"
MAX_SEARCHED_ENTRIES = 10_000
MAX_SEARCHED_ANCESTORS = 3
# These constants are for Linux's system call statx(2), which reports a file's creation time (`btime`).
AT_FDCWD = -100
STATX_BTIME = 0x800
STATX_SIZE_BYTES = 256
STATX_BTIME_OFFSET = 80


class FileIdentity(NamedTuple):
    """An inode number and its creation time. File systems reuse inode numbers, so both are needed."""

    inode: int
    birth_time_ns: int  # The time is 0 if the file system does not record it.


def read_file_identity(path: str) -> FileIdentity | None:
    try:
        stat_result = os.stat(path)
    except OSError, ValueError:
        return None
    if sys.platform == "linux":
        return FileIdentity(stat_result.st_ino, _read_linux_birth_time(path))
    return FileIdentity(stat_result.st_ino, int(getattr(stat_result, "st_birthtime", 0) * 1e9))


def find_moved_file(old_path: str, identity: FileIdentity) -> str | None:
    """Return the path of the notebook or program that has `identity`, if it is near `old_path`."""
    if not identity.birth_time_ns:
        return None
    for entry in islice(_iter_nearby_entries(old_path), MAX_SEARCHED_ENTRIES):
        if (
            entry.name.endswith(DOCUMENT_SUFFIXES)
            and entry.inode() == identity.inode
            and read_file_identity(entry.path) == identity
        ):
            return entry.path
    return None


def _iter_nearby_entries(path: str) -> Iterator[os.DirEntry[str]]:
    """Yield the entries below the nearest ancestors of `path`, nearest first.

    The root directory, hidden directories and `site-packages` are skipped.
    """
    visited_root = None
    for root in islice(filter(os.path.isdir, map(str, Path(path).parents[:-1])), MAX_SEARCHED_ANCESTORS):
        directories = deque([root])
        while directories:
            with suppress(OSError), os.scandir(directories.popleft()) as entries:
                for entry in entries:
                    yield entry
                    is_skipped = entry.name.startswith(".") or entry.name.endswith("-packages")
                    if not is_skipped and entry.path != visited_root and entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)
        visited_root = root


def _read_linux_birth_time(path: str) -> int:
    """Return the creation time of `path` in nanoseconds, or 0. `os` has no `statx` in Python 3.14."""
    buffer = ctypes.create_string_buffer(STATX_SIZE_BYTES)
    # `pythonapi` exposes every symbol of the process, including those of libc.
    statx = getattr(ctypes.pythonapi, "statx", None)
    if not statx or statx(AT_FDCWD, os.fsencode(path), 0, STATX_BTIME, buffer):
        return 0
    [mask] = struct.unpack_from("I", buffer)
    seconds, nanoseconds = struct.unpack_from("qI", buffer, STATX_BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds) if mask & STATX_BTIME else 0
