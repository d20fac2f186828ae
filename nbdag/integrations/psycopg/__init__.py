"""The integration for psycopg: fingerprints a connection by its address, and observes its statements."""

import inspect
from typing import Any

from nbdag.observe.database_access import STATEMENT_EVENT, DatabaseStatement
from nbdag.observe.extension_points import EVENT_TARGETS, EventTarget
from nbdag.serialization.connections import (
    ConnectionState,
    build_description_query,
    compute_address_digest,
    register_connection_type,
)

PRODUCT = "PostgreSQL"


def _get_connection_state(connection: Any) -> ConnectionState:
    if connection.closed:
        return ConnectionState(PRODUCT, ("closed",))
    info = connection.info
    address_digest = compute_address_digest(info.get_parameters() | {"host": info.host, "port": info.port})
    options = connection.autocommit, connection.row_factory
    return ConnectionState(
        PRODUCT, (address_digest, options), server_database=info.dbname, has_opaque_state=True
    )


def _get_cursor_state(cursor: Any) -> ConnectionState:
    state = _get_connection_state(cursor.connection)
    has_rows = not cursor.closed and cursor.description is not None
    # A restore reproduces `cursor.description` by executing `description_query`, which is not possible for an
    # asynchronous cursor. Such a cursor is therefore reported as having unfetched rows whenever it has a
    # result set.
    is_async = inspect.iscoroutinefunction(cursor.execute)
    columns = (
        [(column.name, f"null::{column.type_display}") for column in cursor.description] if has_rows else []
    )
    return state._replace(
        session=(*state.session, cursor.row_factory, cursor.closed),
        has_pending_rows=has_rows and (is_async or cursor.rownumber != cursor.rowcount),
        description_query=build_description_query(columns),
    )


def _describe_statement(cursor: Any, query: Any, *_: object) -> DatabaseStatement:
    text = query.as_string(cursor) if hasattr(query, "as_string") else str(query)
    return DatabaseStatement(_get_connection_state(cursor.connection), text)


register_connection_type("psycopg.BaseConnection", _get_connection_state)
register_connection_type("psycopg.BaseCursor", _get_cursor_state)
# Every kind of cursor calls `_convert_query` for `execute`, `executemany`, `stream` and `copy`.
EVENT_TARGETS.register(
    EventTarget("psycopg._cursor_base", "BaseCursor", "_convert_query", (_describe_statement,)),
    STATEMENT_EVENT,
)
