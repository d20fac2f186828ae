"""Replaces JupySQL's `%sql`, using only libraries that JupySQL itself requires."""

import builtins
import os
from collections.abc import Iterable, Iterator
from typing import Any


class QueryResult(list[Any]):
    """The rows of a query, with the conversions of JupySQL's `ResultSet`."""

    def __init__(self, keys: Iterable[str], rows: Iterable[Any]) -> None:
        super().__init__(rows)
        self.keys = list(keys)

    def __repr__(self) -> str:
        from prettytable import PrettyTable

        table = PrettyTable(header=False)
        table.add_row(self.keys, divider=True)
        table.add_rows([list(row) for row in self])
        return str(table)

    def dict(self) -> builtins.dict[str, Any]:
        return dict(zip(self.keys, zip(*self, strict=True), strict=False))

    def dicts(self) -> Iterator[builtins.dict[str, Any]]:
        return (dict(zip(self.keys, row, strict=True)) for row in self)

    def DataFrame(self) -> Any:
        import pandas

        return pandas.DataFrame(map(tuple, self), columns=self.keys)

    def PolarsDataFrame(self) -> Any:
        import polars

        return polars.DataFrame(map(tuple, self), schema=self.keys, orient="row")


def connect_database(target: Any) -> Any:
    """Connect to `target`: a URL, a SQLAlchemy engine or a DB-API connection."""
    import sqlalchemy

    if isinstance(target, str):
        target = sqlalchemy.create_engine(os.path.expandvars(target))
    return target.connect() if isinstance(target, sqlalchemy.Engine) else target


def run_sql(
    connection: Any, query: str, as_frame: bool = False, /, **variables: Any
) -> Any:
    """Run and commit each statement of `query`, and return the last one's rows.

    `variables` supply the `:name` parameters.
    """
    import sqlparse

    result = None
    for statement in sqlparse.split(query):
        if statement := sqlparse.format(statement, strip_comments=True):
            result = execute_statement(connection, statement, variables)
            connection.commit()
    return result.DataFrame() if as_frame and result is not None else result


def execute_statement(
    connection: Any, statement: str, variables: dict[str, Any]
) -> QueryResult | None:
    import sqlalchemy

    # This setting lets DuckDB query the caller's data frames.
    find_frames = "SET python_scan_all_frames = true"
    if isinstance(connection, sqlalchemy.Connection):
        if connection.dialect.name == "duckdb":
            connection.exec_driver_sql(find_frames)
        rows = connection.execute(sqlalchemy.text(statement), variables)
        return QueryResult(rows.keys(), rows) if rows.returns_rows else None
    cursor = connection.cursor()
    if "duckdb" in type(connection).__module__:
        cursor.execute(find_frames)
    cursor.execute(statement)
    if cursor.description is None:
        return None
    return QueryResult([column[0] for column in cursor.description], cursor.fetchall())
