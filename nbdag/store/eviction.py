"""Garbage collection of the local cache: evicts entries above the size limit, and removes unused blobs.

Only two kinds of entry are evicted. An entry is superseded if its task has a more recently used entry, and
unreachable if its task or its document no longer exists.
"""

import os
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from sqlite3 import Connection

from nbdag.core import atomic_files
from nbdag.store import index_rows
from nbdag.store.blobs import BlobStore
from nbdag.store.index_database import IndexDatabase
from nbdag.store.orphaned_results import ReachabilityCheck
from nbdag.store.size_limit import get_size_limit

# An unreferenced blob younger than this is kept, because its entry may not be committed yet.
ORPHAN_GRACE_SECONDS = 3600

# A corrupt row may hold NULL or a value of the wrong type. These expressions convert such a value, so that
# the row can be evicted without raising a type error.
BLOB_DIGESTS_SQL = "ifnull(CAST(blobs AS TEXT), '')"
DATA_SIZE_SQL = "ifnull(length(data), 0)"

_SELECT_OLDEST_FIRST_SQL = f"""
    SELECT uses.rowid, result, {BLOB_DIGESTS_SQL}, {DATA_SIZE_SQL},
        used < (SELECT max(used) FROM uses AS other
        WHERE other.document = uses.document AND other.task = uses.task AND other.item = uses.item),
        ifnull(CAST(document AS BLOB), x''), task
    FROM {index_rows.USED_RESULTS} ORDER BY used"""


def evict_and_sweep(index: IndexDatabase, blobs: BlobStore, limit_bytes: int | None = None) -> int:
    """Evict superseded and unreachable entries, oldest first, until the cache fits `limit_bytes`.

    Then remove the unreferenced blobs, and return the number of results that were removed.
    """
    # Entries and blobs are removed in separate transactions, so that a kill in between leaves unreferenced
    # blobs, never entries with missing blobs.
    evicted_count, released_digests = index.run_deletion(
        _evict_entries, blobs, get_size_limit() if limit_bytes is None else limit_bytes
    )
    index.run_in_transaction(remove_unreferenced_blobs, blobs, released_digests)
    return evicted_count


def remove_unreferenced_blobs(
    connection: Connection, blobs: BlobStore, released_digests: Collection[str]
) -> None:
    """Remove unreferenced files: `released_digests` immediately, and others after the grace period."""
    referenced_digests = {
        digest
        for (text,) in connection.execute(f"SELECT {BLOB_DIGESTS_SQL} FROM results")
        for digest in text.split()
    }
    for name in blobs.list_unreferenced_files(referenced_digests):
        with suppress(FileNotFoundError):
            if name in released_digests or _is_past_grace_period(blobs.get_path(name)):
                blobs.remove_blob(name)


def _is_past_grace_period(path: str) -> bool:
    return time.time() - os.stat(path).st_mtime > ORPHAN_GRACE_SECONDS


def _evict_entries(connection: Connection, blobs: BlobStore, limit_bytes: int) -> tuple[int, set[str]]:
    uses = connection.execute(_SELECT_OLDEST_FIRST_SQL).fetchall()
    use_counts = Counter(result_id for _, result_id, *_ in uses)
    results = {result_id: (digests.split(), data_bytes) for _, result_id, digests, data_bytes, *_ in uses}
    reference_counts = Counter(digest for digests, _ in results.values() for digest in digests)
    sizes = {
        digest: blobs.get_size(digest) or 0
        for digest in reference_counts.keys() & atomic_files.list_directory(blobs.directory)
    }
    total_bytes = sum(sizes.values()) + sum(data_bytes for _, data_bytes in results.values())
    reachability = ReachabilityCheck()
    evicted_row_ids, released_digests = [], set()
    for row_id, result_id, digests, data_bytes, is_superseded, document, task in uses:
        if total_bytes <= limit_bytes:
            break
        if is_superseded or not reachability.is_reachable(index_rows.decode_scope(document), task):
            evicted_row_ids.append(str(row_id))
            use_counts[result_id] -= 1
            if use_counts[result_id]:  # Another task still uses this row of `results`.
                continue
            total_bytes -= data_bytes
            for digest in digests.split():
                reference_counts[digest] -= 1
                if not reference_counts[digest]:
                    released_digests.add(digest)
                    total_bytes -= sizes.get(digest, 0)
    connection.execute(f"DELETE FROM uses WHERE rowid IN ({','.join(evicted_row_ids)})")
    index_rows.delete_unused_results(connection)
    connection.execute("DELETE FROM upkeep")
    connection.execute("INSERT INTO upkeep VALUES (0, ?)", (int(time.time()),))
    return list(use_counts.values()).count(0), released_digests
