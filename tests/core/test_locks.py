"""A lock that an interrupt left acquired is released when the run or the cell ends."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from nbdag.core.locks import create_lock, release_leaked_locks


def is_available(lock):
    """Return whether another thread can acquire `lock`."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(lambda: lock.acquire(blocking=False) and not lock.release()).result()


@pytest.mark.parametrize("header", ["", "%%task leak\n"], ids=["plain cell", "task"])
def test_lock_is_released_after_an_interrupted_cell(shell, monkeypatch, header):
    monkeypatch.setattr("builtins.lock", lock := create_lock(), raising=False)
    output = shell.execute(f"{header}lock.acquire(), lock.acquire()\nraise KeyboardInterrupt")
    assert (output.error_name, is_available(lock)) == ("KeyboardInterrupt", True)


def test_lock_of_another_thread_stays_acquired():
    with (lock := create_lock()), ThreadPoolExecutor(1) as executor:
        executor.submit(release_leaked_locks).result()
        assert not is_available(lock)
