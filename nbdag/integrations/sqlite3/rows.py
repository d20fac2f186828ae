"""Pickles `sqlite3.Row`, which can be constructed only from a cursor that has the row's columns."""

import sqlite3
from contextlib import closing
from functools import lru_cache
from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.connections import build_description_query
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import register_tags


def rebuild_row(column_names: tuple[str, ...], values: tuple[Any, ...]) -> sqlite3.Row:
    return sqlite3.Row(_create_cursor(column_names), values)


@lru_cache(maxsize=64)
def _create_cursor(column_names: tuple[str, ...]) -> sqlite3.Cursor:
    with closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute(build_description_query((name, "null") for name in column_names))


def _reduce_row(row: sqlite3.Row) -> Reduction:
    return rebuild_row, (tuple(row.keys()), tuple(row))


REDUCERS.register(sqlite3.Row, _reduce_row, inherited=False)
register_tags({"sqlite_row": rebuild_row})
