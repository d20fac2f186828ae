"""An in-memory copy of a scope's cache entries.

All entries are read in one query, because a query for each task would take as long as a small task does.

The copy covers only tasks with at most one entry, and is invalidated when another connection writes to the
index.
"""

import time

from nbdag.store import index_rows
from nbdag.store.entry import CacheEntry
from nbdag.store.index_database import IndexDatabase

# The index is checked for other processes' writes at most this often. The delay is harmless, because a
# writing `Store` already delays each batched commit by the same time.
REVALIDATION_INTERVAL_SECONDS = 0.05


class IndexCache:
    def __init__(self, index: IndexDatabase) -> None:
        self._index = index
        # Each scope maps to a dict from a task's name to its only entry. None, in place of that dict or of
        # that entry, means that the index must be queried. A task that is missing from the dict has no entry.
        self._entries_by_scope: dict[str, dict[str, CacheEntry | None] | None] = {}
        self._data_version: object = None
        self._last_validation_time = 0.0

    def get_entries(self, scope: str, task: str) -> list[CacheEntry] | None:
        """Return all entries of `task`, or None if the caller must query the index."""
        if self._entries_by_scope.get(scope, True) is None:
            return None
        if (current_time := time.monotonic()) > self._last_validation_time + REVALIDATION_INTERVAL_SECONDS:
            self._last_validation_time = current_time
            version = self._index.get_data_version()
            if version != self._data_version:
                self._data_version = version
                self.invalidate_all()
        if scope not in self._entries_by_scope:
            self._entries_by_scope[scope] = self._index.run_with_connection(
                index_rows.select_single_entries, scope
            )
        if (entries_by_task := self._entries_by_scope[scope]) is None:
            return None
        if task not in entries_by_task:
            return []
        return [entry] if (entry := entries_by_task[task]) else None

    def invalidate_task(self, scope: str, task: str) -> None:
        if (entries_by_task := self._entries_by_scope.setdefault(scope, None)) is not None:
            entries_by_task[task] = None

    def invalidate_all(self) -> None:
        """Discard the entries of every loaded scope, and never cache those scopes again.

        Another process may write to the index after each task. Reloading a whole scope each time would be
        slower than one query for each task.
        """
        self._entries_by_scope = dict.fromkeys(self._entries_by_scope)
