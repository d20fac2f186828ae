"""`timeout=` for a task that runs in the calling process."""

import multiprocessing
import time

import pytest

from nbdag.execute.timeout import enforce_timeout


def test_timeout_kills_new_children_of_running_fork_server():
    context = multiprocessing.get_context("forkserver")
    earlier_process, new_process = (context.Process(target=time.sleep, args=[600]) for _ in range(2))
    earlier_process.start()
    try:
        with pytest.raises(TimeoutError), enforce_timeout(2):
            new_process.start()
            time.sleep(600)
        new_process.join(60)
        assert (earlier_process.exitcode, new_process.exitcode) == (None, -9)
    finally:
        earlier_process.kill()
        new_process.kill()
