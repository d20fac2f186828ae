"""Polling functions that wait for another process, independent of its speed."""

import time

import psutil

TIMEOUT_SECONDS = 60


def wait_until(condition):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def wait_for_pids(path):
    return [int(pid) for pid in wait_until(lambda: path.exists() and path.read_text()).split()]


def has_process_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_exit(pids):
    assert wait_until(lambda: all(map(has_process_exited, pids)))
