"""Records DataFrames and Series without pickling the objects in their `object` columns.

The traversal records those objects separately. A frame's state is its pickle from `reduce_frame`, which holds
no array, together with a copy of each array.
"""

import pickle
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from nbdag.core.diagnostics import get_logger
from nbdag.core.hashing import compute_digest
from nbdag.integrations.numpy.arrays import get_axis_order
from nbdag.integrations.numpy.bulk_array_checkpoints import build_object_array, list_array_items
from nbdag.integrations.pandas.frames import overwrite_frame, rebuild_frame, reduce_frame
from nbdag.serialization.checkpoint import MAX_COPIED_BYTES
from nbdag.serialization.memory_regions import FrameArray, MemoryRegion, get_memory_region
from nbdag.serialization.object_groups import ObjectGroup, ObjectLayout


class _FrameReduction:
    """The result of `reduce_frame` for `frame`. The arrays are the frame's own memory, and not copies."""

    def __init__(self, frame: Any) -> None:
        self.pickle_bytes, self.extracted_objects, self.user_attributes = reduce_frame(frame)[1]
        self.attrs = frame.attrs
        self.arrays = [item.array for item in self.extracted_objects if type(item) is FrameArray]

    def list_references(self) -> tuple[Any, ...]:
        """Return the objects that the frame holds outside its arrays, such as its `attrs`."""
        return (
            self.attrs,
            *(item for item in self.extracted_objects if type(item) not in (FrameArray, pickle.PickleBuffer)),
            *(attribute for _, attribute in self.user_attributes),
        )

    def compute_summary(self) -> list[object]:
        """Return a list that is equal for equal frames, provided that their objects are still alive.

        Objects, including the items of an `object` array, are summarized by their addresses.
        """
        return [
            self.pickle_bytes,
            [name for name, _ in self.user_attributes],
            list(map(id, self.list_references())),
            list(map(_summarize_array, self.arrays)),
            [
                compute_digest(item.raw())
                for item in self.extracted_objects
                if type(item) is pickle.PickleBuffer
            ],
        ]


class _FrameState:
    def __init__(self, reduction: _FrameReduction) -> None:
        self.reduction = reduction
        self.summary = reduction.compute_summary()
        # The content of an `object` array is a tuple of its items, and that of any other array is a copy.
        self.contents = [
            list_array_items(array) if array.dtype.hasobject else array.copy("K")
            for array in reduction.arrays
        ]

    def matches_frame(self, frame: Any) -> bool:
        try:
            return _FrameReduction(frame).compute_summary() == self.summary
        except Exception:  # The task has given `frame` a label or a dtype that cannot be pickled.
            return False

    def build_frame(self) -> Any:
        """Return a frame with the recorded content, in new memory."""
        reduction = self.reduction
        copies = map(_copy_content, reduction.arrays, self.contents, strict=True)
        objects = [next(copies) if type(item) is FrameArray else item for item in reduction.extracted_objects]
        return rebuild_frame(reduction.pickle_bytes, objects, reduction.user_attributes)


class FrameGroup(ObjectGroup):
    def __init__(self, frames: Sequence[Any], reductions: Sequence[_FrameReduction]) -> None:
        super().__init__(ObjectLayout(type(frames[0]), None, False, (), ()), frames)
        self._states = list(map(_FrameState, reductions))

    @property
    def size_bytes(self) -> int:
        return sum(array.nbytes for state in self._states for array in state.reduction.arrays)

    def list_references(self) -> list[tuple[Any, ...]]:
        columns = [content for state in self._states for content in state.contents if type(content) is tuple]
        others = chain.from_iterable(state.reduction.list_references() for state in self._states)
        return [*columns, tuple(others)]

    def list_memory_regions(self) -> list[MemoryRegion]:
        arrays = (array for state in self._states for array in state.reduction.arrays)
        return [get_memory_region(array, in_frame=True) for array in arrays]

    def capture_current_state(self) -> ObjectGroup:
        """Return the attributes of each frame, which suffice to cancel a call of `revert_objects`.

        That method replaces the attributes, and leaves the previous block manager and its memory unchanged.
        """
        return ObjectGroup(self.layout._replace(has_dict=True), self.objects)

    def has_changed(self) -> bool:
        return not all(map(_FrameState.matches_frame, self._states, self.objects, strict=True))

    def revert_objects(self) -> None:
        """Give each changed frame new arrays, since other frames may now share its current arrays."""
        for frame, state in zip(self.objects, self._states, strict=True):
            if not state.matches_frame(frame):
                overwrite_frame(frame, state.build_frame())
                # `overwrite_frame` copies `attrs`, whose content the traversal reverts in the original dict.
                vars(frame)["_attrs"] = state.reduction.attrs


def record_frames(frames: Sequence[Any]) -> FrameGroup | None:
    """Return a group with the state of `frames`, or None if their arrays are too large or unsupported."""
    try:
        reductions = list(map(_FrameReduction, frames))
    except Exception as error:  # Pickling runs the code of labels and dtypes, which may raise anything.
        get_logger(__name__).debug("cannot record a frame: %s", repr(error))
        return None
    arrays = [array for reduction in reductions for array in reduction.arrays]
    if sum(array.nbytes for array in arrays) > MAX_COPIED_BYTES or not all(map(_is_plain_array, arrays)):
        return None
    return FrameGroup(frames, reductions)


def _is_plain_array(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.kind not in "VT" and not array.dtype.metadata


def _summarize_array(array: Any) -> tuple[object, ...]:
    axes = get_axis_order(array)
    data = (array if axes is None else array.transpose(axes)).tobytes()
    return array.dtype, array.shape, axes, compute_digest(data)


def _copy_content(array: Any, content: Any) -> Any:
    """Return a new array with the layout of `array` and the recorded `content`."""
    if type(content) is not tuple:
        return content.copy("K")
    copy = np.empty_like(array)
    copy[...] = build_object_array(content, array.shape)
    return copy
