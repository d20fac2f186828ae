"""Temporary files that carry large buffers to and from workers.

The directory of these files is called the spool. The buffers bypass the store, because they may hold the
values of a plain cell, which are never stored.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from nbdag.store.blobs import BlobStore

SPOOL_PREFIX = "nbdag-blobs-"


def create_spool_directory() -> str:
    """Create a private directory that is removed when this process exits, or else by a later process."""
    import atexit
    import shutil
    import tempfile

    remove_abandoned_spools()
    directory = tempfile.mkdtemp(prefix=SPOOL_PREFIX)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    with suppress(OSError):
        # The descriptor is never closed, so the lock lasts until this process ends.
        _lock_directory(directory)
    return directory


def remove_abandoned_spools() -> None:
    """Remove the spool directories of killed processes, which are those that no process has locked."""
    import shutil
    import tempfile

    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for entry in entries:
            with suppress(OSError):
                # An empty directory is kept: it holds no values, and the process that has just created it may
                # not have locked it yet.
                if entry.name.startswith(SPOOL_PREFIX) and os.listdir(entry):
                    os.close(_lock_directory(entry.path))
                    shutil.rmtree(entry)


def _lock_directory(directory: str) -> int:
    """Return a descriptor that holds the lock. Raise `OSError` if the lock is taken or unsupported."""
    # On Windows, which has no `fcntl`, opening a directory raises `OSError`, so the import below is not
    # reached.
    descriptor = os.open(directory, os.O_RDONLY)
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


@lru_cache(maxsize=8)
def open_blob_store(directory: str) -> BlobStore:
    return BlobStore(directory)


def read_spooled_blobs(directories: Sequence[str], digests: Sequence[str]) -> list[memoryview]:
    """Memory-map each of `digests` from the first of `directories` that contains the blob."""
    stores = list(map(open_blob_store, directories))

    def find_store(digest: str) -> BlobStore:
        return next((store for store in stores if store.get_size(digest) is not None), stores[0])

    return [find_store(digest).read_blob(digest) for digest in digests]


def write_missing_blobs(directories: Sequence[str], blobs: Mapping[str, memoryview]) -> None:
    """Write `blobs` to `directories[0]`, except the blobs that are already in `directories[-1]`."""
    existing_blobs = open_blob_store(directories[-1])
    open_blob_store(directories[0]).write_blobs(
        {digest: view for digest, view in blobs.items() if existing_blobs.get_size(digest) != view.nbytes}
    )


def clear_spool_directory(directory: str) -> None:
    if not os.path.isdir(directory):
        return
    for digest in os.listdir(directory):
        open_blob_store(directory).remove_blob(digest)
