"""Finds the objects in a task's outputs that a library owns, so that they are stored by reference.

A copy of `urllib.parse.uses_netloc` would not affect `urljoin`, and a copy of a sentinel is not the sentinel.
The search starts at the modules that the task uses. The search is skipped unless a reference count shows that
an object in an output is also referenced from outside that output.

The user's modules that the task imported are searched too, so that `from config import SETTINGS` still binds
the module's own dictionary after a restore.
"""

import pickle
import sys
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from importlib import import_module
from itertools import compress, islice
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

from nbdag.core.module_classification import find_singleton_name, is_library_module_name
from nbdag.core.object_identity import get_object_id
from nbdag.serialization.array_predicates import is_array_or_frame
from nbdag.serialization.builtin_containers import PRIMITIVE_TYPES
from nbdag.serialization.mutation_deltas import PickledByValue
from nbdag.serialization.object_graph import get_raw_attributes
from nbdag.serialization.reconstructors import load_module_attribute
from nbdag.serialization.reduction import ReductionProxy
from nbdag.serialization.snapshot import FIGURE_REASON, Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.serialization.tags import register_tags

type Path = tuple[str | int, ...]  # A path is a module name followed by attribute names, keys and indices.

DEFINITION_TYPES = (type, FunctionType, BuiltinFunctionType, ModuleType)
MAX_CANDIDATES = 1000  # Only this many mutable objects of each output are checked.
MAX_PATH_LENGTH = 5
MAX_SEARCHED_OBJECTS = 2000
# An object that only its output holds has three references: its container or variable,
# `Snapshot.mutable_objects`, and the argument of `sys.getrefcount`. The root object of an output has two
# more: `Snapshot.value` and the task's result.
MEMBER_REFERENCE_COUNT = 3
VALUE_REFERENCE_COUNT = 5


def load_library_object(path: Path, digest: str | None) -> Any:
    """Return the object at `path`, or raise an error if its fingerprint is no longer `digest`."""
    module_name, *steps = path
    value: Any = import_module(str(module_name))
    for step in steps:
        value = _get_members(value)[step]
    if take_snapshot(value, None).digest != digest:
        raise pickle.UnpicklingError(f"`{'.'.join(map(str, path))}` has changed")
    return value


def load_user_module_object(path: Path, digest: str | None, stored_copy: Any) -> Any:
    """Return the object at `path` if its fingerprint is `digest`, and otherwise `stored_copy`.

    A pinned result, or one in the history, must still load after the user has edited or deleted the module.
    """
    try:
        return load_library_object(path, digest)
    except ImportError, LookupError, pickle.UnpicklingError:
        return stored_copy


def find_library_references(
    outputs: Collection[Snapshot],
    used_objects: Iterable[Any],
    used_names: Iterable[str],
    user_module_names: Collection[str],
    user_namespace: Namespace | None,
) -> dict[int, ReductionProxy]:
    """Map the id of each object in `outputs` that a library owns to a proxy that loads the library's object.

    `used_objects` are the task's inputs and imported modules, and `used_names` are the attribute names that
    the task's code accesses. `user_module_names` are the user's modules that the task imported.
    """
    candidate_ids = {
        object_id
        for output in outputs
        for object_id in _iter_externally_referenced_ids(output, includes_arrays=bool(user_module_names))
    }
    module_names = {name for output in outputs for name in output.instance_modules}
    references = dict(_iter_constant_references(outputs, module_names))
    if not candidate_ids:
        return references
    roots = [*filter(None, map(sys.modules.get, sorted(module_names))), *used_objects]
    pending = deque(_iter_library_namespaces(roots, sorted(set(used_names))))
    pending += (((name,), sys.modules[name]) for name in user_module_names)
    visited_ids = {get_object_id(user_namespace)}
    while pending and len(visited_ids) < MAX_SEARCHED_OBJECTS:
        path, owner = pending.popleft()
        members = _get_members(owner)
        is_searched = map(_is_searched_type, map(type, islice(members.values(), MAX_SEARCHED_OBJECTS)))
        for step, member in compress(members.items(), is_searched):
            if type(step) not in (str, int) or (object_id := get_object_id(member)) in visited_ids:
                continue
            visited_ids.add(object_id)
            is_user_object = path[0] in user_module_names
            if is_user_object and str(step).startswith("__"):  # An example is the module's `__builtins__`.
                continue
            if object_id in candidate_ids and (
                is_user_object or not (find_singleton_name(member) or is_array_or_frame(member))
            ):
                arguments = (*path, step), take_snapshot(member, None).digest
                references[object_id] = (
                    ReductionProxy(load_user_module_object, (*arguments, PickledByValue(member)))
                    if is_user_object
                    else ReductionProxy(load_library_object, arguments)
                )
            if (is_user_object or object_id not in candidate_ids) and len(path) < MAX_PATH_LENGTH - 1:
                pending.append(((*path, step), member))
    return references


@lru_cache(maxsize=1024)
def _is_searched_type(cls: type) -> bool:
    return cls not in PRIMITIVE_TYPES and not issubclass(cls, DEFINITION_TYPES)


def _iter_externally_referenced_ids(output: Snapshot, includes_arrays: bool) -> Iterator[int]:
    """Yield the ids of the mutable objects in `output` that are also referenced from outside `output`.

    Arrays and data frames are omitted unless `includes_arrays` is true.
    """
    objects = output.mutable_objects
    # If fingerprinting stopped at a plot, the last of `objects` is the plot's figure, which is skipped. The
    # figure's own artists refer to it, so its reference count always exceeds the limit. The figure also has
    # no fingerprint by which `load_library_object` could verify it.
    object_count = len(objects) - (output.unpicklable_reason == FIGURE_REASON)
    counts = list(map(sys.getrefcount, islice(objects, min(object_count, MAX_CANDIDATES))))
    # No library owns the attributes or the closure of a user's function.
    function_dict_ids = set(map(get_object_id, map(vars, output.user_functions)))
    state_reference_counts = None
    for value, count in zip(objects, counts, strict=False):
        limit = VALUE_REFERENCE_COUNT if value is output.value else MEMBER_REFERENCE_COUNT
        if count <= limit or type(value) is CellType or get_object_id(value) in function_dict_ids:
            continue
        if not issubclass(type(value), DEFINITION_TYPES) and (
            includes_arrays or not is_array_or_frame(value)
        ):
            # The references that `output.reference_state` holds are nbdag's own, so they are subtracted from
            # `count`.
            if state_reference_counts is None:
                state_reference_counts = (
                    output.reference_state.count_references() if output.reference_state else Counter()
                )
            if count - state_reference_counts[get_object_id(value)] > limit:
                yield get_object_id(value)


def _iter_constant_references(
    outputs: Collection[Snapshot], module_names: Iterable[str]
) -> Iterator[tuple[int, ReductionProxy]]:
    """Yield an id and a reference for each string in `outputs` that is a constant of a library module.

    A module may compare such a constant by identity, as `argparse` does with `SUPPRESS`.
    """
    if not (modules := list(filter(None, map(sys.modules.get, sorted(module_names))))):
        return
    string_ids = {get_object_id(text) for output in outputs for text in output.sampled_strings}
    for module in modules:
        for name, value in vars(module).items():
            if (
                type(value) is str
                and len(value) > 1
                and name.isupper()
                and get_object_id(value) in string_ids
            ):
                yield get_object_id(value), ReductionProxy(load_module_attribute, (module.__name__, name))


def _iter_library_namespaces(roots: list[Any], used_names: Collection[str]) -> Iterator[tuple[Path, Any]]:
    """Yield the path and the object of each library module and class that is reachable from `roots`.

    The search goes from a function or class to its defining module, from a class to its bases, and from a
    module or class to those of its attributes whose names are in `used_names`.
    """
    visited_ids: set[int] = set()
    for root in roots:  # The loop appends to `roots` while iterating.
        if not issubclass(type(root), DEFINITION_TYPES) or get_object_id(root) in visited_ids:
            continue
        visited_ids.add(get_object_id(root))
        is_module = isinstance(root, ModuleType)
        module_name = str(vars(root).get("__name__") if is_module else root.__module__)
        module = sys.modules.get(module_name)
        # `builtins` is skipped because `builtins._` holds the latest displayed result, which belongs to the
        # user.
        if not module or module_name == "builtins" or not is_library_module_name(module_name):
            continue
        roots.append(module)
        if is_module:
            yield (module_name,), root
        elif isinstance(root, type):
            roots += root.__bases__
            if vars(module).get(class_name := root.__qualname__) is root:
                yield (module_name, class_name), root
        if is_module or isinstance(root, type):
            roots += [vars(root)[name] for name in used_names if name in vars(root)]


def _get_members(owner: Any) -> Mapping[Any, Any]:
    owner_type = type(owner)
    if issubclass(owner_type, type | ModuleType):
        return dict(vars(owner))
    if issubclass(owner_type, dict):
        return dict(dict.items(owner))
    if owner_type is list or owner_type is tuple:
        return dict(enumerate(owner))
    return get_raw_attributes(owner)


register_tags({"library_object": load_library_object, "user_module_object": load_user_module_object})
