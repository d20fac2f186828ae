"""Report the statements of an SQLite connection, with their bound parameters, through its trace callback."""

import gc
import sqlite3
from contextlib import suppress
from typing import TYPE_CHECKING

from nbdag.observe.database_access import STATEMENT_WATCHERS

if TYPE_CHECKING:
    from nbdag.observe.sql_statements import StatementLog

VIEWS_QUERY = """
    select name, sql from sqlite_schema where type = 'view'
    union all select name, sql from sqlite_temp_schema where type = 'view'
"""


def list_callbacks(connection: sqlite3.Connection) -> list[object]:
    """Return the trace, progress and authorizer callbacks of `connection`, which no attribute exposes."""
    factories = type(connection), connection.row_factory, connection.text_factory
    return [
        referent
        for referent in gc.get_referents(connection)
        if callable(referent) and referent not in factories and not hasattr(referent, "cache_info")
    ]


def remove_statement_callback(connection: sqlite3.Connection) -> None:
    """Remove the callback that `_watch_statements` installed, but never a callback of the user.

    The traced connections are not kept in a list, because a strong reference would keep a connection open and
    so delay the release of its file lock.
    """
    if any(map(_is_statement_callback, list_callbacks(connection))):
        with suppress(sqlite3.ProgrammingError):  # The connection belongs to another thread.
            connection.set_trace_callback(None)


def _is_statement_callback(callback: object) -> bool:
    return getattr(callback, "__qualname__", None) == "StatementLog.record_statement"


def _watch_statements(
    receiver: sqlite3.Connection | sqlite3.Cursor, method_name: str, log: StatementLog
) -> None:
    connection = receiver.connection if isinstance(receiver, sqlite3.Cursor) else receiver
    callbacks = list_callbacks(connection)
    # During `executemany`, SQLite would call the trace callback for each row of parameters, so the callback
    # is removed.
    if method_name == "executemany":
        remove_statement_callback(connection)
    elif log.record_statement not in callbacks and all(map(_is_statement_callback, callbacks)):
        with suppress(sqlite3.Error):  # The task's own statement will raise the same error.
            connection.set_trace_callback(None)
            rows = sqlite3.Cursor(connection).execute(VIEWS_QUERY).fetchall()
            log.add_views((_decode_text(name), _decode_text(definition)) for name, definition in rows)
            connection.set_trace_callback(log.record_statement)


def _decode_text(value: object) -> str:
    """Convert `value`, whose type depends on the connection's `text_factory`."""
    return value.decode(errors="replace") if isinstance(value, bytes | bytearray) else str(value)


STATEMENT_WATCHERS.register("sqlite3.Connection", _watch_statements)
STATEMENT_WATCHERS.register("sqlite3.Cursor", _watch_statements)
