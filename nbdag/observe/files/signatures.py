"""The state of a path: a cheap stat signature, and a content digest for when the signature differs."""

import fnmatch
import os
import re
import time
from collections.abc import Iterable
from functools import lru_cache

# These functions are imported by name before `instrumentation` wraps them in `os`, so this module's calls
# raise no audit event.
from os import getcwd, readlink, scandir, stat
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from xxhash import xxh3_128

from nbdag.core.stat_signatures import StatSignature as StatSignature
from nbdag.core.stat_signatures import build_stat_signature
from nbdag.observe.files.database_files import mask_write_counters, open_without_unlocking
from nbdag.serialization.digest_cache import compute_repr_digest

# These are the types of a path. A path that is not a regular file has its type as its signature.
PATH_ABSENT = "absent"
PATH_DIRECTORY = "directory"
PATH_REGULAR_FILE = "file"
PATH_SPECIAL_FILE = "special"
WAL_SUFFIXES = ("-wal", ".wal")  # These name the write-ahead logs of SQLite and DuckDB.
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
IGNORED_DIRECTORY_ENTRIES = frozenset({"__pycache__", ".ipynb_checkpoints"})


class DirectoryQuery(NamedTuple):
    directory: str
    patterns: tuple[str, ...]  # Only entries that match a pattern are included. "**" matches every directory.
    include_signatures: bool


def get_stat_signature(path: str) -> StatSignature | str:
    try:
        stat_result = stat(path)
    except OSError, ValueError:
        return PATH_ABSENT
    if S_ISREG(stat_result.st_mode):
        return build_stat_signature(stat_result)
    return PATH_DIRECTORY if S_ISDIR(stat_result.st_mode) else PATH_SPECIAL_FILE


def get_path_type(signature: StatSignature | str) -> str:
    return signature if isinstance(signature, str) else PATH_REGULAR_FILE


def probe_path_type(path: str) -> str:
    """Return the type of `path`, followed by its target if it is a symbolic link."""
    try:
        return f"{get_path_type(get_stat_signature(path))} at {readlink(path)}"
    except OSError, ValueError:
        return get_path_type(get_stat_signature(path))


def is_signature_reliable(signature: StatSignature, current_time_ns: int) -> bool:
    """Return whether any later write to the file must change `signature`.

    A write may keep the same timestamps if it follows the previous change within the file system's time
    resolution.
    """
    # `signature[2]` is the ctime. If it is a whole number of seconds, the file system is assumed to have a
    # resolution of 2 s, and otherwise of 20 ms.
    resolution_ns = 20_000_000 if signature[2] % 1_000_000_000 else 2_000_000_000
    # On Windows the ctime is the time of creation, so a write does not change it.
    return os.name != "nt" and current_time_ns - signature[2] > resolution_ns


def compute_file_digest(path: str, signature: StatSignature | str) -> str | None:
    """Return the digest of the file `path`, or None if the file no longer has `signature`."""
    if isinstance(signature, str):
        return None
    hash_file = _hash_file_cached if is_signature_reliable(signature, time.time_ns()) else _hash_file
    try:
        return hash_file(path, signature)
    except OSError:
        return None


def _hash_file(path: str, signature: StatSignature) -> str | None:
    hasher = xxh3_128()
    chunk = memoryview(bytearray(min(signature[0] + 1, 1 << 20)))
    with open_without_unlocking(path) as file:
        byte_count = file.readinto(chunk)
        mask_write_counters(chunk[:byte_count])
        while byte_count:
            hasher.update(chunk[:byte_count])
            byte_count = file.readinto(chunk)
    return hasher.hexdigest() if get_stat_signature(path) == signature else None


_hash_file_cached = lru_cache(maxsize=65536)(_hash_file)


def compute_listing_digest(directory: str, patterns: tuple[str, ...], include_signatures: bool) -> str:
    if (entries := _list_entries(directory, patterns)) is None:
        return PATH_ABSENT
    # The type of each entry is part of the digest, because `scandir`, `walk` and `Path.iterdir` reveal that
    # type to the task without an observable `stat` call.
    names_and_types = [(entry.name, _get_entry_type(entry)) for entry in entries]
    return compute_repr_digest(
        names_and_types, [get_stat_signature(entry.path) for entry in entries] if include_signatures else ()
    )


def list_matching_paths(query: DirectoryQuery) -> list[str]:
    """Return the paths that match `query`, except for notebooks, which change whenever they are saved."""
    names = (entry.name for entry in _list_entries(query.directory, query.patterns) or ())
    return [f"{query.directory}{os.sep}{name}" for name in names if not name.endswith(".ipynb")]


def _list_entries(directory: str, patterns: tuple[str, ...]) -> list[os.DirEntry[str]] | None:
    """Return the entries of `directory` that match `patterns`, or None if it cannot be listed."""
    try:
        with scandir(directory) as iterator:
            entries = sorted(
                (entry for entry in iterator if entry.name not in IGNORED_DIRECTORY_ENTRIES),
                key=lambda entry: entry.name,
            )
    except OSError:
        return None
    if "*" in patterns:
        return entries
    # The audit event of a glob does not report its `case_sensitive` argument, so a name is included if it
    # matches either case-sensitively or case-insensitively.
    expression = "|".join(fnmatch.translate(pattern) for pattern in patterns if pattern != "**") or "(?!)"
    name_pattern = re.compile(f"{expression}|(?i:{expression})")
    is_recursive = "**" in patterns
    return [
        entry
        for entry in entries
        if name_pattern.match(entry.name)
        or (is_recursive and _get_entry_type(entry).startswith(PATH_DIRECTORY))
    ]


def _get_entry_type(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return f"{get_path_type(get_stat_signature(entry.path))} link"
    if entry.is_dir():
        return PATH_DIRECTORY
    return PATH_REGULAR_FILE if entry.is_file() else PATH_SPECIAL_FILE


def is_system_path(path: str) -> bool:
    """Return whether `path` is a device or describes the machine. `/dev/shm` holds ordinary files."""
    return f"{path}/".startswith(("/proc/", "/sys/", "/dev/")) and not path.startswith("/dev/shm/")


def list_database_and_wal_paths(database_paths: Iterable[str]) -> list[str]:
    return [path + suffix for path in database_paths for suffix in ("", *WAL_SUFFIXES)]


def remove_log_suffix(path: str) -> str:
    return next((path.removesuffix(suffix) for suffix in WAL_SUFFIXES if path.endswith(suffix)), path)


def make_absolute_path(path: str) -> str:
    if path.startswith(os.sep) or (os.name == "nt" and os.path.isabs(path)):
        return path
    return f"{getcwd().rstrip(os.sep)}{os.sep}{path.removeprefix('./')}"


def format_display_path(path: str) -> str:
    """Return `path` relative to the working directory if it is inside that directory."""
    working_directory = getcwd()
    return "." if path.rstrip("./") == working_directory else path.removeprefix(working_directory + os.sep)
