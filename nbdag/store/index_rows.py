"""Encode cache entries as checksummed rows of the index, and query them.

A row of `results` holds an encoded execution record with its cache key, and names no notebook or task. A row
of `uses` records which task of which document last used that result, and when.

The timestamp `used` orders a task's entries, and the entries with the latest timestamp are the task's current
ones. The column `item` is 1 for the result of one item of a `map=` task. All items of one run of a map get
the same timestamp, so they are all current together.
"""

from collections.abc import Sequence
from itertools import chain
from sqlite3 import Connection, DatabaseError
from typing import Any

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from nbdag.store.entry import CacheEntry

type Row = tuple[object, ...]
type EntryRows = tuple[Row, Row]  # The items are a row of `uses` and a row of `results`.

MAX_ROWS_PER_STATEMENT = 99
MAX_SHARED_ENTRIES = 64

TABLES = (
    """CREATE TABLE results (id INTEGER PRIMARY KEY, key TEXT, variant TEXT, size INTEGER, blobs TEXT,
        checksum TEXT, data BLOB)""",
    """CREATE TABLE uses (document BLOB, task TEXT, key TEXT, variant TEXT, item INTEGER, used INTEGER,
        result INTEGER, checksum TEXT, UNIQUE (document, task, key, variant))""",
    "CREATE INDEX uses_by_time ON uses (document, task, item, used)",
    "CREATE INDEX uses_by_key ON uses (key)",
)
USED_RESULTS = "uses LEFT JOIN results ON results.id = uses.result"

_ENTRY_COLUMNS_SQL = "uses.result, uses.checksum, uses.key, uses.variant, size, blobs, results.checksum, data"
_TASK_FILTER_SQL = "WHERE document = ?1 AND task = ?2"
_UNIQUE_KEY_FILTER_SQL = f"{_TASK_FILTER_SQL} AND key = ?3 AND variant = ?4"
_SELECT_BY_KEY_SQL = f"""
    SELECT NOT item AND used = (SELECT max(used) FROM uses {_TASK_FILTER_SQL} AND item = 0),
        {_ENTRY_COLUMNS_SQL}
    FROM {USED_RESULTS} {_TASK_FILTER_SQL} AND uses.key = ?3 ORDER BY used DESC"""
_SELECT_NEWEST_SQL = f"""
    SELECT 1, {_ENTRY_COLUMNS_SQL}
    FROM {USED_RESULTS} {_TASK_FILTER_SQL} AND item = 0 ORDER BY used DESC LIMIT 1"""
_SELECT_SHARED_SQL = f"""
    SELECT CAST(document AS BLOB), task, {_ENTRY_COLUMNS_SQL}
    FROM (SELECT * FROM uses WHERE key = ?3 AND document NOT NULL AND NOT (document = ?1 AND task = ?2)
        ORDER BY document = ?1 DESC, task = ?2 DESC, used DESC LIMIT {MAX_SHARED_ENTRIES}) AS uses
    LEFT JOIN results ON results.id = uses.result ORDER BY document = ?1 DESC, task = ?2 DESC, used DESC"""
_SELECT_SINGLE_ENTRIES_SQL = f"""
    SELECT task, {_ENTRY_COLUMNS_SQL}
    FROM (SELECT task, key, variant, item, result, checksum, count(*) AS entry_count
        FROM uses WHERE document = ? GROUP BY task) AS uses
    LEFT JOIN results ON results.id = uses.result AND entry_count = 1 AND item = 0 AND length(data) < 10000"""
_UPDATE_LAST_USED_SQL = f"""
    UPDATE uses SET used = max(used, CASE WHEN item THEN ?5 ELSE ?6 END) {_UNIQUE_KEY_FILTER_SQL}"""


def encode_scope(scope: str) -> bytes:
    """Encode `scope`, which is a path and may contain lone surrogates."""
    return scope.encode("utf-8", "surrogatepass")


def decode_scope(document: bytes) -> str:
    return document.decode("utf-8", "surrogatepass")


def get_unique_key(entry: CacheEntry) -> Row:
    return encode_scope(entry.scope), entry.task, entry.key, entry.variant


def encode_rows(entry: CacheEntry, is_map_item: bool, timestamp_ns: int) -> EntryRows:
    scope, task, key, variant, data, blob_digests, size_bytes = entry
    document = encode_scope(scope)
    blobs = " ".join(blob_digests)
    result_checksum = _compute_result_checksum(key, variant, size_bytes, blobs, data)
    # `result_id` is derived from the result's checksum. Tasks with equal results thus share a row of
    # `results`, and a task that stores a different result gets a new row instead of overwriting the shared
    # one.
    result_id = int(result_checksum, 16) >> 1
    use_checksum = _compute_use_checksum(task, result_id)
    return (
        (document, task, key, variant, int(is_map_item), timestamp_ns, result_id, use_checksum),
        (result_id, key, variant, size_bytes, blobs, result_checksum, data),
    )


def select_entries(
    connection: Connection, scope: str, task: str, key: str | None
) -> tuple[list[CacheEntry], CacheEntry | None]:
    """Return the valid entries with `key`, and the task's newest entry if it is among them.

    If `key` is None, select only the newest entry.
    """
    if key is None:
        cursor = connection.execute(_SELECT_NEWEST_SQL, (encode_scope(scope), task))
    else:
        cursor = connection.execute(_SELECT_BY_KEY_SQL, (encode_scope(scope), task, key))
    entries = []
    newest_entry = None
    for is_newest, *columns in cursor.fetchall():
        entry = _decode_verified_row(scope, (task, *columns))
        if entry and key in (None, entry.key):
            entries.append(entry)
            if is_newest:
                newest_entry = entry
    return entries, newest_entry


def select_shared_entries(connection: Connection, scope: str, task: str, key: str) -> list[CacheEntry]:
    """Return the entries with `key` of all other tasks.

    The entries in `scope` come first, followed by the entries of tasks named `task` in other scopes.
    """
    # Most keys are new, and this check costs a fifth of `_SELECT_SHARED_SQL`.
    if not connection.execute("SELECT 1 FROM uses WHERE key = ? LIMIT 1", (key,)).fetchall():
        return []
    rows = connection.execute(_SELECT_SHARED_SQL, (encode_scope(scope), task, key)).fetchall()
    entries = (_decode_verified_row(decode_scope(document), columns) for document, *columns in rows)
    return [entry for entry in entries if entry and entry.key == key]


def select_single_entries(connection: Connection, scope: str) -> dict[str, CacheEntry | None]:
    """Map each task of `scope` to its only entry, or to None.

    A task maps to None if it has several entries, if its entry is large, or if its entry is a map item.
    """
    rows = connection.execute(_SELECT_SINGLE_ENTRIES_SQL, (encode_scope(scope),)).fetchall()
    return {row[0]: _decode_verified_row(scope, row) for row in rows}


def select_map_items(connection: Connection, scope: str, task: str) -> list[CacheEntry]:
    """Return the items of the latest run of the map `task`."""
    query = f"""SELECT task, {_ENTRY_COLUMNS_SQL} FROM {USED_RESULTS} {_TASK_FILTER_SQL}
        AND item AND used = (SELECT max(used) FROM uses {_TASK_FILTER_SQL} AND item)"""
    rows = connection.execute(query, (encode_scope(scope), task)).fetchall()
    return [entry for row in rows if (entry := _decode_verified_row(scope, row))]


def list_encoded_records(connection: Connection, scope: str) -> list[bytes]:
    """Return the data of every valid entry of `scope`."""
    query = f"SELECT task, {_ENTRY_COLUMNS_SQL} FROM {USED_RESULTS} WHERE document = ?"
    rows = connection.execute(query, (encode_scope(scope),)).fetchall()
    return [entry.data for row in rows if (entry := _decode_verified_row(scope, row))]


def insert_rows(connection: Connection, entry_rows: Sequence[EntryRows]) -> None:
    if entry_rows:
        use_rows, result_rows = zip(*entry_rows, strict=True)
        _insert_into_table(connection, "results", result_rows)
        _insert_into_table(connection, "uses", use_rows)
        # If corruption has left the keys of a B-tree page unsorted, SQLite inserts a row without an error,
        # but no lookup finds the row. The `DatabaseError` below makes `IndexDatabase` recreate the file and
        # insert the rows again.
        result_ids = {row[0] for row in result_rows}
        query = f"SELECT count(*) FROM results WHERE id IN ({','.join('?' * len(result_ids))})"
        if connection.execute(query, tuple(result_ids)).fetchall() != [(len(result_ids),)]:
            raise DatabaseError("an inserted row of `results` cannot be found")


def update_last_used(connection: Connection, updates: Sequence[Row]) -> None:
    """Set the column `used` of the rows that `updates` identify.

    Each update holds the four fields of `get_unique_key`, the timestamp to set if the row is a map item, and
    the timestamp to set otherwise.
    """
    if updates:
        connection.executemany(_UPDATE_LAST_USED_SQL, updates)


def delete_entry(connection: Connection, entry: CacheEntry) -> None:
    """Delete the result of `entry`, for every task that uses it."""
    query = f"DELETE FROM uses WHERE result IN (SELECT result FROM uses {_UNIQUE_KEY_FILTER_SQL})"
    connection.execute(query, get_unique_key(entry))
    delete_unused_results(connection)


def delete_uses(connection: Connection, unique_keys: Sequence[Row]) -> None:
    if unique_keys:
        connection.executemany(f"DELETE FROM uses {_UNIQUE_KEY_FILTER_SQL}", unique_keys)


def delete_unused_results(connection: Connection) -> None:
    connection.execute("DELETE FROM results WHERE id NOT IN (SELECT result FROM uses WHERE result NOT NULL)")


def record_size_increase(connection: Connection, size_bytes: int) -> tuple[int, int]:
    """Add `size_bytes` to the number of bytes stored since the last garbage collection.

    Return that number of bytes and the time of that collection.
    """
    connection.execute("UPDATE upkeep SET grown = grown + ?", (size_bytes,))
    [(growth_bytes, collected_at)] = connection.execute("SELECT total(grown), total(collected) FROM upkeep")
    return int(growth_bytes), int(collected_at)


def _insert_into_table(connection: Connection, table: str, rows: Sequence[Row]) -> None:
    # One statement inserts all `rows`. `executemany` would release the GIL for each row, and would have to
    # wait each time to reacquire the GIL from a thread that is running a task.
    row_placeholder = f"({','.join('?' * len(rows[0]))})"
    statement = f"INSERT OR REPLACE INTO {table} VALUES {','.join([row_placeholder] * len(rows))}"
    connection.execute(statement, tuple(chain.from_iterable(rows)))


def _decode_verified_row(scope: str, row: Sequence[Any]) -> CacheEntry | None:
    """Return the entry in `row`, or None if either of its checksums does not match."""
    task, result_id, use_checksum, key, variant, size_bytes, blobs, result_checksum, data = row
    if (
        isinstance(data, bytes)
        and result_checksum == _compute_result_checksum(key, variant, size_bytes, blobs, data)
        and use_checksum == _compute_use_checksum(task, result_id)
    ):
        return CacheEntry(scope, task, key, variant, data, tuple(blobs.split()), size_bytes)
    return None


def _compute_result_checksum(key: str, variant: str, size_bytes: int, blobs: str, data: bytes) -> str:
    return xxh3_64_hexdigest(data, xxh3_64_intdigest(f"{key}\0{variant}\0{size_bytes}\0{blobs}".encode()))


def _compute_use_checksum(task: str, result_id: int) -> str:
    return xxh3_64_hexdigest(str(task).encode(), result_id)
