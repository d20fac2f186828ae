"""Enforce `timeout=` for a task that runs in this process. A worker process is killed instead."""

import builtins
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nbdag.core.interrupts import are_interrupts_deferred

ALARM_REPEAT_SECONDS = 0.5  # the alarm repeats, because a body may catch the error and continue


class TimeoutError(builtins.TimeoutError):
    """A task exceeded its `timeout`. The name matches the built-in's, because tracebacks display it."""


def make_timeout_error(timeout_seconds: float) -> TimeoutError:
    return TimeoutError(f"the task took longer than its `timeout` of {timeout_seconds:g} s")


def is_task_timeout(error: BaseException | None) -> bool:
    """Return whether `error` comes from `timeout=`, and not from the task's own code."""
    return isinstance(error, TimeoutError)


@contextmanager
def enforce_timeout(timeout_seconds: float) -> Iterator[None]:
    """Raise `TimeoutError` and kill the block's child processes after `timeout_seconds`.

    Only the main thread of a POSIX process can be interrupted. Elsewhere the error is raised on exit.
    """

    from nbdag.execute import child_processes  # deferred for start-up time

    def handle_alarm(*_: object) -> None:
        if are_interrupts_deferred():  # The body has not started or has ended.
            return
        child_processes.kill_process_trees(child_processes.get_descendant_pids() - initial_pids)
        raise make_timeout_error(timeout_seconds)

    initial_pids = child_processes.get_descendant_pids()
    start_time = time.monotonic()
    if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
        previous_handler = signal.signal(signal.SIGALRM, handle_alarm)
        previous_timer = signal.setitimer(signal.ITIMER_REAL, timeout_seconds, ALARM_REPEAT_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *previous_timer)
            signal.signal(signal.SIGALRM, previous_handler)
    else:
        yield
    if time.monotonic() - start_time > timeout_seconds:
        raise make_timeout_error(timeout_seconds)
