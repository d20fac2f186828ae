"""Finds the objects and memory that values share.

A cache key includes this aliasing, because a task may behave differently if two of its inputs are the same
list than if they are two equal lists. An array is called a view, and another array its owner, if the memory
of the first lies inside the memory of the second.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, compress, count
from operator import attrgetter

from nbdag.core.object_identity import get_object_id
from nbdag.serialization.memory_regions import (
    MemoryRegion,
    RegionKey,
    get_array_layout,
    get_memory_region,
    group_overlapping_regions,
)
from nbdag.serialization.snapshot import Snapshot

MAX_OWNER_CANDIDATES = 16

_get_low_address = attrgetter("low_address")


def list_memory_regions(snapshots: Iterable[Snapshot]) -> list[MemoryRegion]:
    return [region for snapshot in snapshots for region in snapshot.memory_regions]


def compute_memory_overlap_signature(regions: Sequence[MemoryRegion]) -> list[object]:
    """Describe which of `regions` are views of which others, independently of their addresses.

    Each view gives one tuple: its index in `regions`, its owner's index, its byte offset from the owner's
    first element, and its layout.
    """
    if len(regions) < 2 or all(region.in_frame for region in regions):
        return []
    if not (views_by_key := find_view_owners((), regions)):
        return []
    indices: dict[RegionKey, int] = {}
    for index, region in enumerate(regions):
        indices.setdefault(region.key, index)
    views = sorted(views_by_key.values(), key=lambda pair: indices[pair[0].key])
    return [
        (
            indices[view.key],
            # The index is negative for an owner that is not in `regions`.
            indices.setdefault(owner.key, -len(indices)),
            view.start_address - owner.start_address,
            get_array_layout(view.array),
        )
        for view, owner in views
    ]


def compute_aliasing_signature(snapshots: Sequence[Snapshot]) -> list[object]:
    """Describe how the values of `snapshots` share objects and memory. The list is empty if they do not."""
    snapshots = [snapshot for snapshot in snapshots if snapshot.mutable_objects]
    if len(snapshots) < 2:
        return []
    # Each object id maps to (snapshot index, object index) pairs.
    occurrences: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    if shared_ids := find_shared_object_ids(snapshots):
        for snapshot_index, snapshot in enumerate(snapshots):
            object_ids = list(map(get_object_id, snapshot.mutable_objects))
            is_shared = map(shared_ids.__contains__, object_ids)
            for object_index in compress(count(), is_shared):
                occurrences[object_ids[object_index]].append((snapshot_index, object_index))
    return [*occurrences.values(), *compute_memory_overlap_signature(list_memory_regions(snapshots))]


def find_shared_object_ids(snapshots: Sequence[Snapshot]) -> set[int]:
    """Return the ids of the mutable objects that occur in more than one of `snapshots`."""
    *smaller_lists, largest_list = sorted((snapshot.mutable_objects for snapshot in snapshots), key=len)
    visited_ids: set[int] = set()
    shared_ids: set[int] = set()
    for mutable_objects in smaller_lists:
        object_ids = set(map(get_object_id, mutable_objects))
        shared_ids |= visited_ids & object_ids
        visited_ids |= object_ids
    if visited_ids:
        shared_ids |= visited_ids.intersection(map(get_object_id, largest_list))
    return shared_ids


def find_view_owners(
    input_regions: Sequence[MemoryRegion], output_regions: Sequence[MemoryRegion]
) -> dict[RegionKey, tuple[MemoryRegion, MemoryRegion]]:
    """Return the view and its owner for each of `output_regions` that is inside another array's memory.

    The keys are the `MemoryRegion.key` of each view.
    """
    if not output_regions:
        return {}
    input_ids = set(map(get_object_id, input_regions))
    input_keys = {region.key for region in input_regions}
    new_regions = {region.key: region for region in output_regions if region.key not in input_keys}

    def rank_as_owner(region: MemoryRegion) -> tuple[int, ...]:
        """Return the sort key that puts the preferred owner first.

        An input is preferred, then a larger array, then a writable array, then a data frame's array.
        """
        size = region.high_address - region.low_address
        return (
            get_object_id(region) not in input_ids,
            -size,
            not region.array.flags.writeable,
            not region.in_frame,
        )

    views = {}
    for group in group_overlapping_regions([*input_regions, *new_regions.values()]):
        group.sort(key=rank_as_owner)
        input_group = [region for region in group if get_object_id(region) in input_ids]
        owners = input_group[:MAX_OWNER_CANDIDATES]
        # The other inputs, such as the windows of a long series, are searched by address.
        # `farthest_windows[i]` is the region that ends last among `windows[: i + 1]`.
        windows = sorted(input_group[MAX_OWNER_CANDIDATES:], key=_get_low_address)
        farthest_windows = list(accumulate(windows, partial(max, key=attrgetter("high_address"))))
        unowned: list[MemoryRegion] = []
        for region in group:
            if get_object_id(region) in input_ids:
                continue
            index = bisect_right(windows, region.low_address, key=_get_low_address)
            candidates = [*owners, farthest_windows[index - 1]] if index else owners
            if owner := next((owner for owner in candidates if _can_own_region(owner, region)), None):
                views[region.key] = region, owner
            elif region.array.flags.forc and len(owners) < MAX_OWNER_CANDIDATES:
                owners.append(region)
            elif not region.in_frame:
                unowned.append(region)
        unowned += [owner for owner in owners if get_object_id(owner) not in input_ids and not owner.in_frame]
        if len(unowned) > 1 and (base := _find_common_base_region(unowned)):
            views |= {region.key: (region, base) for region in unowned if region.array is not base.array}
    return views


def _can_own_region(owner: MemoryRegion, region: MemoryRegion) -> bool:
    if not owner.contains_region(region):
        return False
    # A data frame exposes only read-only views of its memory. If `region` belongs to a data frame and lies
    # inside a writable array, the data frame must therefore have been built from that array. No other array
    # counts as the owner of a data frame's region.
    return not region.in_frame or (not owner.in_frame and owner.array.flags.writeable)


def _find_common_base_region(regions: Sequence[MemoryRegion]) -> MemoryRegion | None:
    """Return the region of the contiguous array that all `regions` are slices of, if there is one."""
    base = regions[0].array.base
    if not (hasattr(base, "flags") and base.flags.forc):
        return None
    base_region = get_memory_region(base)
    return base_region if all(map(base_region.contains_region, regions)) else None
