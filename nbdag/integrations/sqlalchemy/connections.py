"""The state of SQLAlchemy's engines, connections and sessions. Inspecting one opens no connection."""

import inspect
import io
import os
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

from nbdag.integrations.sqlite3.connections import PRODUCT as SQLITE
from nbdag.integrations.sqlite3.connections import get_connection_state as get_sqlite_state
from nbdag.observe.database_access import STATEMENT_EVENT, DatabaseStatement
from nbdag.observe.extension_points import EVENT_TARGETS, EventTarget
from nbdag.serialization.connections import ConnectionState, compute_address_digest, register_connection_type
from nbdag.serialization.extension_points import REDUCERS
from nbdag.serialization.reconstructors import close_handle
from nbdag.serialization.reduction import Reduction, ReductionProxy

PRODUCTS_BY_DIALECT = {"postgresql": "PostgreSQL", "mysql": "MySQL", "mssql": "SQL Server"}
DIALECT_FUNCTIONS = frozenset({"regexp", "floor"})  # SQLAlchemy defines these on each SQLite connection.


def _get_engine_address(engine: Any) -> ConnectionState:
    """Return the part of the state of `engine` that is fixed when the engine is created."""
    url, dialect = engine.url, engine.dialect
    # private API: sqlalchemy.pool:Pool._creator
    creator = engine.pool._creator
    is_default_creator = getattr(creator, "__module__", "") == "sqlalchemy.engine.create"
    arguments = inspect.getclosurevars(creator).nonlocals if is_default_creator else {}
    # `cparams` includes the `connect_args` of `create_engine`.
    parameters = dict(arguments.get("cparams", ()))
    if dialect.name == "sqlite" and dialect.driver == "pysqlite" and is_default_creator:
        path = arguments["cargs_tup"][0]  # SQLAlchemy has made the path absolute, unless it is a URI.
        is_in_memory = ":memory:" in path or "mode=memory" in path
        if parameters.get("uri"):
            path = unquote(urlsplit(path).path)
        paths = () if is_in_memory else (os.path.realpath(path),)
        return ConnectionState(SQLITE, (compute_address_digest(parameters),), paths)
    address = url.translate_connect_args() | {"driver": url.drivername} | dict(url.query)
    is_file = url.database and not url.host and os.path.isfile(url.database)
    return ConnectionState(
        PRODUCTS_BY_DIALECT.get(dialect.name, dialect.name),
        (compute_address_digest(address), compute_address_digest(parameters)),
        (os.path.realpath(url.database),) if is_file else (),
        server_database=url.database or "",
        has_opaque_state=True,
    )


def _get_engine_state(engine: Any, active_connections: Iterable[Any] = ()) -> ConnectionState:
    """Return the state of `engine`. `active_connections` are driver connections checked out of its pool."""
    state = _get_engine_address(engine)
    options = type(engine.pool).__name__, dict(engine.get_execution_options())
    if state.server_database is not None:
        return state._replace(session=(*state.session, options))
    driver_states = [
        driver_state
        for connection in (*active_connections, *_list_pooled_connections(engine.pool))
        if (driver_state := get_sqlite_state(connection, DIALECT_FUNCTIONS))
    ]
    # `session[0]` of an SQLite connection's state lists its databases. The two lists that a new connection
    # has are ignored, so that opening a connection does not change the engine's state: `[]` for an empty
    # in-memory database, and `[('main', '')]` for a single database file.
    contents = {str(other.session[0]) for other in driver_states} - {"[]", "[('main', '')]"}
    paths = (path for other in (state, *driver_states) for path in other.database_paths)
    has_listeners = engine._has_events or any(  # private API: sqlalchemy.engine:Engine._has_events
        not getattr(listener, "__module__", "").startswith("sqlalchemy.")
        for listener in (*engine.pool.dispatch.connect, *engine.pool.dispatch.checkout)
    )
    return state._replace(
        session=(*state.session, options, sorted(contents)),
        database_paths=tuple(dict.fromkeys(paths)),
        has_opaque_state=has_listeners or any(other.has_opaque_state for other in driver_states),
        has_uncommitted_writes=any(other.has_uncommitted_writes for other in driver_states),
    )


def _list_pooled_connections(pool: Any) -> list[Any]:
    attributes = vars(pool)
    if "_pool" in attributes:  # The pool is a `QueuePool`.
        records = list(attributes["_pool"].queue)
    elif "_conn" in attributes and "_all_conns" in attributes:  # The pool is a `SingletonThreadPool`.
        records = [getattr(attributes["_conn"], "current", lambda: None)()]
    else:  # The pool is a `StaticPool`, or keeps no connection.
        records = [attributes.get("connection")]
    return [record.dbapi_connection for record in records if record and record.dbapi_connection]


def _get_connection_state(connection: Any) -> ConnectionState | None:
    if connection.closed:
        return None
    state = _get_engine_state(connection.engine, _list_driver_connections([connection]))
    return state._replace(session=(*state.session, dict(connection.get_execution_options())))


def _get_session_state(session: Any) -> ConnectionState | None:
    if session.bind is None or session.binds:
        return None
    transaction = session.get_transaction()
    # private API: sqlalchemy.orm:SessionTransaction()._connections
    connections = [entry[0] for entry in transaction._connections.values()] if transaction else []
    if session.bind is not session.bind.engine:
        connections.append(session.bind)
    state = _get_engine_state(session.bind.engine, _list_driver_connections(connections))
    return state._replace(
        session=(*state.session, session.autoflush, session.expire_on_commit),
        has_uncommitted_writes=state.has_uncommitted_writes
        or bool(session.new or session.dirty or session.deleted),
    )


def _list_driver_connections(connections: Iterable[Any]) -> list[Any]:
    return [
        connection.connection.dbapi_connection
        for connection in connections
        if not (connection.closed or connection.invalidated)
    ]


def _reduce_closed_connection(connection: Any) -> Reduction | None:
    """Reduce a closed `connection` so that loading it does not contact the database.

    Loading creates a `Connection` with a `BytesIO` in place of the driver's connection, and closes it.
    """
    if not connection.closed:
        return None
    placeholder = ReductionProxy(io.BytesIO, ())
    return close_handle, (ReductionProxy(type(connection), (connection.engine, placeholder, False)), "close")


def _describe_checkout(engine: Any) -> DatabaseStatement:
    return DatabaseStatement(_get_engine_address(engine), "")


def _describe_statement(
    connection: Any, _dialect: object, _constructor: object, statement: object, *_: object
) -> DatabaseStatement:
    return DatabaseStatement(_get_engine_address(connection.engine), str(statement))


register_connection_type("sqlalchemy.Engine", _get_engine_state)
register_connection_type("sqlalchemy.Connection", _get_connection_state)
register_connection_type("sqlalchemy.Session", _get_session_state)
REDUCERS.register("sqlalchemy.Connection", _reduce_closed_connection, inherited=False)
for _class_name, _method_name, _describe in (
    ("Engine", "raw_connection", _describe_checkout),
    ("Connection", "_execute_context", _describe_statement),
):
    EVENT_TARGETS.register(
        EventTarget("sqlalchemy.engine.base", _class_name, _method_name, (_describe,)), STATEMENT_EVENT
    )
