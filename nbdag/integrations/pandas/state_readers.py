"""Reads the state that the fingerprint of a pandas object depends on, so that it can be compared quickly."""

from typing import Any

import pandas as pd

from nbdag.serialization.extension_points import STATE_READERS, ObjectContent, read_immutable_state
from nbdag.serialization.instance_attributes import has_default_pickling

# pandas sets these attributes when an object is merely read, and does not pickle them.
# private API: pandas:Index().{_cache,_id,_references}
UNPICKLED_ATTRIBUTES = frozenset({"_cache", "_id", "_references", "_readonly"})
IMMUTABLE_CLASS_NAMES = ("NAType", "NaTType", "Timedelta", "Period", "BaseOffset", "PeriodDtype")
# private API: pandas.core.groupby:{ops.BaseGrouper,grouper.Grouping}
GROUPING_CLASS_NAMES = frozenset({"DataFrameGroupBy", "SeriesGroupBy", "BaseGrouper", "Grouping"})


def _read_frame(frame: Any) -> ObjectContent:
    attributes = vars(frame).copy()
    # private API: pandas.core.generic:NDFrame().{_mgr,_flags}
    manager, flags = attributes.pop("_mgr"), attributes.pop("_flags")
    # private API: pandas.core.internals.blocks:Block.mgr_locs
    # The `mgr_locs` of a Series are the positions of all its rows, which its array already determines.
    layout = [(type(block), block.ndim > 1 and block.mgr_locs.as_array.tobytes()) for block in manager.blocks]
    references = [*attributes.values(), *manager.axes, *[block.values for block in manager.blocks]]
    return references, (list(attributes), flags.allows_duplicate_labels, layout)


def _read_attributes(value: Any) -> ObjectContent:
    attributes = {name: item for name, item in vars(value).items() if name not in UNPICKLED_ATTRIBUTES}
    return list(attributes.values()), list(attributes)


def _read_backed_array(array: Any) -> ObjectContent:
    # private API: pandas:Categorical.{_dtype,_ndarray}
    references, names = _read_attributes(array)
    return [*references, array._dtype, array._ndarray], names


def _has_no_native_state(cls: type) -> bool:
    return _is_pandas_class(cls) and cls.__basicsize__ == object.__basicsize__


def _is_grouping_class(cls: type) -> bool:
    return cls.__name__ in GROUPING_CLASS_NAMES and _has_no_native_state(cls) and has_default_pickling(cls)


def _is_pandas_class(cls: type) -> bool:
    """Return False for a subclass from another package, which may pickle other state."""
    return cls.__module__.partition(".")[0] == "pandas"


for _frame_class in (pd.DataFrame, pd.Series):
    STATE_READERS.register(_frame_class, _read_frame, inherited=False)
for _class_name in IMMUTABLE_CLASS_NAMES:
    STATE_READERS.register(f"pandas.{_class_name}", read_immutable_state, predicate=_is_pandas_class)
for _array_class in (
    pd.Categorical,
    pd.arrays.DatetimeArray,
    pd.arrays.TimedeltaArray,
    pd.arrays.PeriodArray,
):
    STATE_READERS.register(_array_class, _read_backed_array, inherited=False)
for _base_class in (pd.Index, pd.api.extensions.ExtensionArray, pd.api.extensions.ExtensionDtype):
    STATE_READERS.register(_base_class, _read_attributes, predicate=_has_no_native_state)
STATE_READERS.register("pandas.*", _read_attributes, predicate=_is_grouping_class)
STATE_READERS.register(pd.Timestamp, lambda timestamp: ((timestamp.tzinfo,), None), inherited=False)
STATE_READERS.register("pandas.FrozenList", lambda items: (list(items), None), inherited=False)
