"""The integration for fsspec. Each blocking call of a remote file system passes through `asyn.sync`."""

import glob
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from nbdag.observe import audit_hooks
from nbdag.observe.extension_points import EVENT_TARGETS, EventTarget
from nbdag.observe.remote_objects import REMOTE_ACCESS_EVENT, RemoteAccess
from nbdag.serialization.extension_points import CONTENT_FINGERPRINTS

# Each of these methods takes the path of one object, and only reads that object or its metadata.
READ_METHOD_NAMES = frozenset({"_cat", "_cat_file", "_exists", "_info", "_isfile", "_size"})
SESSION_METHOD_NAMES = frozenset({"set_session", "_set_session"})


def _describe_remote_call(
    _loop: object, function: Callable[..., Any], *arguments: object
) -> RemoteAccess | None:
    specification = sys.modules["fsspec.spec"]
    file_system = None
    for frame in audit_hooks.iter_caller_frames():
        if audit_hooks.classify_source_file(frame.f_globals.get("__file__")) == "user":
            break
        variables = frame.f_locals
        if isinstance(owner := variables.get("self"), specification.AbstractFileSystem):
            file_system = file_system or owner
            if frame.f_code.co_name == "open" and "mode" in variables:
                return RemoteAccess(owner, variables["path"] if _is_read_mode(variables["mode"]) else None)
        elif isinstance(owner, specification.AbstractBufferedFile) and "mode" in vars(owner):
            return RemoteAccess(owner.fs, owner.path if _is_read_mode(owner.mode) else None)
    name = getattr(function, "__name__", "")
    if name in SESSION_METHOD_NAMES:
        return None
    path = next((argument for argument in arguments if argument is not file_system), None)
    if name in READ_METHOD_NAMES and file_system and isinstance(path, str) and not glob.has_magic(path):
        return RemoteAccess(file_system, path)
    return RemoteAccess(file_system, None)


def _is_read_mode(mode: str) -> bool:
    return mode in ("r", "rb", "rt")


def _get_file_system_content(file_system: Any) -> tuple[str, object]:
    """Return the constructor's arguments, without fsspec's cache token, which includes the process id."""
    return "file system", (type(file_system), file_system.storage_args, file_system.storage_options)


CONTENT_FINGERPRINTS.register("fsspec.AbstractFileSystem", _get_file_system_content)
# `fsspec.asyn` is imported now, because fsspec would import it only during the first remote call, which is
# too late to observe that call.
import_module("fsspec.asyn")
EVENT_TARGETS.register(EventTarget("fsspec.asyn", "", "sync", (_describe_remote_call,)), REMOTE_ACCESS_EVENT)
