"""Patches the submit methods of process pools, so that the functions run by workers can be observed."""

import sys
from collections.abc import Callable, Collection
from functools import wraps
from importlib import import_module
from typing import Any
from weakref import WeakSet

from msgspec import Struct

from nbdag.core.patches import PatchSet
from nbdag.core.registry import ExtensionPoint
from nbdag.observe import audit_hooks
from nbdag.observe.extension_points import get_loaded_entries, record_integration_failure

# The argument of this event is a list that holds the submitted function. A listener may replace the item.
POOL_SUBMIT_EVENT = "nbdag.pool_submit"


class PoolClass(Struct, frozen=True):
    """A pool class and its methods that submit work.

    The first parameter of each of `method_names`, called `func` or `fn`, is the function that a worker runs.
    """

    class_name: str
    method_names: tuple[str, ...]


POOL_CLASSES = ExtensionPoint[str, PoolClass]()  # The keys are module names.
POOL_CLASSES.register("concurrent.futures.process", PoolClass("ProcessPoolExecutor", ("submit",)))
# private API: multiprocessing.pool:Pool._map_async
POOL_CLASSES.register(
    "multiprocessing.pool", PoolClass("Pool", ("apply_async", "_map_async", "imap", "imap_unordered"))
)

# If the target function of a `multiprocessing.Process` comes from one of these modules, the process only does
# work for the task, and is observed like the worker of a pool.
WORKER_LOOP_MODULES = ExtensionPoint[str, bool]()
# This module passes file descriptors, such as those of shared memory, between a process and its workers.
DESCRIPTOR_TRANSFER_MODULE = "multiprocessing.resource_sharer"

# These patches are never restored, because a patched method behaves like the original outside a task.
_patches = PatchSet()
_patched_modules: set[str] = set()
observed_processes: WeakSet[Any] = WeakSet()  # These processes run a function of `WORKER_LOOP_MODULES`.


def patch_pool_classes(imported_names: Collection[str]) -> None:
    """Patch each of `POOL_CLASSES` whose module is imported, or whose package is in `imported_names`.

    In the second case the module is imported here. `import multiprocessing`, for example, would load
    `multiprocessing.pool` only when the first pool is created.
    """
    for module_name, pool in tuple(get_loaded_entries(POOL_CLASSES).items()):
        if module_name in _patched_modules:
            continue
        if module_name not in sys.modules and module_name.partition(".")[0] not in imported_names:
            continue
        _patched_modules.add(module_name)
        try:
            pool_class = getattr(import_module(module_name), pool.class_name)
            for name in pool.method_names:
                _patches.set_attribute(pool_class, name, _create_probing_method(getattr(pool_class, name)))
        except (AttributeError, ImportError) as error:
            record_integration_failure(module_name, error)


def is_called_by_pool() -> bool:
    """Return whether a pool raised the current event, as when the pool starts an observed worker."""
    for frame in audit_hooks.iter_caller_frames():
        module_name = frame.f_globals.get("__name__")
        if module_name in _patched_modules or module_name == DESCRIPTOR_TRANSFER_MODULE:
            return True
        if module_name == "multiprocessing.process" and frame.f_locals.get("self") in observed_processes:
            return True
        if audit_hooks.classify_source_file(frame.f_globals.get("__file__")) == "user":
            break
    return False


def _create_probing_method(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def probing_method(pool: Any, /, *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        if type(pool).__name__ != "ThreadPool" and (arguments or "func" in keywords):
            functions = [arguments[0] if arguments else keywords.pop("func")]
            sys.audit(POOL_SUBMIT_EVENT, functions)
            arguments = functions[0], *arguments[1:]
        return method(pool, *arguments, **keywords)

    return probing_method
