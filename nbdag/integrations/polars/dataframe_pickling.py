"""Pickles polars DataFrames and Series as Arrow buffers.

The default pickle of polars copies each buffer twice when it dumps a value, and twice when it loads one.
"""

import pickle
import re
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

from nbdag.integrations import (
    REDUCERS,
    ROUND_TRIP_SAFE_PACKAGES,
    STATE_OVERWRITERS,
    UnpicklableValueError,
)
from nbdag.serialization.extension_points import VALUE_KINDS, ValueKind
from nbdag.serialization.object_state import copy_pickle_state
from nbdag.serialization.reduction import Reduction, ReductionProxy
from nbdag.serialization.tags import register_tags

NON_ARROW_DTYPE_PATTERN = re.compile("Object|Int128|Categorical|Enum|Extension|Unknown")


def rebuild_series(
    name: str,
    array: Any,
    categories: list[str] | bool,
    is_ascending: bool,
    is_descending: bool,
    global_categories: Any = None,
) -> Any:
    """Return a polars Series with the data of the Arrow `array`.

    `categories` is the list of categories for an `Enum` series, True for a `Categorical` series, and
    otherwise False. The integer codes of a `Categorical` index a table that is global to the process.
    `global_categories` holds the entries that the table had when the series was stored, up to the series'
    highest code. Loading fails unless the current table starts with the same categories.
    """
    polars = sys.modules["polars"]
    if global_categories is not None:
        expected = polars.Series(global_categories)
        # `registered` must stay alive, because polars drops the categories that no series uses.
        registered = expected.cast(polars.Categorical)
        if not registered.dtype.categories.to_series().head(len(expected)).equals(expected):
            raise pickle.UnpicklingError("polars has assigned other codes to its categories")
    series = polars.Series(name, array)
    if categories is not False:
        series = series.cast(polars.Categorical if categories is True else polars.Enum(categories))
    return series.set_sorted(descending=is_descending) if is_ascending or is_descending else series


def _reduce_frame(frame: Any) -> Reduction | None:
    if not _is_pyarrow_installed():
        return None
    columns = []
    for series in frame.get_columns():
        reduction = _reduce_series(series)
        columns.append((series.name, ReductionProxy(*reduction) if reduction else series))
    # The columns are passed as a dict, because in a list an unnamed column would get a default name.
    return (type(frame), (ReductionProxy(dict, (tuple(columns),)),)) if columns else None


def _reduce_series(series: Any) -> Reduction | None:
    if not _is_pyarrow_installed():
        return None
    polars = sys.modules["polars"]
    sort_flags = series.flags["SORTED_ASC"], series.flags["SORTED_DESC"]
    dtype = series.dtype
    global_categories = None
    if dtype == polars.Categorical and (max_code := series.to_physical().max()) is not None:
        global_categories = dtype.categories.to_series().head(max_code + 1).to_arrow()
    if dtype == polars.Enum or (dtype == polars.Categorical and repr(dtype) == repr(polars.Categorical())):
        series = series.cast(polars.String)
    elif NON_ARROW_DTYPE_PATTERN.search(repr(dtype)):
        return None
    categories = dtype.categories.to_list() if dtype == polars.Enum else dtype == polars.Categorical
    # `to_arrow` may import pyarrow for the first time. The pyarrow integration is still loaded in time,
    # because the pickler loads it when it looks up a reducer for the returned array.
    return rebuild_series, (series.name, series.to_arrow(), categories, *sort_flags, global_categories)


def _reject_python_callback(expression: Any) -> None:
    if b"cloudpickle" in expression.__getstate__():  # The pickle would hold a copy of the callback's globals.
        raise UnpicklableValueError("a polars expression that calls Python")


@cache
def _is_pyarrow_installed() -> bool:
    return find_spec("pyarrow") is not None


REDUCERS.register("polars.DataFrame", _reduce_frame, inherited=False)
REDUCERS.register("polars.Series", _reduce_series, inherited=False)
REDUCERS.register("polars.LazyFrame", _reject_python_callback, inherited=False)
REDUCERS.register("polars.Expr", _reject_python_callback, inherited=False)
ROUND_TRIP_SAFE_PACKAGES.register("polars", True)
STATE_OVERWRITERS.register("polars.*", copy_pickle_state, predicate=lambda cls: hasattr(cls, "__setstate__"))
VALUE_KINDS.register("polars.DataFrame", ValueKind.SELF_CONTAINED_FRAME, inherited=False)
VALUE_KINDS.register("polars.Series", ValueKind.SELF_CONTAINED_FRAME, inherited=False)
register_tags({"polars_series": rebuild_series})
