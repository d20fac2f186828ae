"""Reads Linux's counts of the bytes that a process or a thread has read."""

import os
from functools import cache


def count_read_bytes(native_thread_id: int | None = None) -> int | None:
    """Return the count for one thread, or by default for the process. Return None if there is no counter."""
    try:
        descriptor = _open_counters(os.getpid(), native_thread_id)
        return int(os.pread(descriptor, 64, 0).split()[1])
    except OSError:
        return None


@cache  # The file stays open, because opening it takes several times as long as reading it.
def _open_counters(_process_id: int, native_thread_id: int | None) -> int:
    """Open the counters. `_process_id` is part of the cache key, so that a forked child opens its own."""
    directory = f"/proc/self/task/{native_thread_id}" if native_thread_id else "/proc/self"
    return os.open(f"{directory}/io", os.O_RDONLY)
