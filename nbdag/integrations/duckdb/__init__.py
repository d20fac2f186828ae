"""The integration for duckdb."""

from nbdag.integrations.duckdb import closed_connections, connections, views_and_shared_databases  # noqa: F401
