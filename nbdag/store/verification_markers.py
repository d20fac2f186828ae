"""Marker files that record that a large blob was verified, so that it is not hashed again while unchanged.

A marker holds the blob's stat fields, so any write to the blob invalidates the marker by changing the ctime.
A disk can also corrupt a blob without a write, so a marker expires within a day. A marker also expires on a
reboot, because a power failure may have lost data that was not yet on the disk.
"""

import os
import time
from contextlib import suppress

from nbdag.core import atomic_files
from nbdag.core.stat_signatures import build_stat_signature
from nbdag.store.size_limit import SECONDS_PER_DAY

MARKER_SUFFIX = ".seal"
MIN_MARKED_BYTES = 1 << 20  # Smaller blobs are hashed on every read.


def has_valid_marker(path: str, stat: os.stat_result) -> bool:
    if stat.st_size >= MIN_MARKED_BYTES:
        with suppress(OSError), open(path + MARKER_SUFFIX, "rb", buffering=0) as file:
            return file.read() == _encode_marker(stat)
    return False


def write_marker(path: str, stat: os.stat_result) -> None:
    """Mark the blob at `path` as verified. If the file was hashed, `stat` must precede the hashing."""
    if stat.st_size >= MIN_MARKED_BYTES:
        with suppress(OSError), atomic_files.open_private_file(path + MARKER_SUFFIX, "w") as file:
            file.write(_encode_marker(stat))


def _encode_marker(stat: os.stat_result) -> bytes:
    current_time = time.time()
    minute_of_boot = (current_time - time.monotonic()) // 60
    return repr((*build_stat_signature(stat), minute_of_boot, current_time // SECONDS_PER_DAY)).encode()
