"""Move a DataFrame or an array to an unnamed temporary file, after its variable has been rebound.

This is used for values that the store does not hold. No other process can open the file, and the file is
deleted when its memory mapping is freed, so the file may hold even the output of a `cache=off` task.
"""

import mmap
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial

from nbdag.engine.state.node_state import ReleasedValue
from nbdag.serialization.payloads import SerializedValue, deserialize_values
from nbdag.serialization.snapshot import Snapshot

MAX_FREE_SPACE_FRACTION = 0.1  # One value may occupy at most this fraction of the free disk space.


def spill_value(snapshot: Snapshot, directory: str) -> Callable[[], object] | None:
    """Return a function that loads a copy of the value of `snapshot`, or None if it cannot be written."""
    assert snapshot.pickle_bytes
    chunks = [memoryview(snapshot.pickle_bytes), *snapshot.buffers]
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        if snapshot.size_bytes > MAX_FREE_SPACE_FRACTION * shutil.disk_usage(directory).free:
            return None
        with tempfile.TemporaryFile(dir=directory) as file:
            file.writelines(chunks)
            file.flush()
            options = {"trackfd": False} if os.name == "posix" else {}
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, **options)
    except OSError:
        return None
    return partial(_load_value, mapping, [chunk.nbytes for chunk in chunks], list(snapshot.buffer_digests))


def _load_value(mapping: mmap.mmap, sizes: list[int], digests: list[str]) -> object:
    view, chunks = memoryview(mapping), []
    for size in sizes:
        chunks.append(memoryview(bytearray(view[:size])))
        view = view[size:]
    if os.name == "posix":
        # Without this call, the pages that were read would stay in memory.
        mapping.madvise(mmap.MADV_DONTNEED)
    serialized = SerializedValue(("",), chunks[0].tobytes(), digests)
    try:
        return deserialize_values([serialized], lambda _digests: chunks[1:], {}, None)[""]
    except Exception:
        # Unpickling may raise any exception. Returning `ReleasedValue` makes the caller recompute the value.
        return ReleasedValue
