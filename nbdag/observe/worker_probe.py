"""Runs in the workers of a task's process pool, and logs the audit events of the functions that they run.

The parent process reads the log when the task ends.
"""

import genericpath
import json
import os
import sys
import time
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path, PurePath
from types import CodeType, FrameType
from typing import Any

from nbdag.core.module_classification import is_library_file
from nbdag.observe.clock_calls import classify_clock_read
from nbdag.observe.files.signatures import WRITE_FLAGS
from nbdag.observe.function_events import (
    WATCHED_CALL_EVENT,
    acquire_tool_id,
    enable_events,
    watch_native_calls,
)

PATH_EVENTS = frozenset({"os.listdir", "os.scandir", "os.mkdir", "os.remove"})
NETWORK_EVENTS = frozenset({"socket.connect", "socket.sendto", "socket.getaddrinfo", "http.client.send"})
SUBPROCESS_EVENTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"})
WATCHED_EVENTS = (
    PATH_EVENTS
    | NETWORK_EVENTS
    | SUBPROCESS_EVENTS
    | {"open", "exec", "os.rename", "sqlite3.connect", WATCHED_CALL_EVENT}
)
# These functions raise no audit event. The first parameter of each is the path.
TYPE_QUERY_FUNCTIONS = (genericpath.exists, genericpath.lexists, genericpath.isdir, genericpath.isfile)
METADATA_FUNCTIONS = (genericpath.getsize, genericpath.getmtime, Path.stat)
PATH_QUERY_CODE_IDS = frozenset(
    id(function.__code__) for function in (*TYPE_QUERY_FUNCTIONS, *METADATA_FUNCTIONS)
)

# The first item is the kind of access, such as "read". The second is an absolute path or, for the kind
# "subprocess", the names of the packages on the call stack. It is empty for the kind "network". If the kind
# is a `ClockRead`, the second item is the names of those packages, a newline and the calling code's filename.
type LogEntry = tuple[str, str]

_active_logs: list[_CallLog] = []  # This list has one item for each running `ProbedFunction` call.


class ProbedFunction:
    """Calls `function`, and appends its accesses to the file `log_path` as lines of JSON."""

    def __init__(self, function: Callable[..., Any], log_path: str) -> None:
        self.function = function
        self.log_path = log_path

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        _install_audit_hook()
        _enable_events_for_task(self.log_path)
        _active_logs.append(_CallLog(self.log_path))
        try:
            return self.function(*arguments, **keywords)
        finally:
            _active_logs.pop()


class _CallLog:
    """Writes each access before the access happens, so the log is complete even if the call never returns.

    A `DataLoader` worker, for example, is one call that may outlive the task.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.start_time = time.time()
        self._entries: set[LogEntry] = set()

    def append_entry(self, kind: str, subject: str) -> None:
        if (entry := (kind, subject)) in self._entries:
            return
        self._entries.add(entry)
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:  # The parent process removes the log when the task ends.
            return
        try:
            os.write(descriptor, f"{json.dumps(entry)}\n".encode())
        finally:
            os.close(descriptor)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_event)
    tool_id, start_event = acquire_tool_id(), sys.monitoring.events.PY_START
    sys.monitoring.register_callback(tool_id, start_event, _on_function_start)
    sys.monitoring.set_events(tool_id, start_event)


@lru_cache(maxsize=1)
def _enable_events_for_task(log_path: str) -> None:
    """Enable the `sys.monitoring` events that were disabled during an earlier task.

    `log_path` differs for each task and is only the cache key, so the body runs once for each task.
    """
    enable_events()


def _on_function_start(code: CodeType, _offset: int) -> object:
    if id(code) in PATH_QUERY_CODE_IDS:
        _record_path_query(code, sys._getframe(1))
        return None
    watch_native_calls(code)
    return sys.monitoring.DISABLE


def _record_path_query(code: CodeType, frame: FrameType) -> None:
    """Record a call by user code to one of `TYPE_QUERY_FUNCTIONS` or `METADATA_FUNCTIONS`.

    The kind of access is "absent" if the path does not exist. Otherwise it is "probe" for the first group,
    such as `isdir`, and "read" for the second, such as `getsize`.
    """
    caller: FrameType | None = frame.f_back
    while caller and caller.f_globals.get("__name__") == "pathlib" and caller.f_code.co_name != "mkdir":
        caller = caller.f_back
    if not _active_logs or not caller or is_library_file(caller.f_code.co_filename):
        return
    if isinstance(path := frame.f_locals[code.co_varnames[0]], str | bytes | PurePath):
        is_type_query = any(code is function.__code__ for function in TYPE_QUERY_FUNCTIONS)
        kind = "absent" if not os.path.lexists(path) else "probe" if is_type_query else "read"
        _active_logs[-1].append_entry(kind, _get_absolute_path(path))


def _record_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active_logs or event not in WATCHED_EVENTS:
        return
    log = _active_logs[-1]
    if event == "open" and arguments[0] is log.path:
        return
    if event == "exec":  # An import may load a module without opening its source.
        log.append_entry("read", os.path.abspath(getattr(arguments[0], "co_filename", "<")))
        return
    clock_read = None
    if event == WATCHED_CALL_EVENT:
        filename, callee, first_argument = arguments
        if not (clock_read := classify_clock_read(callee.__name__, first_argument, log.start_time)):
            return
    packages = _list_calling_packages()
    if "importlib" in packages or "_frozen_importlib" in packages:
        return
    if clock_read:
        log.append_entry(clock_read, f"{' '.join(dict.fromkeys(packages))}\n{filename}")
    elif event in NETWORK_EVENTS:
        log.append_entry("network", "")
    elif event in SUBPROCESS_EVENTS:
        log.append_entry("subprocess", " ".join(packages))
    elif event == "os.rename":
        log.append_entry("remove", _get_absolute_path(arguments[0]))
        log.append_entry("write", _get_absolute_path(arguments[1]))
    elif not isinstance(arguments[0], int):
        log.append_entry(_classify_access(event, arguments), _get_absolute_path(arguments[0] or "."))


def _classify_access(event: str, arguments: tuple[Any, ...]) -> str:
    if event != "open":
        return {"os.mkdir": "mkdir", "os.remove": "remove", "sqlite3.connect": "database"}.get(event, "list")
    if not arguments[2] & WRITE_FLAGS:
        return "read"
    return "write" if arguments[2] & (os.O_TRUNC | os.O_EXCL) else "update"


def _get_absolute_path(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def _list_calling_packages() -> list[str]:
    """Return the top-level package of each stack frame inside the `ProbedFunction` call, innermost first."""
    packages = []
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals is not globals():
        packages.append(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    return packages
