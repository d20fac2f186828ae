"""Pickles the rows of a query's result as their column names and values."""

from functools import lru_cache
from importlib import import_module
from operator import attrgetter
from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.reduction import Reduction, ReductionProxy
from nbdag.serialization.round_trip_trust import VERIFIED_FALLBACK_TYPES
from nbdag.serialization.tags import register_tags


def rebuild_row(column_names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _create_row_factory(column_names)(values)


@lru_cache(maxsize=64)
def _create_row_factory(column_names: tuple[str, ...]) -> Any:
    return import_module("sqlalchemy.engine").result_tuple(column_names)


def _reduce_row(row: Any) -> Reduction | None:
    """Return None if `row` also has keys such as `Column` objects, which `rebuild_row` would lose."""
    # private API: sqlalchemy:Row.{_parent,_data,_key_to_index}
    column_names = tuple(row._parent.keys)
    return (rebuild_row, (column_names, row._data)) if tuple(row._key_to_index) == column_names else None


def _reduce_row_mapping(mapping: Any) -> Reduction | None:
    reduction = _reduce_row(mapping)
    return reduction and (attrgetter("_mapping"), (ReductionProxy(*reduction),))


REDUCERS.register("sqlalchemy.Row", _reduce_row, inherited=False)
REDUCERS.register("sqlalchemy.RowMapping", _reduce_row_mapping, inherited=False)
VERIFIED_FALLBACK_TYPES.register("sqlalchemy.Row", True)
VERIFIED_FALLBACK_TYPES.register("sqlalchemy.RowMapping", True)
register_tags({"sqlalchemy_row": rebuild_row})
