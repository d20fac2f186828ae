"""DuckDB's views, and its in-memory databases that are shared within the process."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import UsedDatabase
from nbdag.integrations.duckdb.connections import PRODUCT, get_connection_state
from nbdag.observe.context import ObservationContext
from nbdag.observe.database_access import SHARED_CONNECTIONS, STATEMENT_WATCHERS, SharedConnection
from nbdag.observe.extension_points import EXTERNAL_EFFECT_DETECTORS
from nbdag.serialization.connections import ConnectionState

SHARED_DATABASE_PATTERN = re.compile(r":default:|:memory:\w")
VIEWS_QUERY = "select view_name, sql from duckdb_views() where not internal"

# `_add_views` passes the definitions of a connection's views to a `StatementLog`, which records the SQL that
# a task executes. Each connection maps to the latest such log, so that the views are not queried again for
# each statement.
_latest_logs: WeakKeyDictionary[Any, object] = WeakKeyDictionary()


def _detect_shared_in_memory_database(context: ObservationContext) -> Iterator[Reason]:
    if any(map(SHARED_DATABASE_PATTERN.match, context.string_literals)):
        yield UsedDatabase()


def _uses_default_connection(context: ObservationContext) -> bool:
    names = (unit.resolve_library_name(call.path) for unit in context.code_units for call in unit.facts.calls)
    return any(name and name.lstrip("_").startswith("duckdb.") and ".connect" not in name for name in names)


def _list_default_connection() -> list[object]:
    """Return the default connection in a list, or [] if it is still in its initial state."""
    connection = sys.modules["duckdb"].default_connection()
    state = get_connection_state(connection) or ConnectionState(PRODUCT)
    return [connection] if state.session or state.has_pending_rows else []


def _add_views(connection: Any, _method_name: str, log: Any) -> None:
    if _latest_logs.get(connection) is not log:
        with suppress(sys.modules["duckdb"].Error):  # The connection is closed, or has rows to fetch.
            log.add_views(connection.sql(VIEWS_QUERY).fetchall())
            _latest_logs[connection] = log


STATEMENT_WATCHERS.register("duckdb.DuckDBPyConnection", _add_views)
EXTERNAL_EFFECT_DETECTORS.register("duckdb", _detect_shared_in_memory_database)
SHARED_CONNECTIONS.register(
    "DuckDB's default database", SharedConnection(_uses_default_connection, _list_default_connection)
)
