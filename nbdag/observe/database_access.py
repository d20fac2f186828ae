"""The types through which integrations report statements and shared connections to observers."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from nbdag.analysis.source_facts import CallSite
from nbdag.core.registry import ExtensionPoint, TypeExtensionPoint
from nbdag.serialization.connections import ConnectionState

# The first argument of this event is a function that converts the other arguments to a `DatabaseStatement`.
STATEMENT_EVENT = "nbdag.database_statement"

QUERY_METHOD_NAMES = ("execute", "sql", "query")

# The following patterns are not compiled here, so that `re` compiles each only when it is first used.
COMMENT_OR_LITERAL_PATTERN = r"""(?s)--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*\""""
READ_STATEMENT_PATTERN = (
    r"(?is)[\s(]*($|(select|with|values|table|show|describe|explain|declare|fetch|close"
    r"|begin|commit|rollback|savepoint|release)\b|copy\b.*\bto\s+stdout\b)"
)
WRITE_KEYWORD_PATTERN = r"(?i)\b(insert|update|delete|merge|into|nextval|setval|set_config)\b"
# This pattern matches the names of calls that fetch or display rows, or release a connection.
NON_WRITING_CALL_PATTERN = r"fetch|read_|show$|df$|pl$|arrow$|head$|close$|dispose$"
SINGLE_ROW_QUERY_PATTERN = (
    r"(?is)(?!.*\b(group|over|union|unnest)\b)\s*select\s+((round|coalesce|cast)\s*\(\s*)*"
    r"(count|sum|avg|min|max|median)\s*\(.*|.*\blimit\s+1[\s;]*"
)


def returns_single_row(query: str) -> bool:
    """Return whether `query` is an ungrouped aggregation or ends with `limit 1`."""
    return bool(re.fullmatch(SINGLE_ROW_QUERY_PATTERN, re.sub(COMMENT_OR_LITERAL_PATTERN, " _ ", query)))


def may_write_database(call: CallSite) -> bool:
    """Return whether `call`, which uses a connection, may change the database or the session."""
    if re.match(NON_WRITING_CALL_PATTERN, call.path[-1]):
        return False
    statement = getattr(call.arguments[0], "value", None) if call.arguments else None
    return not isinstance(statement, str) or _is_write_statement(statement)


def _is_write_statement(text: str) -> bool:
    code = re.sub(COMMENT_OR_LITERAL_PATTERN, " ", text)
    return bool(re.search(WRITE_KEYWORD_PATTERN, code)) or not all(
        re.match(READ_STATEMENT_PATTERN, statement) for statement in code.split(";")
    )


class DatabaseStatement(Struct, frozen=True):
    connection: ConnectionState
    text: str  # The text is empty if the event reports the opening of a connection and not a statement.

    @property
    def may_write(self) -> bool:
        """Whether the statement may change the data or the session. Unknown statements count as writes."""
        return _is_write_statement(self.text)


class SharedConnection(Struct, frozen=True):
    """A connection that a library keeps for the whole process, so that no input of a task holds it."""

    # `is_used` takes the `ObservationContext`, and returns whether the task uses the connection.
    is_used: Callable[[Any], bool]
    # `list_state` returns the values to fingerprint, or an empty list if the connection is in its initial
    # state.
    list_state: Callable[[], list[object]]


# Each key is the connection's name in messages to the user.
SHARED_CONNECTIONS = ExtensionPoint[str, SharedConnection]()
# A connection or cursor type of an embedded database maps to a function with three arguments: an instance of
# that type, the name of the method that is about to be called on the instance, and the task's `StatementLog`.
# The function adds the database's view definitions to that log. If nbdag does not see the driver's statements
# as arguments of `NATIVE_CALL_EVENT`, the function also arranges for each executed statement to be added to
# the log.
STATEMENT_WATCHERS = TypeExtensionPoint[Callable[[Any, str, Any], object]]()
