"""Finds the native objects that use another variable's memory, and that would be loaded as separate copies.

A native object does not reveal the owner of its memory. The object is therefore assumed to borrow from any
array, or any native object of the same library, whose content includes its own bytes.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from nbdag.core.module_classification import get_class_package
from nbdag.core.object_identity import get_object_id
from nbdag.serialization.native_state import is_unknown_native_type, read_serialized_state
from nbdag.serialization.reduction import is_mutable_type
from nbdag.serialization.round_trip_trust import BORROWED_BYTES_READERS
from nbdag.serialization.snapshot import Snapshot

# If the search would read more bytes than this, an object is assumed to borrow its memory.
MAX_SEARCHED_BYTES = 1 << 30


def iter_borrowing_outputs(
    outputs: Mapping[str, Snapshot], inputs: Collection[Snapshot], referenced_ids: Collection[int]
) -> Iterator[str]:
    """Yield the names of the `outputs` that may use the memory of another of `outputs`, or of `inputs`.

    The objects in `referenced_ids` are stored as references, and so keep the memory that they share.
    """
    for name, output in outputs.items():
        objects = [value for value in output.unverified_objects if get_object_id(value) not in referenced_ids]
        others = [snapshot for snapshot in (*inputs, *outputs.values()) if snapshot is not output]
        if objects and (_borrows_array(objects, [output, *others]) or _is_part_of_native(objects, others)):
            yield name


def _borrows_array(objects: Collection[Any], snapshots: Collection[Snapshot]) -> bool:
    arrays = [
        region.array
        for snapshot in snapshots
        for region in snapshot.memory_regions
        if not region.in_frame and region.array.flags.writeable and region.array.dtype.kind in "iu"
    ]
    contents = list(filter(None, map(_read_borrowed_bytes, objects))) if arrays else []
    if len(contents) * sum(array.nbytes for array in arrays) > MAX_SEARCHED_BYTES:
        return True
    array_contents = (array.tobytes("A") for array in (arrays if contents else ()))
    return any(content in array_content for array_content in array_contents for content in contents)


def _read_borrowed_bytes(value: Any) -> bytes | None:
    value_type: Any = type(value)
    read_bytes = BORROWED_BYTES_READERS.find(value_type)
    return read_bytes(value) if read_bytes else None


def _is_part_of_native(objects: Collection[Any], snapshots: Collection[Snapshot]) -> bool:
    """Return whether one of `objects` may be a view of a native object in `snapshots`, as a submessage is."""
    parts = list(filter(_is_mutable_native, objects))
    packages, part_ids = set(map(_get_base_package, parts)), set(map(get_object_id, parts))
    owners = [
        value
        for snapshot in (snapshots if parts else ())
        for value in snapshot.unverified_objects
        if _get_base_package(value) in packages and get_object_id(value) not in part_ids
    ]
    content = b"".join(filter(None, map(read_serialized_state, filter(_is_mutable_native, owners))))
    if not content or len(parts) * len(content) > MAX_SEARCHED_BYTES:
        return bool(content)
    return any(state is not None and state in content for state in map(read_serialized_state, parts))


def _is_mutable_native(value: Any) -> bool:
    value_type: Any = type(value)
    return is_unknown_native_type(value_type) and is_mutable_type(value_type)


def _get_base_package(value: Any) -> str:
    """Return the package of the most basic third-party class of `value`, which generated classes share."""
    packages = (get_class_package(base) for base in reversed(type(value).__mro__))
    return next((package for package in packages if package != "builtins"), "builtins")
