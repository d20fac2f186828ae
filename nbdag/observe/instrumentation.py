"""Raise audit events for calls for which Python raises none.

A Python function is "watched": `function_events` reports its starts through `sys.monitoring`. Any other
callable is "wrapped": while a task runs, it is replaced by a function that raises the event and calls it.
"""

import builtins
import os
import sys
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import cache, lru_cache, partial, wraps
from importlib.machinery import PathFinder
from types import FunctionType
from typing import Any

from nbdag.core.garbage_collection import assume_long_lived_objects
from nbdag.core.module_classification import is_library_file
from nbdag.core.object_identity import get_object_id
from nbdag.core.patches import PatchSet
from nbdag.core.search_path import list_installed_modules, list_search_path
from nbdag.observe.extension_points import (
    EVENT_TARGETS,
    EventTarget,
    get_loaded_entries,
    record_integration_failure,
)
from nbdag.observe.function_events import WARNING_FILTER_EVENT, watch_function

type AnyFunction = Callable[..., Any]

IMPORT_EVENT = "nbdag.imported"
# This event is raised when a library's native I/O function is called. Its arguments are the function's name
# and then the call's arguments.
NATIVE_CALL_EVENT = "nbdag.native_call"
STDLIB_TARGETS_BY_EVENT = {
    "nbdag.stat": [EventTarget("os", "", name) for name in ("stat", "lstat", "access", "readlink")],
    # These events are raised in plain cells too, where `os.stat` is not wrapped.
    "nbdag.file_probe": [EventTarget("genericpath", "", name) for name in ("exists", "isfile")],
    "nbdag.getcwd": [EventTarget("os", "", "getcwd")],
    # Libraries convert a path with `os.fspath` before they pass it to native code.
    "nbdag.fspath": [EventTarget("os", "", "fspath")],
    "nbdag.path_join": [
        EventTarget(os.path.__name__, "", "join"),
        EventTarget("pathlib", "PurePath", "__truediv__"),
    ],
    # `Path.info` answers from a cache, with no `stat` call.
    "nbdag.path_info": [
        EventTarget("pathlib._os", class_name, method_name)
        for class_name in ("PathInfo", "DirEntryInfo")
        for method_name in ("exists", "is_dir", "is_file", "is_symlink")
    ],
    "nbdag.getenv": [EventTarget("os", "_Environ", "__getitem__")],
    "nbdag.iterate_environment": [EventTarget("os", "_Environ", "__iter__")],
    "nbdag.input": [EventTarget("builtins", "", "input"), EventTarget("getpass", "", "getpass")],
    "nbdag.socket_send": [
        EventTarget("socket", "socket", "send"),
        EventTarget("socket", "socket", "sendall"),
        EventTarget("ssl", "SSLSocket", "send"),
    ],
    "nbdag.thread_start": [EventTarget("threading", "Thread", "start")],
    # `multiprocessing` may ask a fork server to start the process. The `os.fork` event is then raised in that
    # server, so `start` needs an event of its own.
    "nbdag.process_start": [EventTarget("multiprocessing.process", "BaseProcess", "start")],
    # Audit hooks receive no events from a subinterpreter, so the use of one is itself reported.
    "nbdag.subinterpreter": [
        EventTarget("_interpreters", "", name)
        for name in ("create", "call", "exec", "run_func", "run_string")
    ],
    "nbdag.log_record": [EventTarget("logging", "Handler", "handle")],
    "nbdag.configure_logger": [EventTarget("logging", "Logger", name) for name in ("setLevel", "addHandler")],
    "nbdag.show_warning": [EventTarget("warnings", "", "_showwarnmsg")],
    WARNING_FILTER_EVENT: [EventTarget("warnings", "", "_add_filter")],
    "nbdag.evaluate_annotation": [EventTarget("annotationlib", "ForwardRef", "evaluate")],
    "nbdag.import_module": [EventTarget("importlib", "", "import_module")],
}
OS_CAPABILITY_SETS = (
    os.supports_fd,
    os.supports_dir_fd,
    os.supports_follow_symlinks,
    os.supports_effective_ids,
)
TRAMPOLINE_CODE = compile("_nbdag_call()", __file__, "eval")

_patches = PatchSet()
_watched_targets: set[tuple[EventTarget, str]] = set()
_patched_attributes: set[tuple[object, str]] = set()
_wrappers_by_original: dict[object, AnyFunction] = {}
# These are the types of the keys of `_wrappers_by_original`. A value's type is checked against this set
# before the value is looked up there, because a value of another type may be unhashable.
_wrapped_function_types: set[type] = set()
_alias_variables: list[tuple[dict[str, Any], str]] = []
# The keys are the imports that the listeners know of. Each value is the length of `sys.modules` at that time.
_module_counts_by_import: dict[tuple[object, ...], int] = {}
_is_library_file_cached = lru_cache(maxsize=4096)(is_library_file)


def install_event_wrappers(events: Container[str], patches_functions: bool = True) -> None:
    """Make the target functions of `events` raise those events, if their modules are imported.

    A target that cannot be watched is wrapped, unless `patches_functions` is false.
    """
    _module_counts_by_import.clear()
    for event, targets in STDLIB_TARGETS_BY_EVENT.items():
        if event in events:
            for target in targets:
                _install_event_wrapper(target, event, patches_functions)
    for target, event in tuple(get_loaded_entries(EVENT_TARGETS).items()):
        if event in events:
            _install_event_wrapper(target, event, patches_functions)
            _verify_module_exists(target.module_name)
    if patches_functions and (builtins, "__import__") not in _patched_attributes:
        original = builtins.__import__
        _install_wrapper(builtins, "__import__", original, _create_import_wrapper(original))


def install_entry_point_wrapper(owner: object, name: str) -> None:
    """Wrap the native function `name` of `owner`, so that listeners receive its arguments."""
    if (owner, name) not in _patched_attributes and (original := getattr(owner, name, None)):
        with suppress(TypeError):  # An extension type may be immutable.
            _install_wrapper(owner, name, original, _create_entry_point_wrapper(original))


def wrap_aliases(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Rebind each of `names` in `namespace` to the wrapper of its value, if that value has a wrapper.

    A name that `from os import getcwd` bound before the task would otherwise bypass the wrapper of
    `os.getcwd`.
    """
    for name in names:
        value = namespace.get(name)
        if type(value) in _wrapped_function_types and value in _wrappers_by_original:
            namespace[name] = _wrappers_by_original[value]
        # The variable is recorded even if it is not rebound here, because the task itself may bind it to a
        # wrapper, as with `from os import getcwd`. `remove_all_wrappers` must restore the original in both
        # cases.
        _alias_variables.append((namespace, name))


def remove_all_wrappers() -> None:
    for namespace, name in _alias_variables:
        value = namespace.get(name)
        if type(value) is FunctionType and value.__globals__ is globals():
            namespace[name] = vars(value)["__wrapped__"]
    _patches.restore()
    _alias_variables.clear()
    _wrappers_by_original.clear()
    _patched_attributes.clear()


def _install_event_wrapper(target: EventTarget, event: str, patches_functions: bool) -> None:
    module_name, class_name, function_name, leading_arguments = target
    if (module := sys.modules.get(module_name)) is None or (target, event) in _watched_targets:
        return
    try:
        owner = getattr(module, class_name) if class_name else module
        original = getattr(owner, function_name)
    except AttributeError as error:
        if not getattr(getattr(module, "__spec__", None), "_initializing", False):
            record_integration_failure(module_name, error)
        return
    if _has_own_code_object(original) and function_name in vars(owner):
        watch_function(original, event, leading_arguments)
        _watched_targets.add((target, event))
    elif patches_functions and (owner, function_name) not in _patched_attributes:
        _install_wrapper(
            owner, function_name, original, _create_audit_wrapper(original, event, leading_arguments)
        )


def _has_own_code_object(function: object) -> bool:
    """Return whether `function` has its own code object, unlike a closure such as a decorator's wrapper."""
    return type(function) is FunctionType and "<locals>" not in function.__code__.co_qualname


@cache
def _verify_module_exists(module_name: str) -> None:
    """Record a failure if the library no longer has the submodule `module_name`. Import nothing."""
    if module_name in sys.modules:
        return
    package, *submodule_names = module_name.split(".")
    search_path = getattr(sys.modules.get(package), "__path__", ())
    for name in submodule_names:
        if (spec := PathFinder.find_spec(name, list(search_path))) is None:
            record_integration_failure(module_name, ModuleNotFoundError(f"No module named {module_name!r}"))
            return
        search_path = spec.submodule_search_locations or ()


def _install_wrapper(owner: object, name: str, original: AnyFunction, wrapper: AnyFunction) -> None:
    _patches.set_attribute(owner, name, wrapper)
    _patched_attributes.add((owner, name))
    _wrapped_function_types.add(type(original))
    _wrappers_by_original[original] = wrapper


@lru_cache(maxsize=256)
def _create_audit_wrapper(
    original: AnyFunction, event: str, leading_arguments: tuple[object, ...]
) -> AnyFunction:
    raise_event = partial(sys.audit, event, *leading_arguments)

    @wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        if not keywords or keywords.get("dir_fd") is None:
            raise_event(*arguments)
        return original(*arguments, **keywords)

    for capable_functions in OS_CAPABILITY_SETS:
        # `shutil` looks functions up in these sets, so the wrapper must be a member too.
        if original in capable_functions:
            capable_functions.add(wrapper)
    return wrapper


@lru_cache(maxsize=4)
def _create_import_wrapper(original: AnyFunction) -> AnyFunction:
    @wraps(original)
    def wrapper(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        __tracebackhide__ = True
        if globals and _is_library_file_cached(globals.get("__file__") or ""):
            return original(name, globals, locals, fromlist, level)
        # A loop may repeat an import many times, as each call of `datetime.strptime` does.
        key = get_object_id(globals), name, level, *(fromlist or ())
        is_repeated = _module_counts_by_import.get(key) == len(sys.modules)
        try:
            if is_repeated or level or not _loads_library(name, fromlist):
                return original(name, globals, locals, fromlist, level)
            with assume_long_lived_objects():
                return original(name, globals, locals, fromlist, level)
        finally:
            if _module_counts_by_import.get(key) != len(sys.modules):
                sys.audit(IMPORT_EVENT, name, globals, fromlist, level)
                if globals:  # Without them, the same call may come from a library and then from the user.
                    _module_counts_by_import[key] = len(sys.modules)

    return wrapper


def _loads_library(module_name: str, member_names: Iterable[str] | None) -> bool:
    """Return whether importing `member_names` from `module_name` may execute a third-party module."""
    members = getattr(sys.modules.get(module_name), "__dict__", None)
    if type(module_name) is not str or (members and all(map(members.__contains__, member_names or ()))):
        return False
    package = module_name.partition(".")[0]
    return package not in sys.stdlib_module_names and package in list_installed_modules(list_search_path())


@lru_cache(maxsize=1024)
def _create_entry_point_wrapper(original: AnyFunction) -> AnyFunction:
    @wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        sys.audit(NATIVE_CALL_EVENT, original.__name__, *arguments, *keywords.values())
        # A SQL engine such as DuckDB resolves table names in the variables of its caller's stack frame.
        # `original` is therefore called from a new stack frame that has the variables of this wrapper's
        # caller.
        caller = sys._getframe(1)
        variables = {**caller.f_locals, "_nbdag_call": partial(original, *arguments, **keywords)}
        return eval(TRAMPOLINE_CODE, caller.f_globals, variables)

    return wrapper
