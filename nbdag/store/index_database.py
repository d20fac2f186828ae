"""The cache's SQLite file, which is created on first use and recreated if it is corrupt or deleted.

The file uses a rollback journal: WAL needs shared memory, which is unsafe on a network file system, and
saves nothing when writes are batched. Nothing is fsynced, because every row has a checksum.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

from nbdag.core import atomic_files
from nbdag.core.locks import create_lock
from nbdag.core.reasons import storage
from nbdag.core.reasons.base import Reason
from nbdag.store import index_rows
from nbdag.store.entry import FORMAT_VERSION
from nbdag.store.errors import (
    StoreError,
    create_newer_format_error,
    translate_os_error,
)

MAX_VALID_FORMAT_VERSION = 0xFFFF  # A larger version number indicates corruption.
SUPPORTS_EFFECTIVE_IDS = os.access in os.supports_effective_ids
MAX_ATTEMPTS = 3
BUSY_TIMEOUT_SECONDS = 30  # SQLite waits this long for another process's lock.

_SCHEMA_STATEMENTS = (
    *index_rows.TABLES,
    "CREATE TABLE upkeep AS SELECT 0 AS grown, CAST(strftime('%s') AS INTEGER) AS collected",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

# These error codes do not indicate damage to the index file. Any other code means that the file is corrupt.
_REASONS_BY_ERROR_CODE: dict[int, Reason] = {
    sqlite3.SQLITE_FULL: storage.DiskFull(),
    sqlite3.SQLITE_READONLY: storage.StoreReadOnly(),
    sqlite3.SQLITE_PERM: storage.StoreReadOnly(),
    sqlite3.SQLITE_CANTOPEN: storage.StoreReadOnly(),
    sqlite3.SQLITE_BUSY: storage.StoreLocked(),
    sqlite3.SQLITE_IOERR: storage.DiskFailure(),
}

# The process has one lock for all databases. The lock is held across a fork, so that no child starts in the
# middle of a transaction.
database_lock = create_lock()
_databases: WeakSet[IndexDatabase] = WeakSet()


class IndexDatabase:
    def __init__(self, path: str) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        _databases.add(self)

    def run_with_connection[T](self, action: Callable[..., T], *arguments: object) -> T:
        """Return `action(connection, *arguments)`. If the file is damaged, recreate it and retry."""
        with database_lock:
            for _ in range(MAX_ATTEMPTS):
                try:
                    return action(self._connect(), *arguments)
                except OSError as error:
                    raise translate_os_error(error) from error
                except (sqlite3.Error, UnicodeDecodeError) as error:
                    # `UnicodeDecodeError` is raised when SQLite's error message quotes corrupt bytes.
                    if not self._is_file_replaced():
                        if reason := self._find_external_cause(error):
                            raise StoreError(reason) from error
                        self.close()
                        atomic_files.try_remove_file(f"{self.path}-journal")
                        atomic_files.try_remove_file(self.path)
                    self.close()
            raise StoreError(storage.IndexCorrupt())

    def run_in_transaction[T](self, action: Callable[..., T], *arguments: object) -> T:
        """Like `run_with_connection`, but in a transaction that excludes other writers."""
        return self.run_with_connection(lambda connection: _run_transaction(connection, action, *arguments))

    def run_deletion[T](self, action: Callable[..., T], *arguments: object) -> T:
        """Like `run_in_transaction`, for an `action` that frees space and so must succeed on a full disk."""
        try:
            return self.run_in_transaction(action, *arguments)
        except StoreError as error:
            if not isinstance(error.reason, storage.DiskFull | storage.DiskFailure):
                raise
        # The disk has no space for a journal file, so the transaction is retried with the journal in memory.
        # A crash during the retry can corrupt the index, which is then recreated.
        with database_lock:
            self.run_with_connection(sqlite3.Connection.execute, "PRAGMA journal_mode = MEMORY")
            try:
                return self.run_in_transaction(action, *arguments)
            finally:
                self.close()

    def get_data_version(self) -> object:
        """Return a token that changes when another connection writes, or the file is replaced."""
        return self.run_with_connection(
            lambda connection: (connection, connection.execute("PRAGMA data_version").fetchall())
        )

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    __del__ = close

    def _connect(self) -> sqlite3.Connection:
        # The connection is reopened if the file was replaced. The old connection would otherwise mistake the
        # new file's journal, which has the same path, for its own journal.
        if self._connection and not self._is_file_replaced():
            return self._connection
        self.close()
        with suppress(FileExistsError):
            atomic_files.open_private_file(self.path, "x").close()
        self._inode = os.stat(self.path).st_ino
        connection = sqlite3.connect(
            self.path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA synchronous = OFF")
            # Truncating the journal is faster than creating one for each commit.
            connection.execute("PRAGMA journal_mode = TRUNCATE")
            version = _read_format_version(connection) or _run_transaction(connection, _create_schema)
            if version == 1:
                version = _run_transaction(connection, _migrate_from_format1)
            if FORMAT_VERSION < version <= MAX_VALID_FORMAT_VERSION:
                raise create_newer_format_error(os.path.dirname(self.path))
            if version != FORMAT_VERSION:
                raise sqlite3.DatabaseError("unknown format version")
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _is_file_replaced(self) -> bool:
        try:
            return os.stat(self.path).st_ino != self._inode
        except OSError:
            return True

    def _find_external_cause(self, error: Exception) -> Reason | None:
        code = getattr(error, "sqlite_errorcode", 0)
        if code == sqlite3.SQLITE_READONLY and os.access(
            self.path, os.W_OK, effective_ids=SUPPORTS_EFFECTIVE_IDS
        ):
            return None  # The file is writable, so a damaged header has marked it as read-only.
        return _REASONS_BY_ERROR_CODE.get(code & 0xFF)


def _run_transaction[T](connection: sqlite3.Connection, action: Callable[..., T], *arguments: object) -> T:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        return action(connection, *arguments)


def _read_format_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchall()[0][0])


def _create_schema(connection: sqlite3.Connection) -> int:
    if not _read_format_version(connection):  # another process may have created the schema already
        for statement in _SCHEMA_STATEMENTS:
            connection.execute(statement)
    return _read_format_version(connection)


def _migrate_from_format1(connection: sqlite3.Connection) -> int:
    from nbdag.store.format1 import migrate_index

    if _read_format_version(connection) == 1:  # another process may have migrated the index already
        migrate_index(connection)
    return _read_format_version(connection)


def _close_connections_after_fork() -> None:
    for database in _databases:
        database.close()  # SQLite forbids carrying a connection across a fork
    database_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=database_lock.acquire,
        after_in_parent=database_lock.release,
        after_in_child=_close_connections_after_fork,
    )
