"""Digests of the schema and rows in a database file.

A cell that builds a database again from the same data produces other bytes, so the file's digest changes. The
digest of its content does not, and the queries on that database can be restored.
"""

import os
import shutil
import tempfile
from functools import lru_cache

from nbdag.core.diagnostics import get_logger
from nbdag.observe.files.database_files import CONTENT_HASHERS, detect_database_format, open_without_unlocking
from nbdag.observe.files.signatures import (
    WAL_SUFFIXES,
    StatSignature,
    get_stat_signature,
    list_database_and_wal_paths,
)

type DatabaseSignature = tuple[StatSignature | str, ...]  # These belong to the file and its write-ahead logs.

MAX_COPIED_BYTES = 1 << 31
HASHED_BYTES_PER_SECOND = 5e7


def get_database_signature(path: str) -> DatabaseSignature:
    return tuple(map(get_stat_signature, list_database_and_wal_paths([path])))


def compute_database_digest(path: str, signature: DatabaseSignature, max_seconds: float) -> str | None:
    """Return the digest of the database `path`, if it has `signature` and can be hashed in `max_seconds`."""
    size_bytes = sum(part[0] for part in signature if isinstance(part, tuple))
    if size_bytes > min(HASHED_BYTES_PER_SECOND * max_seconds, MAX_COPIED_BYTES):
        return None
    return _hash_copy(path, signature) if get_database_signature(path) == signature else None


@lru_cache(maxsize=64)
def _hash_copy(path: str, signature: DatabaseSignature) -> str | None:
    """Hash a copy of `path`, because a connection to the original could take locks or merge its log."""
    try:
        with tempfile.TemporaryDirectory(prefix="nbdag-") as directory:
            copy_path = os.path.join(directory, "copy.db")
            for suffix, part in zip(("", *WAL_SUFFIXES), signature, strict=True):
                if isinstance(part, tuple):
                    with (
                        open_without_unlocking(path + suffix) as source,
                        open(copy_path + suffix, "wb") as copy,
                    ):
                        shutil.copyfileobj(source, copy)
            with open(copy_path, "rb") as file:
                hash_content = CONTENT_HASHERS.get_entries().get(detect_database_format(file))
            return (
                hash_content(copy_path)
                if hash_content and get_database_signature(path) == signature
                else None
            )
    except Exception:  # Each driver raises exceptions of its own, as for an encrypted file.
        get_logger(__name__).debug("cannot hash the content of %s", path, exc_info=True)
        return None
