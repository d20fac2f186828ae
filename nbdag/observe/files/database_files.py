"""Read a database file that this process may have open."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import IO

from nbdag.core.registry import ExtensionPoint

SQLITE_MAGIC = b"SQLite format 3\0"
DUCKDB_MAGIC, DUCKDB_MAGIC_OFFSET = b"DUCK", 8
SQLITE_HEADER_BYTES = 100
# These header fields change on every write: the change counter, the schema cookie and the version-valid-for
# number. See https://sqlite.org/fileformat.html
SQLITE_COUNTER_OFFSETS = (24, 40, 92)

# A result of `detect_database_format` maps to a function that takes the path of a private copy of a database,
# and returns a digest of the schema and rows in that copy.
CONTENT_HASHERS = ExtensionPoint[str, Callable[[str], str]]()

_retained_files: list[FileIO] = []


def detect_database_format(file: IO[bytes]) -> str:
    """Return "SQLite", "DuckDB" or an empty string, from the first bytes of the newly opened `file`."""
    if (header := file.read(len(SQLITE_MAGIC))) == SQLITE_MAGIC:
        return "SQLite"
    return "DuckDB" if header.startswith(DUCKDB_MAGIC, DUCKDB_MAGIC_OFFSET) else ""


@contextmanager
def open_without_unlocking(path: str) -> Iterator[FileIO]:
    """Open `path` for reading, without releasing the locks of a database connection to the same file.

    Closing any descriptor of a file releases all of this process's POSIX locks on that file. Another process
    could then delete the write-ahead log that the connection uses. A database file is therefore kept in
    `_retained_files` until no other descriptor of this process refers to it.
    """
    inode = os.stat(path).st_ino if _retained_files else None
    retained = (
        file for file in _retained_files if file.name == path and os.fstat(file.fileno()).st_ino == inode
    )
    if file := next(retained, None):
        file.seek(0)
        yield file
        return
    file = FileIO(path)
    is_database = False
    try:
        is_database = bool(detect_database_format(file))
        file.seek(0)
        yield file
    finally:
        if is_database and os.name == "posix":
            _retained_files.append(file)
            _close_unused_files()
        else:
            file.close()


def _close_unused_files() -> None:
    import psutil

    retained_descriptors = {file.fileno() for file in _retained_files}
    open_files = psutil.Process().open_files()
    used_paths = {entry.path for entry in open_files if entry.fd not in retained_descriptors}
    used_descriptors = {entry.fd for entry in open_files if entry.path in used_paths}
    for file in [file for file in _retained_files if file.fileno() not in used_descriptors]:
        _retained_files.remove(file)
        file.close()


def mask_write_counters(head: memoryview) -> None:
    """Zero the write counters in `head`, if it is the start of an SQLite file.

    The digest of the file then stays the same when equal data is written again.
    """
    if head[: len(SQLITE_MAGIC)] == SQLITE_MAGIC and len(head) >= SQLITE_HEADER_BYTES:
        for offset in SQLITE_COUNTER_OFFSETS:
            head[offset : offset + 4] = bytes(4)
