"""Implement `cache info`, `cache gc` and `cache clear`, none of which removes pins or history."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from sqlite3 import Connection

from nbdag.core import atomic_files
from nbdag.core.errors import NbdagError
from nbdag.store import documents, index_rows
from nbdag.store.errors import StoreError
from nbdag.store.eviction import BLOB_DIGESTS_SQL, DATA_SIZE_SQL, evict_and_sweep, remove_unreferenced_blobs
from nbdag.store.size_limit import get_size_limit
from nbdag.store.store import Store, open_store


@dataclass(frozen=True, slots=True)
class TaskCacheUsage:
    scope: str
    task: str
    entry_count: int
    size_bytes: int  # A blob that several tasks share is counted for each of them.
    is_pinned: bool
    location: str = field(default="", compare=False)  # This is the current path of the scope's file.


@dataclass(frozen=True, slots=True)
class CacheUsage:
    directory: str
    size_bytes: int  # This is the total size of the cached results.
    size_limit_bytes: int
    pinned_bytes: int  # Pins are kept outside the cache.
    tasks: tuple[TaskCacheUsage, ...]  # The tasks are sorted by scope and then by name.


@dataclass(frozen=True, slots=True)
class CleanupResult:
    entry_count: int
    size_bytes: int


def get_cache_usage(scope: str | None = None) -> CacheUsage:
    """Return the cache's size, with the tasks of `scope`, or of every scope if it is None."""
    with _open_store_for_command() as store:
        entries_by_task: defaultdict[tuple[str, str], list[tuple[int, list[str]]]] = defaultdict(list)
        for entry_scope, task, size, digests in store.index.run_with_connection(_select_entry_sizes):
            entries_by_task[entry_scope, task].append((size, digests))
        pins = {(entry.scope, entry.task): entry for entry in store.pins.list_entries()}
        sizes = {
            name: store.blobs.get_size(name) or 0
            for name in atomic_files.list_directory(store.blobs.directory)
        }
        records = {record.id: record for record in documents.list_records()}
        tasks = []
        for name in sorted(entries_by_task.keys() | pins.keys()):
            if scope in (None, name[0]):
                blob_digests = {digest for _, digests in entries_by_task[name] for digest in digests}
                size = sum(size for size, _ in entries_by_task[name]) + sum(
                    sizes.get(digest, 0) for digest in blob_digests
                )
                tasks.append(
                    TaskCacheUsage(
                        *name,
                        len(entries_by_task[name]),
                        size,
                        name in pins,
                        _describe_location(records, name[0]),
                    )
                )
        pinned_size = sum(entry.size_bytes for entry in pins.values())
        return CacheUsage(
            store.directory, _compute_disk_usage(store), get_size_limit(), pinned_size, tuple(tasks)
        )


def collect_garbage(limit: int = 0) -> CleanupResult:
    """Remove superseded and unreachable results, oldest first, until the cache fits in `limit` bytes."""
    with _open_store_for_command() as store:
        initial_bytes = _compute_disk_usage(store)
        removed_count = evict_and_sweep(store.index, store.blobs, limit)
        store.pins.remove_orphaned_files()
        return _compact_index(store, removed_count, initial_bytes)


def clear_cache(scope: str | None = None) -> CleanupResult:
    """Remove every cached result of `scope`, or of every scope if it is None."""
    with _open_store_for_command() as store:
        initial_bytes = _compute_disk_usage(store)
        removed_count, released_digests = store.index.run_deletion(_delete_entries, scope)
        # Clearing every scope removes all blob files, not only those of the deleted entries. If a corrupt
        # index was recreated, no entry refers to the earlier blobs.
        if scope is None:
            released_digests = {
                name
                for name in atomic_files.list_directory(store.blobs.directory)
                if atomic_files.TEMPORARY_SUFFIX not in name
            }
        store.index.run_in_transaction(remove_unreferenced_blobs, store.blobs, released_digests)
        return _compact_index(store, removed_count, initial_bytes)


@contextmanager
def _open_store_for_command() -> Iterator[Store]:
    store = open_store()
    store.flush()
    try:
        yield store
    except (StoreError, OSError) as error:
        raise NbdagError(str(error)) from error


def _describe_location(records: Mapping[str, documents.DocumentRecord], scope: str) -> str:
    if not (record := documents.find_record(records, scope)):
        return scope
    location = record.path + scope.removeprefix(record.id)
    return f"{location} (replaced)" if record.is_displaced else location


def _select_entry_sizes(connection: Connection) -> list[tuple[str, str, int, list[str]]]:
    query = f"""SELECT CAST(document AS BLOB), task, {DATA_SIZE_SQL}, {BLOB_DIGESTS_SQL}
        FROM {index_rows.USED_RESULTS} WHERE document NOT NULL"""
    rows = connection.execute(query).fetchall()
    return [
        (index_rows.decode_scope(scope), str(task), size, blobs.split()) for scope, task, size, blobs in rows
    ]


def _delete_entries(connection: Connection, scope: str | None) -> tuple[int, set[str]]:
    scope_filter = "WHERE ?1 IS NULL OR document = ?1"
    arguments = (None if scope is None else index_rows.encode_scope(scope),)
    query = f"SELECT {BLOB_DIGESTS_SQL} FROM {index_rows.USED_RESULTS} {scope_filter}"
    rows: Iterable[tuple[str]] = connection.execute(query, arguments).fetchall()
    released_digests = {digest for (blobs,) in rows for digest in blobs.split()}
    removed_count = connection.execute(f"DELETE FROM uses {scope_filter}", arguments).rowcount
    index_rows.delete_unused_results(connection)
    return removed_count, released_digests


def _compact_index(store: Store, removed_count: int, initial_bytes: int) -> CleanupResult:
    store.index_cache.invalidate_all()
    with suppress(StoreError):  # VACUUM fails on a full disk
        store.index.run_with_connection(Connection.execute, "VACUUM")
    return CleanupResult(removed_count, max(0, initial_bytes - _compute_disk_usage(store)))


def _compute_disk_usage(store: Store) -> int:
    """Return the size of the records and blobs in bytes, excluding the index's free pages."""
    query = f"SELECT total({DATA_SIZE_SQL}) FROM results WHERE id IN (SELECT result FROM uses)"
    [(data_bytes,)] = store.index.run_with_connection(lambda connection: connection.execute(query).fetchall())
    return int(data_bytes) + sum(
        store.blobs.get_size(name) or 0 for name in atomic_files.list_directory(store.blobs.directory)
    )
