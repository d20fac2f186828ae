"""`retries`, `retry_delay` and `timeout`."""

import pytest

from tests.support.waiting import wait_for_exit, wait_for_pids

FLAKY_BODY = """
rows.append(len(rows))
with open("tries", "a") as log:
    log.write("x")
assert len(open("tries").read()) > 2
"""


@pytest.mark.parametrize("option", ["", "parallel"])
def test_each_attempt_starts_from_the_same_inputs(shell, option):
    output = shell.run_all(["rows = []", f"%%task flaky retries=2 retry_delay=10ms {option}{FLAKY_BODY}"])
    assert (output[1].error_name, shell.evaluate_literal("rows")) == ("", [0])
    assert "3 attempts" in output[1].status_lines[-1]


def test_cell_raises_error_of_last_attempt(shell, tmp_path):
    output = shell.run_all(["rows = []", f"%%task flaky retries=1{FLAKY_BODY}"])
    assert (output[1].error_name, (tmp_path / "tries").read_text()) == ("AssertionError", "xx")


HANGING_BODY = """
child = subprocess.Popen(["sleep", "600"])
with open("pids", "w") as file:
    file.write(str(child.pid))
"""


@pytest.mark.parametrize(
    "cell",
    [
        f"%%task slow timeout=1s{HANGING_BODY}sum(range(10**13))",  # native code ignores signals
        # The unpicklable `lock` keeps the task out of a worker.
        f"%%task slow timeout=1s{HANGING_BODY}with lock: child.wait()",
        "%%task slow timeout=1s bash\nsleep 600 &\necho $! > pids\nwait",
    ],
)
def test_timeout_kills_task_and_child_processes(shell, tmp_path, cell):
    output = shell.run_all(["import subprocess, threading\nlock = threading.Lock()", cell])
    assert (output[1].error_name, shell.get_states()) == ("TimeoutError", {"slow": "failed"})
    assert "`timeout` of 1 s" in shell.get_reason("slow")
    wait_for_exit(wait_for_pids(tmp_path / "pids"))
