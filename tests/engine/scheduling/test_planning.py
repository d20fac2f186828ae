"""Executing a task first runs only those pending tasks that may affect its inputs."""

import pytest

HELPERS = """
def grow(step, rows):
    rows.append(step)
    return len(rows)
def note():
    log.append(1)
def copied(rows):
    rows = list(rows)
    rows.append(1)
    return rows
%%task make
xs, log = [], []
%%task between
{}
%%task report
open("report", "w").close()
xs, log
"""


@pytest.mark.parametrize(
    ("call", "output"),
    [("n = grow(1, xs)", "([1], [])"), ("n = grow(rows=xs, step=2)", "([2], [])"), ("note()", "([], [1])")],
)
def test_plan_includes_task_that_mutates_input_through_function(shell, call, output):
    shell.write_cells(HELPERS.format(call))
    assert shell.run_cell("report").displays == [output]


@pytest.mark.parametrize("call", ["copied(xs)", "grow(xs, [])", "open('other', 'w').close(); 1"])
def test_plan_excludes_task_that_only_reads_input(shell, call):
    shell.write_cells(HELPERS.format(call))
    shell.run_cell("report")
    assert shell.get_states()["between"] == "pending"
