"""Pickles pandas DataFrames, Series and Indexes, each of which this module calls a frame.

`_FramePickler` pickles a frame without its NumPy arrays. The "outer pickler" is nbdag's pickler, which called
`reduce_frame`. It pickles the extracted arrays, so that each buffer is stored only once.
"""

import io
import pickle
import sys
from collections.abc import Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any
from weakref import getweakrefs, ref

from nbdag.core.module_classification import is_library_module_name
from nbdag.core.object_identity import get_object_id
from nbdag.integrations import REDUCERS, ROUND_TRIP_SAFE_PACKAGES, STATE_OVERWRITERS, UnpicklableValueError
from nbdag.integrations.numpy.arrays import sample_object_items
from nbdag.serialization.extension_points import (
    GROUP_RECORDERS,
    ITEM_SAMPLERS,
    VALUE_KINDS,
    ValueKind,
    apply_reducers,
)
from nbdag.serialization.instance_attributes import get_eager_attributes, has_default_pickling
from nbdag.serialization.memory_regions import FrameArray
from nbdag.serialization.reduction import NEW_OBJECT, Reduction
from nbdag.serialization.tags import register_tags

# private API: pandas.core.generic:NDFrame().{_mgr,_flags,_attrs}
# private API: pandas:{Series()._name,DataFrame._metadata}
INTERNAL_ATTRIBUTES = frozenset({"_mgr", "_flags", "_attrs", "_name"})
LAZY_ATTRIBUTES = frozenset(
    {"_cache", "_readonly"}
)  # private API: pandas.api.extensions:ExtensionArray._readonly
INLINE_PICKLED_TYPES = frozenset({str, tuple, int, bool, slice, type(None)})
MAX_SAMPLED_COLUMNS = 50


def rebuild_frame(
    pickle_bytes: bytes, extracted_objects: Sequence[Any], user_attributes: Sequence[tuple[str, Any]]
) -> Any:
    unpickler = _FrameUnpickler(io.BytesIO(pickle_bytes))
    unpickler.extracted_objects = extracted_objects
    frame = unpickler.load()
    if user_attributes:
        vars(frame).update(user_attributes)
    return frame


def reduce_frame(frame: Any) -> Reduction:
    """Reduce `frame` through pandas' own pickle, which preserves its dtypes, blocks, attrs and flags."""
    file = io.BytesIO()
    pickler = _FramePickler(file, frame)
    pickler.dump(frame)
    user_attributes = tuple(_get_user_attributes(frame).items())
    return rebuild_frame, (file.getvalue(), tuple(pickler.extracted_objects), user_attributes)


def _reject_annotated_frame(frame: Any) -> None:
    """Reject `frame` if a library keeps data about it in a table, which a loaded copy would be missing from.

    Such a library holds a weak reference whose callback removes the entry of `frame`.
    """
    for reference in getweakrefs(frame):
        if isinstance(reference, ref) and reference.__callback__ is not None:
            raise UnpicklableValueError("a pandas object that another library keeps data about")


def _get_user_attributes(frame: Any) -> dict[str, Any]:
    """Return the attributes that a user assigned, as in `df.name = "sales"`, which pandas' pickle drops."""
    if not hasattr(frame, "_mgr"):
        return {}
    return {
        name: value
        for name, value in vars(frame).items()
        if name not in INTERNAL_ATTRIBUTES and not hasattr(type(frame), name) and name not in frame._metadata
    }


def overwrite_frame(target: Any, source: Any) -> None:
    if not hasattr(target, "_mgr"):  # An index has no `_mgr`, and only its names are mutable.
        target.names = source.names
        return
    for name in _get_user_attributes(target):
        del vars(target)[name]
    target.__setstate__(source.__getstate__())
    vars(target).update(_get_user_attributes(source))


def _sample_object_columns(frame: Any, sample_size: int) -> tuple[int, list[Any]]:
    item_count = 0
    items = []
    for block in frame._mgr.blocks:
        if block.is_object:  # private API: pandas.core.internals.blocks:Block.is_object
            # Each row of a block's `values` is one column of a DataFrame.
            for column in block.values[:MAX_SAMPLED_COLUMNS] if block.ndim > 1 else [block.values]:
                column_count, column_items = sample_object_items(column, sample_size)
                item_count += column_count
                items += column_items
    return item_count, items[:: len(items) // (2 * sample_size) + 1]


def _record_frames(frames: Sequence[Any]) -> Any:
    # The import is deferred to reduce start-up time.
    from nbdag.integrations.pandas.bulk_frame_checkpoints import record_frames

    return record_frames(frames)


@lru_cache(maxsize=1024)
def _has_lazy_attributes(cls: type) -> bool:
    if not cls.__module__.startswith("pandas"):
        return False
    return issubclass(cls, sys.modules["pandas"].api.extensions.ExtensionArray) or has_default_pickling(cls)


def _reduce_without_lazy_attributes(value: Any) -> Reduction | None:
    if not hasattr(value, "__dict__"):
        return None
    cls = type(value)
    state: dict[str, Any] = get_eager_attributes(value, LAZY_ATTRIBUTES) | {"_cache": {}}
    # private API: pandas:Categorical.{_from_backing_data,_dtype,_ndarray}
    # An extension array with `_from_backing_data`, such as a `Categorical`, keeps its dtype and its data in a
    # C struct and not in `__dict__`.
    if hasattr(cls, "_from_backing_data"):
        return NEW_OBJECT, (cls,), (value._dtype, value._ndarray, state)
    return NEW_OBJECT, (cls,), state


def _reduce_block(block: Any) -> Reduction:
    """Reduce `block`, whose column positions are a slice that may hold NumPy integers until it is loaded."""
    constructor, (values, positions, dimension_count) = block.__reduce__()
    bounds = positions.start, positions.stop, positions.step
    positions = slice(*(None if bound is None else int(bound) for bound in bounds))
    return constructor, (values, positions, dimension_count)


def _is_user_definition(value: object) -> bool:
    return isinstance(value, type | FunctionType) and not is_library_module_name(value.__module__)


class _FramePickler(pickle.Pickler):
    """Replaces the objects that the outer pickler must handle with indices into `extracted_objects`."""

    def __init__(self, file: io.BytesIO, frame: Any) -> None:
        super().__init__(file, 5)
        # Without a memo, the bytes do not depend on whether equal strings are the same object.
        self.fast = True
        self.extracted_objects: list[object] = []
        self.ndarray_type = sys.modules["numpy"].ndarray
        is_index = isinstance(frame, sys.modules["pandas"].Index)
        # `frame.attrs` is extracted for the outer pickler, because that dict may hold any object, and other
        # variables may refer to the dict.
        self.ids_to_extract = {get_object_id(frame.attrs)} if not is_index and frame.attrs else set()

    def persistent_id(self, value: Any) -> int | None:
        value_type = type(value)
        if value_type in INLINE_PICKLED_TYPES:
            return None
        if isinstance(value, self.ndarray_type):
            self.extracted_objects.append(FrameArray(value))
        elif (
            value_type is pickle.PickleBuffer
            or get_object_id(value) in self.ids_to_extract
            or _is_user_definition(value)
        ):
            self.extracted_objects.append(value)
        else:
            return None
        return len(self.extracted_objects) - 1

    def reducer_override(self, value: Any) -> Any:
        value_type: Any = type(value)
        # private API: pandas.core.internals:{managers.SingleBlockManager,blocks.Block.mgr_locs}
        # The default pickle of a `SingleBlockManager` holds the data and the index twice.
        if value_type.__name__ == "SingleBlockManager":
            return value_type, (value.blocks[0], value.axes[0])
        if hasattr(value_type, "mgr_locs"):
            # Reading `is_slice_like` can convert `mgr_locs` to a slice. Doing so now keeps a later read from
            # changing the pickle.
            return _reduce_block(value) if value.mgr_locs.is_slice_like else NotImplemented
        if value_type.__module__.startswith("pyarrow"):
            return apply_reducers(REDUCERS, value) or NotImplemented
        if _has_lazy_attributes(value_type):
            return _reduce_without_lazy_attributes(value) or NotImplemented
        return NotImplemented


class _FrameUnpickler(pickle.Unpickler):
    extracted_objects: Sequence[Any]

    def persistent_load(self, index: int) -> Any:
        return self.extracted_objects[index]


REDUCERS.register("pandas.NDFrame", _reject_annotated_frame)
# `NDFrame` is the base of `DataFrame` and `Series`, so another integration's reducer for either class takes
# precedence.
for _class_name in ("pandas.NDFrame", "pandas.Index"):
    REDUCERS.register(_class_name, reduce_frame)
    STATE_OVERWRITERS.register(_class_name, overwrite_frame)
    VALUE_KINDS.register(_class_name, ValueKind.ARRAY_BACKED_FRAME)
for _class_name in ("pandas.DataFrame", "pandas.Series"):
    GROUP_RECORDERS.register(_class_name, _record_frames, inherited=False)
    ITEM_SAMPLERS.register(_class_name, _sample_object_columns, inherited=False)
REDUCERS.register("pandas.*", _reduce_without_lazy_attributes, predicate=_has_lazy_attributes)
ROUND_TRIP_SAFE_PACKAGES.register("pandas", True)
register_tags({"pandas_object": rebuild_frame})
