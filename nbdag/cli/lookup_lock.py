"""Makes the concurrent runs of a sweep compute each shared result once."""

import os

from filelock import BaseFileLock, FileLock

from nbdag.core.events import Event, NodeFinished
from nbdag.core.interrupts import InterruptibleBlock
from nbdag.store.store import Store


class LookupLock:
    """A lock on a cache key, held from the lookup until the task has finished and its result is committed.

    Another process that looks up the same cache key waits for the lock, and then finds the stored result. A
    process holds one lock at a time, so there is no deadlock. A `map=` task has a cache key for each item,
    and locks only the key of its first item.
    """

    def __init__(self, directory: str, store: Store) -> None:
        self._directory = directory
        self._store = store
        self._task: str | None = None
        self._lock: BaseFileLock | None = None

    def acquire(self, task: str, cache_key: str) -> None:
        if task != self._task:
            self._release()
            self._task, self._lock = task, FileLock(os.path.join(self._directory, cache_key))
            with InterruptibleBlock():
                self._lock.acquire()
            self._store.invalidate_index_cache()

    def handle_event(self, event: Event) -> None:
        if type(event) is NodeFinished and event.key == self._task:
            self._release()

    def _release(self) -> None:
        if self._lock:
            self._store.flush()
            self._lock.release()
        self._task = self._lock = None
