"""Find the values that share data with the variables of a plain cell, which is a cell with no task header.

A plain cell's data must not be stored, so `execute.standalone_copy` omits those values. The functions,
classes, modules and numbers that plain cells bind do not count as data.
"""

from collections.abc import Iterable, Mapping
from types import FunctionType, ModuleType

from nbdag.serialization.memory_regions import regions_overlap
from nbdag.serialization.snapshot import Snapshot

NUMBER_TYPES = (bool, int, float, complex, type(None))


def is_code_or_number(value: object) -> bool:
    """Return whether `value` is a number, a class, a module, or a function that captures no data."""
    if type(value) is not FunctionType:
        return type(value) in NUMBER_TYPES or isinstance(value, type | ModuleType)
    captured_values = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return not value.__closure__ and all(map(is_code_or_number, captured_values))


def find_shared_input(snapshot: Snapshot, plain_inputs: Mapping[str, Snapshot]) -> str | None:
    """Return the name of the first of `plain_inputs` that shares an object or memory with `snapshot`."""
    if not plain_inputs:
        return None
    object_ids = _get_data_object_ids([snapshot.value, *snapshot.mutable_objects, *snapshot.user_functions])
    for name, plain_input in plain_inputs.items():
        input_ids = _get_data_object_ids([plain_input.value, *plain_input.mutable_objects])
        if not object_ids.isdisjoint(input_ids) or regions_overlap(
            snapshot.memory_regions, plain_input.memory_regions
        ):
            return name
    return None


def _get_data_object_ids(objects: Iterable[object]) -> set[int]:
    return {id(value) for value in objects if not is_code_or_number(value)}
