"""The integration for JupySQL, whose magics keep their connections outside the notebook's variables."""

import sys

from nbdag.observe.context import ObservationContext
from nbdag.observe.database_access import SHARED_CONNECTIONS, SharedConnection


def _uses_sql_magic(context: ObservationContext) -> bool:
    return any(magic.name == "sql" for unit in context.code_units for magic in unit.facts.magic_calls)


def _list_magic_state() -> list[object]:
    """Return JupySQL's connections, its saved SQL snippets and the options of the `%sql` magic.

    Each connection is a tuple of its alias, whether it is the current connection, and its SQLAlchemy
    connection.
    """
    manager = sys.modules["sql.connection"].ConnectionManager
    magic = sys.modules["IPython"].get_ipython().find_line_magic("sql").__self__
    # private API: sql.connection.connection:SQLAlchemyConnection._connection
    connections = [
        (connection.alias, connection is manager.current, connection._connection)
        for connection in manager.connections.values()
    ]
    snippets = {name: str(query) for name, query in sys.modules["sql.store"].store.items()}
    return [connections, snippets, magic.trait_values(config=True)]


SHARED_CONNECTIONS.register("the connection of %sql", SharedConnection(_uses_sql_magic, _list_magic_state))
