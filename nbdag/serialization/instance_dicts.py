"""Keeps a variable that holds the `__dict__` of an instance linked to that instance after loading."""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress, count
from types import FunctionType, ModuleType
from typing import Any

from nbdag.core.object_identity import get_object_id
from nbdag.serialization.object_graph import get_instance_dict
from nbdag.serialization.snapshot import Snapshot

MAX_INSTANCE_CANDIDATES = 100
MAX_REDUCTION_DEPTH = 3


def find_instance_dict_owners(values: Collection[Snapshot], inputs: Iterable[Snapshot]) -> dict[int, Any]:
    """Map the id of each of `values` that is the `__dict__` of an object in any snapshot to that object."""
    if not (dict_ids := {get_object_id(other.value) for other in values if type(other.value) is dict}):
        return {}
    return {
        dict_id: instance
        for snapshot in (*inputs, *values)
        for instance in _list_candidates(snapshot.mutable_objects, dict_ids)
        if type(instance).__dictoffset__
        and not issubclass(type(instance), (type, FunctionType, ModuleType))
        and (dict_id := get_object_id(get_instance_dict(instance))) in dict_ids
    }


def _list_candidates(objects: Sequence[Any], dict_ids: Collection[int]) -> list[Any]:
    """Return the first `MAX_INSTANCE_CANDIDATES` of `objects`, and those just before a dict in `dict_ids`.

    The default pickle of an instance writes its `__dict__` right after the instance itself.
    """
    candidates = list(objects[:MAX_INSTANCE_CANDIDATES])
    if len(objects) > MAX_INSTANCE_CANDIDATES:
        is_searched_dict = map(dict_ids.__contains__, map(get_object_id, objects))
        candidates += (objects[index - 1] for index in compress(count(), is_searched_dict))
    return candidates


def replace_by_copy(part: Any, instance_dict: Any, depth: int = MAX_REDUCTION_DEPTH) -> Any:
    """Return `part` of a reduction with a copy in place of `instance_dict`, which is found down to `depth`.

    `instance_dict` itself is pickled as a reference to its instance, and so cannot be that instance's state.
    """
    if part is instance_dict:
        return dict(part)
    if depth and type(part) is tuple:
        return tuple(replace_by_copy(item, instance_dict, depth - 1) for item in part)
    if depth and type(part) is dict and any(item is instance_dict for item in part.values()):
        return {key: replace_by_copy(item, instance_dict, 0) for key, item in part.items()}
    return part
