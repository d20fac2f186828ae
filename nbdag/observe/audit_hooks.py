"""Dispatch audit events to listeners, and classify the code that raised the current event.

The events come from the interpreter, `instrumentation` and `function_events`. An audit hook cannot be
removed, so between tasks the hook finds no listener and returns.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from types import FrameType
from typing import Any, Literal

from nbdag.core.locks import create_lock
from nbdag.core.module_classification import NBDAG_PATH_PREFIX, is_library_file, is_stdlib_file
from nbdag.observe import function_events, instrumentation

type EventArguments = tuple[Any, ...]
type EventListener = Callable[[EventArguments], object]
type EventListeners = Mapping[str, EventListener]
type CallerType = Literal["user", "stdlib", "library"]
type SourceType = CallerType | Literal["nbdag", "ignored", "pass_through"]

# These standard modules open source files or query the operating system for their own use, as `traceback`
# does to show a line. An event that is raised inside one of them is not attributed to the task.
IGNORED_CALLER_MODULES = frozenset(
    {
        "importlib._bootstrap",
        "importlib._bootstrap_external",
        "importlib.metadata.__init__",
        "zipimport",
        "inspect",
        "traceback",
        "warnings",
        "_py_warnings",
        "platform",
    }
)
# An event that is raised inside one of these standard modules is attributed to the module's caller.
PASS_THROUGH_MODULES = frozenset(
    {"os", "posixpath", "ntpath", "genericpath", "pathlib", "_collections_abc", "glob"}
)
# This file defines the `open` that IPython puts into a notebook's namespace, which only forwards to the
# built-in function. An event that is raised inside the file is attributed to the caller too.
SHELL_SOURCE_SUFFIX = os.path.join("IPython", "core", "interactiveshell.py")

_listeners_by_event: dict[str, list[EventListener]] = {}
_subscriptions: list[Sequence[EventListeners]] = []
# These threads are running a listener. Events that a listener raises are not attributed to the task.
_dispatching_thread_ids: set[int] = set()
_lock = create_lock()
# Stack frames are recognized by their globals, because reading `f_code` raises an audit event.
_AUDIT_HOOKS_GLOBALS = globals()
_INSTRUMENTATION_GLOBALS = vars(instrumentation)
_FUNCTION_EVENTS_GLOBALS = vars(function_events)
function_events.listened_events = _listeners_by_event


def add_listeners(listeners: Sequence[EventListeners], *, patches_functions: bool = True) -> None:
    """Subscribe `listeners`, and instrument the functions that must raise their events, such as `os.stat`.

    If `patches_functions` is false, no function is replaced by a wrapper. Events then come only from the
    interpreter and from the Python functions that `function_events` monitors.
    """
    with _lock:
        _install_audit_hook()
        _subscriptions.append(listeners)
        _rebuild_listener_table()
        instrumentation.install_event_wrappers(_listeners_by_event, patches_functions)


def remove_listeners(listeners: Sequence[EventListeners]) -> None:
    """Unsubscribe the same `listeners` object that was passed to `add_listeners`."""
    with _lock:
        _subscriptions[:] = [subscription for subscription in _subscriptions if subscription is not listeners]
        _rebuild_listener_table()
        # Every task listens to `IMPORT_EVENT`, so no task is running if the event has no listener.
        if instrumentation.IMPORT_EVENT not in _listeners_by_event:
            instrumentation.remove_all_wrappers()


def dispatch_event(event: str, arguments: EventArguments) -> None:
    # The interpreter sets this module's globals to None on exit, and still calls the hook.
    if not _listeners_by_event or event not in _listeners_by_event:
        return
    # An import opens a `.pyc` file for each module. A library's `.pyc` files need not be recorded, because
    # the library's version number is recorded instead.
    if (
        event == "open"
        and type(path := arguments[0]) is str
        and path.endswith(".pyc")
        and is_library_file(path)
    ):
        return
    if (thread_id := threading.get_ident()) not in _dispatching_thread_ids:
        try:
            _dispatching_thread_ids.add(thread_id)
            for listener in _listeners_by_event.get(event, ()):
                listener(arguments)
        finally:
            _dispatching_thread_ids.discard(thread_id)


def iter_caller_frames() -> Iterator[FrameType]:
    """Yield the stack of the code that raised the current event, innermost frame first."""
    frame = find_caller_frame()
    while frame:
        if frame.f_globals is not _INSTRUMENTATION_GLOBALS:
            yield frame
        frame = frame.f_back


def get_caller_function_names(frame_count: int) -> list[str]:
    """Return the function names of the innermost `frame_count` frames that raised the current event."""
    return [frame.f_code.co_name for frame in islice(iter_caller_frames(), frame_count)]


def classify_caller() -> CallerType | None:
    """Return the type of code that raised the current event, or None if the event is not the task's."""
    caller_type: CallerType | None = None
    frame = find_caller_frame()
    while frame:
        source_type = classify_source_file(frame.f_globals.get("__file__"))
        if source_type == "user":
            return caller_type or "user"
        if source_type == "library":
            caller_type = "library"
        elif source_type == "stdlib":
            caller_type = caller_type or "stdlib"
        elif source_type == "ignored":
            return None
        elif source_type == "nbdag" and frame.f_globals is not _INSTRUMENTATION_GLOBALS:
            return caller_type
        frame = frame.f_back
    return caller_type or "library"


def is_direct_user_call() -> bool:
    """Return whether user code raised the current event, directly or only through `PASS_THROUGH_MODULES`."""
    return find_direct_caller()[1] == "user"


def find_direct_caller() -> tuple[FrameType, SourceType] | tuple[None, None]:
    """Return the current event's innermost frame outside `PASS_THROUGH_MODULES`, and its type."""
    frame = find_caller_frame()
    while frame:
        source_type = classify_source_file(frame.f_globals.get("__file__"))
        if source_type != "pass_through" and frame.f_globals is not _INSTRUMENTATION_GLOBALS:
            return frame, source_type
        frame = frame.f_back
    return None, None


def find_caller_frame() -> FrameType | None:
    """Return the frame that raised the current event. Only a listener may call this."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals is _AUDIT_HOOKS_GLOBALS:
        frame = frame.f_back
    while frame and frame.f_globals is not _AUDIT_HOOKS_GLOBALS:  # Skip the frames of the listener.
        frame = frame.f_back
    while frame and (frame.f_globals is _AUDIT_HOOKS_GLOBALS or frame.f_globals is _INSTRUMENTATION_GLOBALS):
        frame = frame.f_back
    # If `function_events` raised the event, `frame` is its `sys.monitoring` callback, and `frame.f_back` is
    # the monitored function. The result is then that function's caller.
    if frame and frame.f_globals is _FUNCTION_EVENTS_GLOBALS:
        return frame.f_back and frame.f_back.f_back
    return frame


@cache
def classify_source_file(filename: str | None) -> SourceType:
    if not filename:  # A cell's globals have no `__file__`.
        return "user"
    if filename.startswith(NBDAG_PATH_PREFIX):
        return "nbdag"
    if filename.endswith(SHELL_SOURCE_SUFFIX):
        return "pass_through"
    if not is_stdlib_file(filename):
        return "library" if is_library_file(filename) else "user"
    relative_path = filename.removeprefix(os.path.dirname(os.__file__) + os.sep).removeprefix("<frozen ")
    module_name = relative_path.removesuffix(">").removesuffix(".py").replace(os.sep, ".")
    if module_name in IGNORED_CALLER_MODULES:
        return "ignored"
    return "pass_through" if module_name.partition(".")[0] in PASS_THROUGH_MODULES else "stdlib"


def _rebuild_listener_table() -> None:
    _listeners_by_event.clear()
    for listeners in chain.from_iterable(_subscriptions):
        for event, listener in listeners.items():
            if event not in _listeners_by_event:
                _listeners_by_event[event] = [listener]
            elif listener not in _listeners_by_event[event]:  # Subscriptions may share a listener.
                _listeners_by_event[event].append(listener)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(dispatch_event)
