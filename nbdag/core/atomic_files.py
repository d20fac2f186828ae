"""Atomic writes of files that only their owner can read."""

import os
from collections.abc import Callable
from contextlib import suppress
from io import FileIO

TEMPORARY_SUFFIX = ".tmp"


def make_private_directory(path: str) -> None:
    """Create `path` and its parents with mode 0o700. `os.makedirs` applies a mode only to `path`."""
    if not os.path.isdir(path):
        if (parent := os.path.dirname(path)) != path:
            make_private_directory(parent)
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)


def open_private_file(path: str, mode: str) -> FileIO:
    """Open `path` for unbuffered writing, creating its directory if it is missing."""
    try:
        return FileIO(path, mode, opener=_open_owner_only)
    except FileNotFoundError:
        make_private_directory(os.path.dirname(path))
        return FileIO(path, mode, opener=_open_owner_only)


def write_all(file: FileIO, content: bytes | bytearray | memoryview) -> None:
    written_bytes = file.write(content)
    # One call writes at most 2 GB, and less on a disk that is nearly full.
    while written_bytes < len(content):
        written_bytes += file.write(memoryview(content)[written_bytes:])


def get_temporary_path(path: str) -> str:
    """Return an unused path in the directory of `path`."""
    return f"{path}.{os.urandom(8).hex()}{TEMPORARY_SUFFIX}"


def make_read_only(path: str) -> None:
    if os.name == "posix":  # Windows cannot remove or replace a read-only file
        with suppress(OSError):  # some network file systems have no modes
            os.chmod(path, 0o400)


def write_atomically(
    path: str,
    content: bytes | memoryview,
    *,
    sync: bool = False,
    read_only: bool = False,
    write_content: Callable[[FileIO, bytes | memoryview], None] | None = None,
) -> None:
    """Replace `path` atomically. With `sync`, flush `content` to the disk first.

    If `write_content` is given, that function writes `content` in place of `write_all`.
    """
    temporary_path = get_temporary_path(path)
    try:
        with open_private_file(temporary_path, "x+") as file:
            (write_content or write_all)(file, content)
            if read_only:
                make_read_only(temporary_path)
            if sync:
                os.fsync(file.fileno())
        os.replace(temporary_path, path)
    except BaseException:
        try_remove_file(temporary_path)
        raise


def try_remove_file(path: str) -> None:
    """Remove `path`, ignoring errors: the file may be missing or, on Windows, in use."""
    with suppress(OSError):
        os.unlink(path)


def list_directory(directory: str) -> list[str]:
    """Return the sorted names in `directory`, or an empty list if it does not exist."""
    try:
        return sorted(os.listdir(directory))
    except FileNotFoundError, NotADirectoryError:
        return []


def _open_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
