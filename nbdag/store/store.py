"""The store's facade over the index, the blob files and the pins.

A commit costs more than a small task, so entries without blobs are committed in delayed batches.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from sqlite3 import Connection

from nbdag.core.hashing import OMITTED_DIGEST
from nbdag.core.reasons import storage
from nbdag.store import index_rows
from nbdag.store.blobs import BlobStore
from nbdag.store.directories import get_cache_directory, get_data_directory
from nbdag.store.entry import CacheEntry
from nbdag.store.errors import StoreError
from nbdag.store.index_cache import IndexCache
from nbdag.store.index_database import IndexDatabase, database_lock
from nbdag.store.pins import PinStore
from nbdag.store.size_limit import is_garbage_collection_due

__all__ = ["CacheEntry", "Store", "StoreError", "open_store"]

FLUSH_DELAY_SECONDS = 0.05


def open_store() -> Store:
    """Return the store for the current `NBDAG_HOME`. No file is opened until its first use."""
    return _get_shared_store(get_cache_directory(), get_data_directory())


@lru_cache(maxsize=4)
def _get_shared_store(cache_directory: str, data_directory: str) -> Store:
    return Store(cache_directory, data_directory)


class Store:
    """The cache and the pins. A store is safe across threads and forks, and raises only `StoreError`."""

    def __init__(self, cache_directory: str, data_directory: str) -> None:
        self.directory = cache_directory
        self.index = IndexDatabase(os.path.join(cache_directory, "index.sqlite"))
        self.blobs = BlobStore(os.path.join(cache_directory, "blobs"))
        self.pins = PinStore(os.path.join(data_directory, "pins"))
        self.index_cache = IndexCache(self.index)
        # `find_entries` calls `on_lookup` with the task's name and the cache key.
        self.on_lookup: Callable[[str, str], None] | None = None
        self._batch = _WriteBatch()
        # `_is_writable` is True if the latest commit succeeded. While it is False, `put_entry` commits
        # immediately instead of batching, so that a failure raises `StoreError` to its caller.
        self._is_writable = False
        self._last_timestamp_ns = 0
        # Each (scope, task) maps to the key and variant of its newest entry, so that `mark_entry_used` can
        # skip the write for an entry that is already the newest.
        self._newest_keys_by_task: dict[tuple[str, str], tuple[str, str]] = {}
        self._map_run_timestamps: dict[tuple[str, str], int] = {}

    def find_entries(self, scope: str, task: str, key: str) -> list[CacheEntry]:
        """Return the entries with `key`, newest first."""
        if self.on_lookup:
            self.on_lookup(task, key)
        return self._select_entries(scope, task, key)

    def find_shared_entries(self, scope: str, task: str, key: str) -> list[CacheEntry]:
        """Return the entries with `key` of all other tasks, in any scope. Those of `scope` come first."""
        with database_lock:
            if key in self._batch.inserted_keys:
                self.flush()
            return self.index.run_with_connection(index_rows.select_shared_entries, scope, task, key)

    def adopt_entry(self, entry: CacheEntry, scope: str, task: str, is_map_item: bool) -> CacheEntry:
        """Make `task` of `scope` use the result of `entry`.

        If `entry` belongs to another task in the same `scope`, as after a rename, that other task loses the
        entry.
        """
        adopted_entry = entry._replace(scope=scope, task=task)
        with database_lock, suppress(StoreError):  # a read-only store still serves results
            if entry.scope == scope:
                self._batch.deleted_uses.append(index_rows.get_unique_key(entry))
                self.index_cache.invalidate_task(scope, entry.task)
            self.put_entry(adopted_entry, {}, is_map_item, durable=entry.scope == scope and not is_map_item)
        return adopted_entry

    def get_newest_entry(self, scope: str, task: str) -> CacheEntry | None:
        """Return the entry of `task` that was most recently stored or used, excluding map items."""
        return next(iter(self._select_entries(scope, task, None)), None)

    def list_map_items(self, scope: str, task: str) -> list[CacheEntry]:
        with database_lock:
            self.flush()
            return self.index.run_with_connection(index_rows.select_map_items, scope, task)

    def put_entry(
        self,
        entry: CacheEntry,
        blobs: Mapping[str, memoryview],
        is_map_item: bool = False,
        *,
        durable: bool = False,
    ) -> None:
        """Store `entry`.

        `blobs` may omit the blobs that the store already has. The store keeps no reference to `blobs`.

        A map item, the result for one item of a `map=` task, is never its task's newest entry. A `durable`
        entry is committed immediately.
        """
        written_bytes = 0
        if entry.blob_digests:
            # This empty action opens the index, which raises an error if the store has a newer format. No
            # blob is then written to such a store.
            self.index.run_with_connection(lambda _: None)
            written_bytes = self.blobs.write_blobs(blobs)
        with database_lock:
            task = entry.scope, entry.task
            self.index_cache.invalidate_task(*task)
            if not is_map_item:
                self._map_run_timestamps.pop(task, None)
                self._newest_keys_by_task.pop(task, None)
            timestamp_ns = self._get_map_run_timestamp(task) if is_map_item else self._generate_timestamp()
            rows = index_rows.encode_rows(entry, is_map_item, timestamp_ns)
            if entry.blob_digests:
                self.flush()
                self._commit_changes(
                    _WriteBatch([rows], len(entry.data) + written_bytes), entry.blob_digests, blobs
                )
            else:
                self._batch.inserted_rows.append(rows)
                self._batch.inserted_keys.add(entry.key)
                self._batch.size_bytes += len(entry.data)
                self._schedule_commit(entry, is_map_item, flush_immediately=durable or not self._is_writable)

    def mark_entry_used(self, entry: CacheEntry) -> None:
        """Record that `entry` was restored.

        A map item becomes part of the task's latest map run. Any other entry becomes its task's newest entry.
        """
        task = entry.scope, entry.task
        if self._newest_keys_by_task.get(task) != (entry.key, entry.variant):
            with database_lock, suppress(StoreError):  # a read-only store still serves results
                self._newest_keys_by_task.pop(task, None)
                self._batch.last_used_updates.append(
                    (
                        *index_rows.get_unique_key(entry),
                        self._get_map_run_timestamp(task),
                        self._generate_timestamp(),
                    )
                )
                self._schedule_commit(entry, is_map_item=False, flush_immediately=False)

    def begin_map_run(self, scope: str, task: str) -> None:
        """Make the next items of the `map=` task `task` get a new timestamp.

        The items of earlier runs keep their older timestamp, and so become evictable, unless they are reused.
        """
        self._map_run_timestamps.pop((scope, task), None)

    def delete_entry(self, entry: CacheEntry) -> None:
        with database_lock:
            self.flush()
            self._newest_keys_by_task.pop((entry.scope, entry.task), None)
            self.index_cache.invalidate_all()
            self.index.run_in_transaction(index_rows.delete_entry, entry)

    def flush(self) -> None:
        """Commit the pending batch.

        If the commit fails, the batch is discarded. The next `put_entry` then commits immediately, and raises
        `StoreError` if the cause persists.
        """
        if self._batch.affected_keys or self._batch.deleted_uses:
            with database_lock, suppress(StoreError):
                self._commit_pending_batch()

    def invalidate_index_cache(self) -> None:
        """Make the next lookup see what other processes have just committed."""
        with database_lock:
            self.index_cache.invalidate_all()

    def has_blob(self, digest: str) -> bool:
        return self.blobs.get_size(digest) is not None or self.pins.blobs.get_size(digest) is not None

    def read_blob(self, digest: str) -> memoryview:
        """Return a blob's verified content in private, writable memory."""
        return self.read_blobs([digest])[0]

    def read_blobs(self, digests: Sequence[str]) -> list[memoryview]:
        if OMITTED_DIGEST in digests:
            raise StoreError(storage.CheaperToRecompute())
        try:
            return self.blobs.read_blobs(digests)
        except StoreError:
            if not all(map(self.has_blob, digests)):
                raise
        return [
            (self.pins.blobs if self.blobs.get_size(digest) is None else self.blobs).read_blob(digest)
            for digest in digests
        ]

    def pin_entry(self, entry: CacheEntry) -> None:
        """Copy `entry` and its blobs out of the cache, replacing its task's earlier pin."""
        self.pins.add_pin(entry, self.read_blob)

    def unpin_task(self, scope: str, task: str) -> None:
        self.pins.remove_pin(scope, task)

    def get_pinned_entries(self, scope: str) -> dict[str, CacheEntry]:
        return self.pins.get_entries_by_task(scope)

    def list_encoded_records(self, scope: str) -> list[bytes]:
        """Return the data of every pin and committed entry of `scope`."""
        pinned_data = [entry.data for entry in self.get_pinned_entries(scope).values()]
        return pinned_data + self.index.run_with_connection(index_rows.list_encoded_records, scope)

    def _select_entries(self, scope: str, task: str, key: str | None) -> list[CacheEntry]:
        with database_lock:
            if (cached_entries := self.index_cache.get_entries(scope, task)) is not None:
                if not cached_entries:
                    return []
                [entry] = cached_entries
                self._newest_keys_by_task[scope, task] = entry.key, entry.variant
                return cached_entries if key is None or key == entry.key else []
            if (scope, task, key) in self._batch.affected_keys:
                self.flush()
            entries, newest_entry = self.index.run_with_connection(
                index_rows.select_entries, scope, task, key
            )
            if newest_entry and (scope, task, None) not in self._batch.affected_keys:
                self._newest_keys_by_task[scope, task] = newest_entry.key, newest_entry.variant
            else:
                self._newest_keys_by_task.pop((scope, task), None)
        return entries

    def _generate_timestamp(self) -> int:
        self._last_timestamp_ns = max(time.time_ns(), self._last_timestamp_ns + 1)
        return self._last_timestamp_ns

    def _get_map_run_timestamp(self, task: tuple[str, str]) -> int:
        return self._map_run_timestamps.get(task) or self._map_run_timestamps.setdefault(
            task, self._generate_timestamp()
        )

    def _schedule_commit(self, entry: CacheEntry, is_map_item: bool, flush_immediately: bool) -> None:
        batch = self._batch
        batch.affected_keys.add((entry.scope, entry.task, entry.key))
        if not is_map_item:
            batch.affected_keys.add((entry.scope, entry.task, None))
        if (
            flush_immediately
            or len(batch.inserted_rows) + len(batch.last_used_updates) >= index_rows.MAX_ROWS_PER_STATEMENT
        ):
            self._commit_pending_batch()
        elif self not in _stores_pending_flush:
            _schedule_flush(self)

    def _commit_pending_batch(self) -> None:
        try:
            self._commit_changes(self._batch, (), {})
        except StoreError:
            self._batch = _WriteBatch()
            raise
        # If a `KeyboardInterrupt` skips this reset, the next flush commits the same batch again, which is
        # harmless because the same rows are written.
        self._batch = _WriteBatch()

    def _commit_changes(
        self, batch: _WriteBatch, required_digests: Sequence[str], blobs: Mapping[str, memoryview]
    ) -> None:
        def write_batch(connection: Connection) -> tuple[int, int]:
            # Another process may have evicted one of `required_digests`, so a missing blob is written again.
            # Eviction needs a transaction of its own, so it cannot remove a blob before this one commits.
            for digest in required_digests:
                if self.blobs.get_size(digest) is None:
                    self.blobs.write_blobs(
                        {digest: blobs[digest] if digest in blobs else self.read_blob(digest)}
                    )
            index_rows.delete_uses(connection, batch.deleted_uses)
            index_rows.insert_rows(connection, batch.inserted_rows)
            index_rows.update_last_used(connection, batch.last_used_updates)
            return index_rows.record_size_increase(connection, batch.size_bytes)

        self._is_writable = False
        growth = self.index.run_in_transaction(write_batch)
        self._is_writable = True
        if is_garbage_collection_due(*growth):
            from nbdag.store.eviction import evict_and_sweep

            with suppress(StoreError):  # `batch` is already committed, and a later commit retries eviction.
                evict_and_sweep(self.index, self.blobs)


class _WriteBatch:
    """Changes that are committed together."""

    def __init__(self, inserted_rows: Sequence[index_rows.EntryRows] = (), size_bytes: int = 0) -> None:
        self.inserted_rows = list(inserted_rows)
        self.size_bytes = size_bytes
        self.inserted_keys: set[str] = set()
        self.deleted_uses: list[index_rows.Row] = []
        self.last_used_updates: list[index_rows.Row] = []
        # A lookup of one of these (scope, task, key) triples must flush the batch first. The key None stands
        # for a lookup of the task's newest entry.
        self.affected_keys: set[tuple[str, str, str | None]] = set()


_stores_pending_flush: set[Store] = set()  # Each of these stores has a flush timer running.


def _schedule_flush(store: Store) -> None:
    timer = threading.Timer(FLUSH_DELAY_SECONDS, _flush_pending_stores)
    timer.name, timer.daemon = "nbdag-store", True
    try:
        timer.start()
    except RuntimeError:  # the interpreter is shutting down
        store.flush()
    else:
        _stores_pending_flush.add(store)
        # A multiprocessing child clears inherited exit handlers, so the handler is registered for each batch.
        atexit.unregister(_flush_pending_stores)
        atexit.register(_flush_pending_stores)


def _flush_pending_stores() -> None:
    with database_lock:
        while _stores_pending_flush:
            _stores_pending_flush.pop().flush()


def _discard_batches_after_fork() -> None:
    while _stores_pending_flush:
        _stores_pending_flush.pop()._batch = _WriteBatch()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_discard_batches_after_fork)
