"""Tests of `Dag.schedule`, `Dag.backfill` and `Dag.history`."""

import sys
import threading
from pathlib import Path

import pytest

import nbdag
from tests.support.clock import FakeClock
from tests.support.command_line import read_history, run_command

PROGRAM = """
import nbdag
from helpers import double

dag = nbdag.Dag()
OFFSET, ENABLED = 1, True

class Model:
    def __init__(self, size):
        self.size = size

@dag.task
def model(size=1):
    return Model(double(size) + OFFSET)

@dag.task(when="ENABLED")
def report(model, logical_date):
    print(isinstance(model, Model), model.size, logical_date.date())

if __name__ == "__main__":
    dag.run(params={"size": 2})
    dag.backfill("@daily", "2025-01-01", "2025-01-02", params={"size": 2})
"""


def test_backfill_uses_helpers_and_cache_of_program():
    Path("program.py").write_text(PROGRAM)
    Path("helpers.py").write_text("def double(number): return 2 * number")
    run_command(sys.executable, "program.py")
    _, first_run, second_run = read_history("program.py")
    assert [run["tasks"]["model"]["state"] for run in (first_run, second_run)] == ["cached", "cached"]
    assert "True 5 2025-01-02\n" in Path(second_run["log"]).read_text("utf-8")


def test_schedule_continues_after_failure_and_runs_only_selected_tasks():
    dag = nbdag.Dag()

    @dag.task
    def hourly(data_interval_start):
        return 1 / data_interval_start.hour

    @dag.task
    def other(needed): ...

    runs = dag.schedule("@hourly", tz="UTC", max_runs=2, tasks=hourly, clock=FakeClock("2025-01-01T00:30Z"))
    assert [(run.logical_date.hour, run.state, list(run.tasks)) for run in runs] == [
        (1, "failed", ["hourly"]),
        (2, "success", ["hourly"]),
    ]
    assert dag.history() == runs


@pytest.mark.parametrize(
    ("schedule_arguments", "message"),
    [
        ({}, "takes 'size'"),
        ({"params": {"sise": 1}}, "Did you mean 'size'"),
        ({"tasks": ["lokced"]}, "Did you mean 'locked'"),
        ({"params": {"size": 1}}, "task 'locked' cannot be sent to a fresh process"),
    ],
)
def test_invalid_schedule_raises_before_first_tick(schedule_arguments, message):
    dag, lock = nbdag.Dag(), threading.Lock()

    @dag.task
    def locked(size):
        return lock.locked()

    with pytest.raises(nbdag.NbdagError, match=message):
        dag.schedule("@yearly", **schedule_arguments)
