"""Executing a task does not visit the tasks below it, except to mark them stale."""

import sys

import pytest


def count_calls(function):
    events = []
    sys.setprofile(lambda _frame, event, _argument: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


@pytest.mark.parametrize("is_edited", [False, True])
def test_cost_of_early_task_is_independent_of_later_rebinding_tasks(shell, is_edited):
    tasks = [f"%%task t{index}\nx = {'x + 1' if index else 0}" for index in range(400)]

    def count_calls_below(task_count):
        shell.restart()
        shell.run_all(tasks[:task_count])
        counts = []
        for step in range(4):
            source = f"%%task t1\nx = x + {task_count + step if is_edited else 1}"
            counts.append(count_calls(lambda source=source: shell.execute(source, "cell-1")))
        return min(counts)  # The first edit marks the later tasks stale.

    assert count_calls_below(400) < count_calls_below(20) + 200
