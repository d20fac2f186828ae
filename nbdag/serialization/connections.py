"""Describes database connections and lazy data sets, which refer to data that they do not contain."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from nbdag.core.registry import TypeExtensionPoint
from nbdag.core.secrets import is_secret, redact_literals
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.errors import UnpicklableValueError
from nbdag.serialization.extension_points import STORAGE_REDUCERS

PASSWORD_PARAMETER_NAMES = ("password", "passwd", "pwd", "secret", "token")


class ConnectionState(NamedTuple):
    """The state that determines a query's result on a connection. Pools and statement caches are omitted."""

    product: str  # The product is a display name, such as "PostgreSQL".
    # `session` is part of the fingerprint. It holds the server address, options and digests of in-memory
    # tables.
    session: tuple[object, ...] = ()
    database_paths: tuple[str, ...] = ()  # The paths are absolute. Observers track the files' content.
    server_database: str | None = None  # This is the name of the database if a server hosts it.
    # This is true if the connection has state that cannot be inspected. The cache key then includes the cells
    # that used the connection, since those cells could have set the state.
    has_opaque_state: bool = False
    # This is true if an open transaction has written to one of `database_paths`.
    has_uncommitted_writes: bool = False
    has_pending_rows: bool = False
    # This query returns no rows, but has the same columns as the cursor's latest query. A restore executes
    # this query to reproduce `cursor.description`.
    description_query: str = ""
    # These are the names of the database's tables. In DuckDB, `select * from df` reads the Python variable
    # `df` only if no table is named `df`, so a name in this set does not count as a read of a variable.
    table_names: frozenset[str] = frozenset()

    def list_relative_paths(self) -> list[str]:
        """Return `database_paths`, relative to the working directory if they are inside it."""
        return [path.removeprefix(os.getcwd() + os.sep) for path in self.database_paths]


# Each function returns None for a closed connection, and may raise `UnpicklableValueError`.
CONNECTIONS = TypeExtensionPoint[Callable[[Any], ConnectionState | None]]()
# Each function returns the paths, glob patterns and URLs that a lazy value reads when it is evaluated.
DATA_SOURCES = TypeExtensionPoint[Callable[[Any], Iterable[str]]]()


def register_connection_type(target: type | str, get_state: Callable[[Any], ConnectionState | None]) -> None:
    """Fingerprint the instances of `target` by `get_state`. Storing an open connection is refused."""

    def reject_open_connection(connection: Any) -> None:
        if state := get_state(connection):
            raise UnpicklableValueError(f"an open connection to {state.product}")

    CONNECTIONS.register(target, get_state)
    STORAGE_REDUCERS.register(target, reject_open_connection)


def compute_address_digest(parameters: Mapping[str, object]) -> str:
    """Return a digest of the connection `parameters` that depends on no password, token or key.

    Two users who connect to one address with different passwords therefore get the same digest.
    """
    return compute_repr_digest(
        sorted(
            (name, _describe_parameter(name, value))
            for name, value in parameters.items()
            if value is not None and not name.lower().endswith(PASSWORD_PARAMETER_NAMES)
        )
    )


def _describe_parameter(name: str, value: object) -> object:
    if isinstance(value, str):
        # A parameter such as `odbc_connect` or `dsn` is a whole connection string, with a password inside.
        redacted = redact_literals(value, is_source=False)
        return "" if is_secret(name, redacted) else redacted
    return value if isinstance(value, int | float) else type(value).__name__


def build_description_query(columns: Iterable[tuple[str, str]]) -> str:
    """Return a query with no rows whose columns have the names and SQL expressions in `columns`."""
    selections = [f"{expression} as {quote_identifier(name)}" for name, expression in columns]
    return f"select {', '.join(selections)} where 0 = 1" if selections else ""


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def is_connection(value: object) -> bool:
    """Return whether an integration has registered the type of `value` in `CONNECTIONS`."""
    value_type: Any = type(value)
    return CONNECTIONS.find(value_type) is not None
