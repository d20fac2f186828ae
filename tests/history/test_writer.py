"""The runs that `HistoryWriter` records from engine events."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest

from nbdag.core.errors import NbdagError
from nbdag.core.events import NodeFinished, RunFinished, RunStarted
from nbdag.core.reasons.storage import StoredText
from nbdag.core.requests import RunMode, RunReport, RunRequest
from nbdag.core.run_history import TaskRun
from nbdag.core.secrets import SecretSet
from nbdag.core.states import TaskState, TaskStatus
from nbdag.history import reader, writer
from nbdag.history.writer import HistoryWriter
from tests.support.cache_entries import make_running_event

RAN = TaskStatus(TaskState.RAN, StoredText("code changed"), seconds=1.5, started_at=100)


def record_run(listener, request, **statuses):
    listener(RunStarted(request))
    for name, status in statuses.items():
        listener(make_running_event(name))
        listener(NodeFinished(name, status))
    errors = {name: ValueError() for name, status in statuses.items() if status.state is TaskState.FAILED}
    tasks = {name: status for name, status in statuses.items() if "plain" not in name}
    listener(RunFinished(request, RunReport(tasks, errors)))


def record_cell(listener, name, status=RAN):
    record_run(listener, RunRequest((name,), is_cell_execution=True, origin="cell"), **{name: status})


def summarize_runs():
    return [(run.state, list(run.tasks)) for run in reader.list_runs("nb")]


def test_runs_are_listed_oldest_first():
    listener, date = HistoryWriter("nb"), datetime(2025, 1, 31, tzinfo=UTC)
    record_run(listener, RunRequest(origin="cli", logical_date=date), a=RAN, b=RAN)
    record_run(listener, RunRequest(), a=TaskStatus(TaskState.FAILED))
    assert summarize_runs() == [("success", ["a", "b"]), ("failed", ["a"])]
    first, second = reader.list_runs("nb")
    assert (first.origin, first.logical_date, first.log) == ("cli", date, None)
    assert first.tasks["a"] == TaskRun(TaskState.RAN, "code changed", 100, 1.5)
    assert first.started <= first.finished <= second.started
    assert reader.list_runs("nb", max_count=1) == [second]
    assert reader.list_runs("another") == []


def test_run_all_is_one_run(monkeypatch):
    monkeypatch.setattr(writer, "MAX_CELL_GAP_SECONDS", 3600)
    listener = HistoryWriter("nb")
    for name in "a", "<plain 1>", "b", "a":
        record_cell(listener, name)
    record_cell(listener, "b", TaskStatus(TaskState.FAILED))
    monkeypatch.setattr(writer, "MAX_CELL_GAP_SECONDS", 0)
    for name in "c", "d", "<plain 2>":
        record_cell(listener, name)
    assert summarize_runs() == [
        ("success", ["a", "b"]),
        ("failed", ["a", "b"]),
        ("success", ["c"]),
        ("success", ["d"]),
    ]


@pytest.mark.parametrize("mode", [RunMode.PREVIEW, RunMode.VERIFY])
def test_preview_and_verify_are_not_recorded(mode):
    record_run(HistoryWriter("nb"), RunRequest(mode=mode), a=RAN)
    assert summarize_runs() == []


def test_run_in_progress_is_listed():
    listener = HistoryWriter("nb")
    for event in (
        RunStarted(RunRequest()),
        make_running_event("a"),
        NodeFinished("a", RAN),
        make_running_event("b"),
    ):
        listener(event)
    [current_run] = reader.list_runs("nb")
    assert (current_run.state, current_run.finished) == ("running", None)
    assert [task.state for task in current_run.tasks.values()] == ["ran", "running"]
    listener(RunFinished(RunRequest(), RunReport(interrupted=True)))
    assert summarize_runs() == [("interrupted", ["a", "b"])]


def test_run_of_dead_process_is_interrupted():
    code = """
import os
from nbdag.history.writer import *
listener = HistoryWriter('nb'); listener(RunStarted(RunRequest()))
listener(StatusChanged('a', TaskStatus(TaskState.RUNNING))); os._exit(0)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    [dead_run] = reader.list_runs("nb")
    assert (dead_run.state, dead_run.tasks["a"].state) == ("interrupted", "cancelled")


def test_reason_is_redacted_and_stays_one_field(nbdag_home):
    secrets = SecretSet()
    listener = HistoryWriter("nb", secrets)
    secrets.add_variable("password", "hunter2")
    record_run(listener, RunRequest(), a=TaskStatus(TaskState.FAILED, StoredText("bad\tlogin\nhunter2 é")))
    assert reader.list_runs("nb")[0].tasks["a"].reason == "bad login ******** é"


def test_write_error_does_not_fail_run(nbdag_home):
    nbdag_home.write_text("a file where the directory should be")
    record_run(HistoryWriter("nb"), RunRequest(), a=RAN)
    assert summarize_runs() == []


def test_newer_history_is_refused(monkeypatch):
    monkeypatch.setattr(writer, "FORMAT_VERSION", 2)
    record_run(HistoryWriter("nb"), RunRequest(), a=RAN)
    with pytest.raises(NbdagError, match="newer nbdag"):
        reader.list_runs("nb")


def test_run_stays_open_until_parallel_task_finishes(monkeypatch):
    monkeypatch.setattr(writer, "MAX_CELL_GAP_SECONDS", 0)
    listener, submit_request, collect_request = (
        HistoryWriter("nb"),
        RunRequest(("a",), is_cell_execution=True),
        RunRequest(collects_remote_only=True),
    )
    record_run(listener, collect_request)
    assert summarize_runs() == []
    for event in (
        RunStarted(submit_request),
        make_running_event("a"),
        RunFinished(submit_request, RunReport(unfinished_tasks=["a"])),
    ):
        listener(event)
    for event in RunStarted(collect_request), RunFinished(collect_request, RunReport(unfinished_tasks=["a"])):
        listener(event)
    assert summarize_runs() == [("running", ["a"])]
    record_run(listener, collect_request, a=RAN)
    assert summarize_runs() == [("success", ["a"])]
