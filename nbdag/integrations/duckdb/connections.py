"""The state of a DuckDB connection, as its differences from a new connection to an empty database."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from nbdag.observe.files.database_files import CONTENT_HASHERS
from nbdag.serialization.connections import (
    ConnectionState,
    build_description_query,
    quote_identifier,
    register_connection_type,
)
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.errors import UnpicklableValueError

PRODUCT = "DuckDB"
IN_MEMORY = "database_name in (select database_name from duckdb_databases() where path is null)"
# The field `scope` is a condition that selects the databases.
DEFINITIONS_QUERY = """
    select 'table', database_name, schema_name, table_name, sql from duckdb_tables() where {scope}
    union all select 'view', database_name, schema_name, view_name, sql
        from duckdb_views() where not internal and {scope}
    union all select 'schema', database_name, schema_name, '', ''
        from duckdb_schemas() where not internal and {scope}
    union all select 'index', database_name, schema_name, index_name, sql
        from duckdb_indexes() where {scope}
    union all select 'sequence', database_name, schema_name, sequence_name, sql
        from duckdb_sequences() where {scope}
    union all select 'type', database_name, schema_name, type_name, concat(logical_type, labels::text)
        from duckdb_types() where not internal and {scope}
    union all select 'variable', '', '', name, concat(type, value) from duckdb_variables()
    union all select 'statement', '', '', name, statement from duckdb_prepared_statements()
    union all select 'secret', '', '', name, type from duckdb_secrets() where not persistent
    order by all
"""
FUNCTIONS_QUERY = (
    "select distinct function_name, concat(parameters::text, macro_definition) from duckdb_functions()"
)
TABLE_NAMES_QUERY = """
    select table_name from duckdb_tables()
    where temporary or (database_name = current_database() and schema_name = current_schema())
"""
COMMENTS_QUERY = """
    select table_name, '', comment from duckdb_tables() where comment is not null
    union all select view_name, '', comment from duckdb_views() where comment is not null
    union all select table_name, column_name, comment from duckdb_columns() where comment is not null
    order by all
"""
AMBIGUOUSLY_HASHED_TYPES = frozenset({"array", "interval", "list", "map", "struct", "union"})
SETTINGS_QUERY = "select name, value from duckdb_settings() where name <> 'temp_directory'"
# When a Python object such as a DataFrame is registered as a view, the view's definition refers to that
# object by a random name that matches this pattern.
REGISTERED_SOURCE_PATTERN = re.compile(r"__duckdb_source_\w+")

# Each connection maps to a pair from its latest successful inspection: DuckDB's count of the statements that
# could have changed the connection's state, and the `ConnectionState` itself.
_latest_states: WeakKeyDictionary[Any, tuple[int, ConnectionState]] = WeakKeyDictionary()


def get_connection_state(connection: Any) -> ConnectionState | None:
    duckdb = sys.modules["duckdb"]
    try:
        # private API: duckdb._seam:catalog_version
        statement_count = duckdb._seam.catalog_version(connection)
        state = _inspect_connection(connection)
        _latest_states[connection] = statement_count, state
    except duckdb.ResourceInUseException:
        # DuckDB refuses the inspecting query, which would discard the rows that were not fetched yet.
        latest_count, state = _latest_states.get(connection, (-1, ConnectionState(PRODUCT)))
        if latest_count != statement_count:
            raise UnpicklableValueError("a DuckDB connection with rows that were not fetched") from None
        state = state._replace(has_pending_rows=True)
    except duckdb.ConnectionException:
        return None
    except duckdb.Error as error:
        raise UnpicklableValueError(
            f"a DuckDB connection that cannot be inspected ({type(error).__name__})"
        ) from None
    columns = ((name, f"null::{sql_type}") for name, sql_type, *_ in connection.description or ())
    return state._replace(description_query=build_description_query(columns))


def _inspect_connection(connection: Any, scope: str = IN_MEMORY) -> ConnectionState:
    """Return the state of `connection`, with the content of the databases that match `scope`."""

    def fetch_rows(query: str) -> list[Any]:
        # Unlike `execute`, `sql` does not change `connection.description`.
        return list(connection.sql(query).fetchall())

    databases = fetch_rows("select database_name, path, type, readonly from duckdb_databases() order by 1")
    servers = [
        name for name, path, kind, _ in databases if kind not in ("duckdb", "sqlite") or "://" in str(path)
    ]
    paths = tuple(path for name, path, _, _ in databases if path and name not in servers)
    session: list[object] = [(name, is_read_only) for name, path, _, is_read_only in databases if path]
    has_opaque_source = False
    for kind, *qualified_name, definition in fetch_rows(DEFINITIONS_QUERY.format(scope=scope)):
        definition, source_count = REGISTERED_SOURCE_PATTERN.subn("", definition or "")
        session.append((kind, *qualified_name, definition))
        # A registered object other than a pandas DataFrame may be an Arrow stream, which can be read only
        # once, so its rows are not hashed.
        if source_count and "pandas_scan" not in definition:
            has_opaque_source = True
        elif kind == "table" or source_count:
            table = ".".join(map(quote_identifier, qualified_name))
            index = "row_number() over ()" if source_count else "rowid"
            operands = ", ".join([index, "__row", *_iter_disambiguating_expressions(connection, table)])
            session += fetch_rows(
                f"select sum(digest) from (select hash({operands}) as digest from {table} as __row)"
            )
    default_settings, default_functions = _get_defaults()
    functions = sorted(set(fetch_rows(FUNCTIONS_QUERY)) - default_functions)
    session += functions + sorted(set(fetch_rows(SETTINGS_QUERY)) - default_settings, key=str)
    is_in_transaction = fetch_rows("select txid_current()") == fetch_rows("select txid_current()")
    if is_in_transaction:
        session.append("transaction")
    return ConnectionState(
        PRODUCT,
        tuple(session),
        paths,
        server_database=servers[0] if servers else None,
        has_opaque_state=bool(functions or servers or has_opaque_source),
        has_uncommitted_writes=is_in_transaction and bool(paths),
        table_names=frozenset(name for (name,) in fetch_rows(TABLE_NAMES_QUERY)),
    )


def _iter_disambiguating_expressions(connection: Any, table: str) -> Iterator[str]:
    """Yield SQL expressions that tell apart the values in `table` to which DuckDB's `hash` gives one digest.

    Examples are `[]` and NULL, `[[1], [2]]` and `[[1, 2]]`, one month and 30 days, and 0.0 and -0.0.
    """
    relation = connection.sql(f"from {table}")
    for name, column_type in zip(relation.columns, relation.types, strict=True):
        if column_type.id in AMBIGUOUSLY_HASHED_TYPES:
            yield f"{quote_identifier(name)}::varchar"
        elif column_type.id in ("double", "float"):
            yield f"signbit({quote_identifier(name)})"


@cache
def _get_defaults() -> tuple[set[Any], set[Any]]:
    with sys.modules["duckdb"].connect() as connection:
        return set(connection.sql(SETTINGS_QUERY).fetchall()), set(connection.sql(FUNCTIONS_QUERY).fetchall())


def _hash_database_content(path: str) -> str:
    with sys.modules["duckdb"].connect(path, config={"autoinstall_known_extensions": False}) as connection:
        comments = connection.sql(COMMENTS_QUERY).fetchall()
        return compute_repr_digest(_inspect_connection(connection, "true").session, comments)


CONTENT_HASHERS.register(PRODUCT, _hash_database_content)
register_connection_type("duckdb.DuckDBPyConnection", get_connection_state)
