"""The integration for sqlite3."""

from nbdag.integrations.sqlite3 import connections, rows, statements  # noqa: F401
