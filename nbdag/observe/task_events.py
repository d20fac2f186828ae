"""Distinguish a task's own network and process events from those of the kernel and of library internals."""

import threading

from nbdag.observe import audit_hooks
from nbdag.observe.extension_points import get_library_traits
from nbdag.observe.process_pool_patches import is_called_by_pool

KERNEL_THREAD_NAME_PREFIXES = ("IOPub", "Control", "Heartbeat", "Shell channel", "IPythonHistory", "nbdag-")


def is_task_event() -> bool:
    """Return whether the task raised the current event. The workers of a pool are observed separately."""
    if threading.current_thread().name.startswith(KERNEL_THREAD_NAME_PREFIXES):
        return False
    if not audit_hooks.classify_caller() or is_called_by_pool():
        return False
    for frame in audit_hooks.iter_caller_frames():
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in ("__main__", "nbdag"):
            break
        if get_library_traits(package).has_internal_subprocesses:
            return False
    return True


def is_called_by_user_code(filename: str) -> bool:
    """Return whether user code, directly or through a library, made the native call that is being reported.

    `function_events` reports calls to native functions such as `now` and `execute`, and `filename` is the
    source file that makes the call. A call that a library makes while it is being imported does not count,
    because `classify_caller` returns None once it reaches a frame of `importlib`.
    """
    return audit_hooks.classify_source_file(filename) == "user" or (
        audit_hooks.classify_caller() is not None and has_user_frame()
    )


def has_user_frame() -> bool:
    filenames = (frame.f_globals.get("__file__") for frame in audit_hooks.iter_caller_frames())
    return "user" in map(audit_hooks.classify_source_file, filenames)
