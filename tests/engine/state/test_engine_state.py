"""A status or a note is removed as soon as its cause no longer applies."""

from nbdag.core.reasons.scheduling import TasksBecameStale
from nbdag.core.requests import RunRequest
from nbdag.kernel.session import get_current_session

FAILING_CHAIN = """
%%task first
x = 1
%%task second
y = x + 1
---
z = y + 1
%%task third
z + 1
%%task other
unrelated = 1
"""


def run_all_tasks():
    get_current_session().engine.run(RunRequest(origin="button"))


def get_note_counts(task):
    notes = get_current_session().engine.get_status(task).notes
    return [note.task_count for note in notes if isinstance(note, TasksBecameStale)]


def test_blocked_tasks_stay_blocked_until_the_failed_task_is_edited(shell):
    shell.run_all(FAILING_CHAIN)
    shell.run_cell(shell.edit_cell("x = 1", "x = 1 / 0"))
    shell.edit_cell("unrelated = 1", "unrelated = 2")
    assert shell.get_states() == {
        "first": "failed",
        "second": "blocked",
        "third": "blocked",
        "other": "stale",
    }
    shell.edit_cell("x = 1 / 0", "x = 2")
    assert set(shell.get_states().values()) == {"stale"}


def test_blocked_task_that_never_ran_is_pending_once_the_failure_is_corrected(shell):
    shell.run_all(FAILING_CHAIN.replace("x = 1", "x = 1 / 0"))
    assert shell.get_states()["second"] == "blocked"
    shell.run_cell(shell.edit_cell("x = 1 / 0", "x = 2"))
    assert shell.get_states()["second"] == "pending"


def test_stale_count_decreases_as_the_stale_tasks_run(shell):
    shell.run_all("%%task first\nimport os\nx = os.urandom(8)\n%%task left\nx[1:]\n%%task right\nx[2:]")
    get_current_session().engine.run(RunRequest(rerun_tasks=("first",), origin="button"))
    assert get_note_counts("first") == [2]
    shell.run_cell("left")
    assert get_note_counts("first") == [1]
    shell.run_cell("right")
    assert get_note_counts("first") == []


def test_interrupt_does_not_cancel_tasks_that_never_started(shell):
    shell.run_all(FAILING_CHAIN)
    shell.edit_cell("unrelated = 1", "unrelated = 2")
    shell.edit_cell("x = 1", "x = 1\nraise KeyboardInterrupt")
    shell.get_states()  # Reading the states passes the edits to the engine.
    run_all_tasks()
    assert shell.get_states() == {"first": "cancelled", "second": "stale", "third": "stale", "other": "stale"}
