"""Raise an audit event when a given Python function starts, through `sys.monitoring`.

Unlike replacing the function with a wrapper, monitoring covers every alias of the function, adds no stack
frame, and is installed only once.
"""

import atexit
import sys
from collections.abc import Container, Iterator
from functools import cache, lru_cache
from itertools import repeat
from sys import monitoring
from types import CodeType, FrameType, FunctionType
from typing import Any

from msgspec import Struct

from nbdag.analysis.name_patterns import WATCHED_NATIVE_CALLEE
from nbdag.core.errors import NbdagError
from nbdag.core.module_classification import NBDAG_PATH_PREFIX, is_library_file
from nbdag.core.object_identity import get_object_id

# This event is raised before a call to a native function or class whose name is in `WATCHED_NATIVE_CALLEE`,
# such as `now` or `execute`. Its arguments are the filename of the calling code, the callee and the call's
# first argument.
WATCHED_CALL_EVENT = "nbdag.watched_call"
NATIVE_FUNCTION_TYPE_NAMES = ("builtin_function_or_method", "method_descriptor", "cython_function_or_method")
# After `WATCHED_CALL_EVENT` was raised this many times in one task, each call site is disabled when it next
# raises the event.
WATCHED_CALL_BUDGET = 500
# This event is raised when the private `warnings._add_filter` starts. It is suppressed if a library called
# the public function, such as `simplefilter`, because libraries add thousands of temporary filters.
WARNING_FILTER_EVENT = "nbdag.add_warning_filter"
# These `sys.monitoring` tool ids are tried in order. Python reserves 0, 1, 2 and 5 for debuggers, coverage,
# profilers and optimizers, so they come last.
TOOL_IDS = (4, 3, 5, 2, 1, 0)
VARARGS_CODE_FLAG = 0x04  # inspect.CO_VARARGS
# A callback can disable its event for one code location, but `monitoring.restart_events` must then instrument
# all code again before the next task. That costs about as much as `CALL_BUDGET` callbacks, so events are
# disabled only after that many callbacks in one task.
CALL_BUDGET = 5000

# A `sys.monitoring` callback returns the next item of this iterator, which is None and keeps its event
# enabled. Once the iterator is exhausted, the callback returns `monitoring.DISABLE` instead.
callback_results: Iterator[None] = repeat(None, CALL_BUDGET)
_watched_call_results: Iterator[None] = repeat(None, WATCHED_CALL_BUDGET)
listened_events: Container[str] = ()  # `audit_hooks` replaces this value with its table of listeners.


class _WatchedFunction(Struct, frozen=True):
    code: CodeType  # This reference keeps the object id of the code from being reused.
    parameter_names: tuple[str, ...]  # These are the positional parameters.
    variadic_name: str  # This is the name of the `*` parameter, or "" if the function has none.
    # This is an ordered set of pairs: an event that the function raises, and the `leading_arguments` that
    # `watch_function` received for that event.
    events: dict[tuple[str, tuple[object, ...]], None]


# The keys are the object ids of the code objects, because hashing a code object is slow.
_watched_functions: dict[int, _WatchedFunction] = {}


def acquire_tool_id() -> int:
    for tool_id in TOOL_IDS:
        if monitoring.get_tool(tool_id) is None:
            monitoring.use_tool_id(tool_id, "nbdag")
            # The id must be freed before interpreter shutdown clears the globals that the callbacks use.
            atexit.register(monitoring.free_tool_id, tool_id)
            return tool_id
    raise NbdagError("other tools use every `sys.monitoring` tool id, so tasks cannot be observed.")


def enable_events() -> None:
    """Enable the events that callbacks have disabled, and reset both call budgets."""
    global callback_results, _watched_call_results
    # The iterators yield None, so `next` returns True only if one is exhausted. Only then must the events
    # that callbacks have disabled be restarted.
    if next(callback_results, True) or next(_watched_call_results, True):
        monitoring.restart_events()
    callback_results = repeat(None, CALL_BUDGET)
    _watched_call_results = repeat(None, WATCHED_CALL_BUDGET)


def watch_function(function: FunctionType, event: str, leading_arguments: tuple[object, ...] = ()) -> None:
    """Raise `event` with `leading_arguments` and the positional parameters whenever `function` starts."""
    code = function.__code__
    has_variadic_parameter = code.co_flags & VARARGS_CODE_FLAG
    variadic_name = (
        code.co_varnames[code.co_argcount + code.co_kwonlyargcount] if has_variadic_parameter else ""
    )
    watched = _WatchedFunction(code, code.co_varnames[: code.co_argcount], variadic_name, {})
    _watched_functions.setdefault(get_object_id(code), watched).events[event, leading_arguments] = None
    _add_local_event(code, monitoring.events.PY_START)


def watch_native_calls(code: CodeType) -> None:
    """Make `code` raise `WATCHED_CALL_EVENT`, if it names one of the watched callees."""
    if not WATCHED_NATIVE_CALLEE.alternatives.isdisjoint(code.co_names):
        _add_local_event(code, monitoring.events.CALL)


def _add_local_event(code: CodeType, event_mask: int) -> None:
    tool_id = _register_tool()
    monitoring.set_local_events(tool_id, code, monitoring.get_local_events(tool_id, code) | event_mask)


@cache
def _register_tool() -> int:
    tool_id = acquire_tool_id()
    monitoring.register_callback(tool_id, monitoring.events.PY_START, _on_function_start)
    monitoring.register_callback(tool_id, monitoring.events.CALL, _on_call)
    return tool_id


def _on_function_start(code: CodeType, _offset: int) -> object:
    arguments = None
    watched = _watched_functions[get_object_id(code)]
    for event, leading_arguments in watched.events:
        if event in listened_events:
            if event == WARNING_FILTER_EVENT and _is_library_filter(sys._getframe(2)):
                return None
            if arguments is None:
                variables = sys._getframe(1).f_locals
                arguments = [variables[name] for name in watched.parameter_names]
                if watched.variadic_name:
                    arguments += variables[watched.variadic_name]
            sys.audit(event, *leading_arguments, *arguments)
    return next(callback_results, monitoring.DISABLE) if arguments is None else None


def _is_library_filter(public_frame: FrameType) -> bool:
    """Return whether a library called the function of `warnings` that is running in `public_frame`."""
    return (caller := public_frame.f_back) is not None and _is_library_file_outside_nbdag(
        caller.f_globals.get("__file__")
    )


@lru_cache(maxsize=1024)
def _is_library_file_outside_nbdag(filename: str | None) -> bool:
    return filename is not None and is_library_file(filename) and not filename.startswith(NBDAG_PATH_PREFIX)


def _on_call(code: CodeType, _offset: int, callee: Any, first_argument: object) -> object:
    callee_type = type(callee)
    is_named = callee_type.__name__ in NATIVE_FUNCTION_TYPE_NAMES or issubclass(callee_type, type)
    if not (is_named and callee.__name__ in WATCHED_NATIVE_CALLEE.alternatives):
        return monitoring.DISABLE
    sys.audit(WATCHED_CALL_EVENT, code.co_filename, callee, first_argument)
    return next(_watched_call_results, monitoring.DISABLE)
