"""Pickles a closed DuckDB connection."""

from nbdag.integrations import REDUCERS
from nbdag.serialization.closed_handles import reduce_closed_connection

REDUCERS.register("duckdb.DuckDBPyConnection", reduce_closed_connection, inherited=False)
