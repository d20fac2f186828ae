"""Tell a task's own threads from foreign threads, which merely run at the same time as the task.

Examples of a foreign thread are a kernel subshell and a polling thread that an earlier cell started.
"""

import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FrameType, FunctionType

from nbdag.serialization.bytecode import iter_code_objects, iter_instructions
from nbdag.serialization.snapshot import Namespace

POOL_MODULES = frozenset({"concurrent.futures.thread", "multiprocessing.pool"})

# A subshell is a kernel thread that executes cells concurrently with the main thread. The kernel session adds
# the names that those cells assign to this set.
subshell_writes: set[str] = set()


def is_foreign_thread(earlier_threads: Collection[threading.Thread]) -> bool:
    """Return whether the current thread is unrelated to the running task.

    `earlier_threads` are the threads that existed before the task started.
    """
    thread = threading.current_thread()
    if thread.name.startswith("nbdag-") or type(thread).__module__.startswith("ipykernel"):
        return True
    if thread not in earlier_threads:
        return False
    # Two kinds of earlier thread do work for the task: the workers of an existing thread pool, and the thread
    # with which ipykernel forwards the output of subprocesses.
    frame_modules = {frame.f_globals.get("__name__") for frame in _iter_frames(sys._getframe())}
    is_forwarder = any(
        thread is getattr(stream, "watch_fd_thread", None) for stream in (sys.stdout, sys.stderr)
    )
    return not is_forwarder and frame_modules.isdisjoint(POOL_MODULES)


def has_user_thread(namespace: Namespace) -> bool:
    """Return whether another thread is executing code whose globals are `namespace`."""
    return any(
        frame.f_globals is namespace
        for thread_id, newest_frame in sys._current_frames().items()
        if thread_id != threading.get_ident()
        for frame in _iter_frames(newest_frame)
    )


def find_foreign_writes(
    names: Collection[str],
    namespace: Namespace,
    task_functions: Collection[FunctionType],
    earlier_threads: Collection[threading.Thread],
) -> set[str]:
    """Return the members of `names` that another thread's code assigns and `task_functions` do not.

    `names` are the variables that changed during a task although its source does not assign them.
    """
    frames_by_thread = sys._current_frames()
    other_threads = [thread for thread in earlier_threads if thread is not threading.current_thread()]
    code_objects = [
        frame.f_code
        for thread in other_threads
        for frame in _iter_frames(frames_by_thread.get(thread.ident or 0))
        if frame.f_globals is namespace
    ]
    if code_objects or any(not thread.is_alive() or "subshell" in thread.name for thread in other_threads):
        functions = [value for value in list(namespace.values()) if type(value) is FunctionType]
        code_objects += [function.__code__ for function in functions if function.__globals__ is namespace]
    foreign_names = subshell_writes.union(_iter_stored_globals(code_objects)).intersection(names)
    if not foreign_names:
        return foreign_names
    return foreign_names.difference(_iter_stored_globals(function.__code__ for function in task_functions))


def _iter_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _iter_stored_globals(code_objects: Iterable[CodeType]) -> Iterator[str]:
    for code in iter_code_objects(code_objects):
        instructions = iter_instructions(code)
        yield from (code.co_names[index] for operation, index in instructions if operation == "STORE_GLOBAL")
