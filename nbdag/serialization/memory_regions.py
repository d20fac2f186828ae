"""The address ranges of arrays. An array here is any object with the attributes of NumPy's arrays."""

from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter, getitem
from typing import Any, NamedTuple

from nbdag.core.object_identity import get_object_id

type RegionKey = tuple[int, bool]  # The items are the array's id and whether a data frame holds the array.
type ArrayLayout = tuple[tuple[int, int], ...]  # Each axis has a length and a stride.


class MemoryRegion(NamedTuple):
    """The range of addresses that `array` occupies.

    `in_frame` is true if `array` belongs to a data frame. A data frame copies shared memory before writing to
    it, so memory that only data frames share does not count as aliased.
    """

    array: Any
    in_frame: bool
    # This is the address of the first element, which is above `low_address` if a stride is negative.
    start_address: int
    low_address: int
    high_address: int  # This bound is exclusive.

    @property
    def key(self) -> RegionKey:
        return get_object_id(self.array), self.in_frame

    def contains_region(self, other: MemoryRegion) -> bool:
        return self.low_address <= other.low_address and other.high_address <= self.high_address


class FrameArray:
    """A wrapper that tells the picklers that `array` belongs to a data frame.

    Data frames copy on write, so two data frames that share `array` may each load a separate copy.
    """

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the bare array, for a pickler such as `_FramePickler` that does not know this class."""
        return getitem, ((self.array,), 0)


def get_memory_region(array: Any, in_frame: bool = False) -> MemoryRegion:
    # `__array_interface__` describes each field of a structured dtype, which takes ten times as long.
    start = array.ctypes.data if array.dtype.names else array.__array_interface__["data"][0]
    if array.flags.forc:
        return MemoryRegion(array, in_frame, start, start, start + array.nbytes)
    spans = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    low = start + sum(span for span in spans if span < 0)
    high = start + sum(span for span in spans if span > 0) + array.itemsize
    return MemoryRegion(array, in_frame, start, low, high if array.size else low)


def get_array_layout(array: Any) -> ArrayLayout:
    """Return the layout of `array`. The stride of an axis of one element is arbitrary, and becomes 0."""
    axes = zip(array.shape, array.strides, strict=True)
    return tuple((length, stride if length > 1 else 0) for length, stride in axes)


def group_overlapping_regions(regions: Iterable[MemoryRegion]) -> Iterator[list[MemoryRegion]]:
    """Yield the groups of `regions` in which a write through one array could be visible in another."""
    groups: list[list[MemoryRegion]] = []
    group_end = -1
    for region in sorted(regions, key=attrgetter("low_address")):
        if region.high_address > region.low_address:
            if region.low_address >= group_end:
                groups.append([])
            groups[-1].append(region)
            group_end = max(group_end, region.high_address)
    for group in groups:
        if len(group) == 1 or all(region.in_frame for region in group):
            continue
        if len({region.key for region in group}) > 1:
            yield group


def regions_overlap(left_regions: Collection[MemoryRegion], right_regions: Collection[MemoryRegion]) -> bool:
    if not (left_regions and right_regions):
        return False
    ranges = [
        (region.low_address, region.high_address, side)
        for side, regions in enumerate((left_regions, right_regions))
        for region in regions
    ]
    end_by_side = [0, 0]
    for low_address, high_address, side in sorted(ranges):
        if low_address < end_by_side[1 - side]:
            return True
        end_by_side[side] = max(end_by_side[side], high_address)
    return False
