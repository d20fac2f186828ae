"""Cache entries whose content is derived from their keys, so that one process can verify another's."""

import random

from nbdag.core.events import StatusChanged
from nbdag.core.hashing import compute_digest
from nbdag.core.states import TaskState, TaskStatus
from nbdag.store.store import CacheEntry

SCOPE = "notebooks/sales é.ipynb"


def make_entry(task="load", key="k", *, sizes=(), variant="v", scope=SCOPE, seed=None):
    """Return an entry and its blobs. Entries with the same `seed` share their blobs."""
    rng = random.Random(seed or f"{task}/{key}")
    contents = [rng.randbytes(size) for size in sizes]
    blobs = {compute_digest(content): memoryview(content) for content in contents}
    data = f"{task}/{key}/{variant};".encode() * 20
    return CacheEntry(scope, task, key, variant, data, tuple(blobs), len(data) + sum(sizes)), blobs


def store_entry(store, *names, is_map_item=False, **options):
    entry, blobs = make_entry(*names, **options)
    store.put_entry(entry, blobs, is_map_item)
    return entry


def is_entry_intact(store, entry):
    """Return whether `entry` is in the index. If so, assert that its blobs are valid."""
    is_found = entry in store.find_entries(entry.scope, entry.task, entry.key)
    if is_found:
        assert [compute_digest(view) for view in store.read_blobs(entry.blob_digests)] == list(
            entry.blob_digests
        )
    return is_found


def make_running_event(task):
    return StatusChanged(task, TaskStatus(TaskState.RUNNING))
