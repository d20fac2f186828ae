"""The state of SQLite connections and cursors. Inspecting one starts no transaction and writes nothing."""

import gc
import sqlite3
from contextlib import closing, suppress
from functools import cache, partial
from typing import Any

from nbdag.core.hashing import compute_digest
from nbdag.core.patches import PatchSet
from nbdag.integrations.sqlite3.statements import list_callbacks, remove_statement_callback
from nbdag.observe.files.database_files import CONTENT_HASHERS
from nbdag.serialization.connections import (
    ConnectionState,
    build_description_query,
    quote_identifier,
    register_connection_type,
)
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.errors import UnpicklableValueError

PRODUCT = "SQLite"
ROWS_PER_BATCH = 1000
# These queries read the per-connection settings that change the result of a statement.
SETTING_QUERIES = (
    # The result of this query shows the setting of `pragma case_sensitive_like`, which cannot be read
    # directly.
    "select 'a' like 'A'",
    "pragma foreign_keys",
    "pragma full_column_names",
    "pragma query_only",
    "pragma recursive_triggers",
    "pragma reverse_unordered_selects",
    "pragma short_column_names",
)


def get_connection_state(
    connection: sqlite3.Connection, known_functions: frozenset[str] = frozenset()
) -> ConnectionState | None:
    """Return the state of `connection`, or None if it is closed.

    `known_functions` names the SQL functions that a library, not the user, defines on `connection`.
    """
    remove_statement_callback(connection)
    if list_callbacks(connection):  # Inspecting the connection would call the user's callbacks.
        raise UnpicklableValueError("an SQLite connection with a trace, progress or authorizer callback")
    text_factory, connection.text_factory = connection.text_factory, str
    try:
        state = _inspect_connection(connection, known_functions)
    except sqlite3.Error as error:
        if "closed" in str(error):
            return None
        raise UnpicklableValueError(f"an SQLite connection that cannot be inspected ({error})") from None
    finally:
        connection.text_factory = text_factory
    options = text_factory, connection.row_factory, connection.isolation_level, connection.autocommit
    return state._replace(session=(*state.session, options))


def _inspect_connection(connection: sqlite3.Connection, known_functions: frozenset[str]) -> ConnectionState:
    cursor = sqlite3.Cursor(connection)  # Unlike `connection.cursor()`, this constructor sets no row factory.
    databases = cursor.execute("pragma database_list").fetchall()
    paths = tuple(path for _, _, path in databases if path)
    contents = []
    for _, name, path in databases:
        if path:
            contents.append((name, ""))
        elif cursor.execute(f"select count(*) from {quote_identifier(name)}.sqlite_schema").fetchone()[0]:
            contents.append((name, compute_digest(connection.serialize(name=name))))
    callback_names = _list_callback_names(cursor) - _list_default_callback_names() - known_functions
    settings = [cursor.execute(query).fetchall() for query in SETTING_QUERIES]
    return ConnectionState(
        PRODUCT,
        (contents, settings, _detect_type_conversion(cursor), sorted(callback_names)),
        paths,
        has_opaque_state=bool(callback_names),
        has_uncommitted_writes=bool(paths and connection.in_transaction and connection.total_changes),
    )


def _list_callback_names(cursor: sqlite3.Cursor) -> set[str]:
    functions = cursor.execute("pragma function_list").fetchall()
    collations = cursor.execute("pragma collation_list").fetchall()
    return {name for name, is_builtin, *_ in functions if not is_builtin} | {name for _, name in collations}


@cache
def _list_default_callback_names() -> set[str]:
    with closing(sqlite3.connect(":memory:")) as connection:
        return _list_callback_names(connection.cursor())


def _detect_type_conversion(cursor: sqlite3.Cursor) -> list[bool]:
    """Return two flags: whether the connection has `PARSE_DECLTYPES`, and whether it has `PARSE_COLNAMES`.

    Both are set by the `detect_types` argument of `sqlite3.connect`, which no attribute exposes. A temporary
    converter therefore turns text into True, and the query shows which of its two columns is converted.
    """
    with PatchSet() as patches:
        patches.set_item(sqlite3.converters, "TEXT", bool)
        rows = cursor.execute(
            """select (select type from sqlite_schema limit 1), 'text' as "name [text]" """
        ).fetchall()
    return [value is True for value in rows[0]]


def _get_cursor_state(cursor: sqlite3.Cursor) -> ConnectionState | None:
    if not (state := get_connection_state(cursor.connection)):
        return None
    is_closed = True
    with suppress(sqlite3.ProgrammingError):
        if not (has_pending_rows := _has_active_statement(cursor)):
            cursor.fetchone()
        is_closed = False
    return state._replace(
        session=(*state.session, cursor.row_factory, cursor.arraysize, is_closed),
        has_pending_rows=has_pending_rows,
        description_query=build_description_query((column[0], "null") for column in cursor.description or ()),
    )


def _has_active_statement(cursor: Any) -> bool:
    """Return whether `cursor` has rows left. A cursor releases its statement after the last row."""
    return any(type(referent).__name__ == "Statement" for referent in gc.get_referents(cursor))


def _hash_database_content(path: str) -> str:
    with closing(sqlite3.connect(path)) as connection:
        schema = connection.execute("select type, name, tbl_name, sql from sqlite_schema").fetchall()
        parts: list[object] = [schema]
        parts += (
            connection.execute(f"pragma {name}").fetchall() for name in ("user_version", "application_id")
        )
        # A virtual table keeps its rows in ordinary tables, whose type in this list is "shadow".
        tables = (
            "select name, wr from pragma_table_list where type in ('table', 'shadow') and name not in (?, ?)"
        )
        for name, lacks_rowid in sorted(connection.execute(tables, ("sqlite_schema", "sqlite_temp_schema"))):
            cursor = connection.execute(
                f"select {'' if lacks_rowid else '_rowid_,'} * from {quote_identifier(name)}"
            )
            parts.append(
                [compute_repr_digest(rows) for rows in iter(partial(cursor.fetchmany, ROWS_PER_BATCH), [])]
            )
    return compute_repr_digest(parts)


CONTENT_HASHERS.register(PRODUCT, _hash_database_content)
register_connection_type("sqlite3.Connection", get_connection_state)
register_connection_type("sqlite3.Cursor", _get_cursor_state)
