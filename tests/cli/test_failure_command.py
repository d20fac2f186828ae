"""`--on-failure` on `run`, `backfill` and `schedule`."""

import json
from pathlib import Path

import pytest

from nbdag.cli import failure_command
from tests.support.command_line import read_history, requires_posix, run_nbdag, write_notebook

pytestmark = requires_posix
FAILING_NOTEBOOK = "%%task load\nraise ValueError('$(touch injected)')"


def test_run_passes_history_entry_on_stdin_in_callers_directory():
    write_notebook(FAILING_NOTEBOOK, "project/nb.ipynb")
    command = "cat > failure.json; echo noise"
    completed = run_nbdag("run", "project/nb.ipynb", "--json", "--on-failure", command, status=1)
    assert json.loads(completed.stdout)["tasks"]["load"]["state"] == "failed"
    assert [json.loads(Path("failure.json").read_text())] == read_history("project/nb.ipynb")
    assert not list(Path().rglob("injected"))


def test_successful_run_does_not_start_command():
    write_notebook("%%task load\n1")
    run_nbdag("run", "nb.ipynb", "--on-failure", "touch called")
    assert not Path("called").exists()


def test_failing_command_does_not_stop_schedule():
    write_notebook(FAILING_NOTEBOOK)
    command = "tr -d '\\n' >> failures; echo >> failures; exit 3"
    completed = run_nbdag(
        "schedule", "nb.ipynb", "* * * * * *", "--max-runs", 2, "--on-failure", command, status=1
    )
    assert completed.stdout.count("the --on-failure command exited with status 3") == 2
    assert list(map(json.loads, Path("failures").read_text().splitlines())) == read_history()


def test_backfill_reports_only_failed_ticks():
    write_notebook("%%task check\nassert logical_date.day == 1")
    dates = "--start", "2025-01-01", "--end", "2025-01-02", "--tz", "UTC"
    run_nbdag("backfill", "nb.ipynb", "0 0 * * *", *dates, "--on-failure", "cat >> failure.json", status=1)
    assert json.loads(Path("failure.json").read_text())["logical_date"] == "2025-01-02T00:00:00+00:00"


def test_hanging_command_is_killed(monkeypatch):
    monkeypatch.setattr(failure_command, "TIMEOUT_SECONDS", 0.1)
    errors = []
    run = failure_command.find_failed_run("no history", 0, 0)
    failure_command.FailureCommand("sleep 600", errors.append).report_run(run)
    assert errors == ["the --on-failure command was killed after 0.1 s"]


def test_killed_run_starts_command():
    write_notebook("%%task load\nimport os\nos.kill(os.getpid(), 9)")
    run_nbdag("run", "nb.ipynb", "--on-failure", "cat > failure.json", status=-9)
    run = json.loads(Path("failure.json").read_text())
    assert (run["id"], run["state"]) == (read_history()[0]["id"], "failed")


@pytest.mark.parametrize("text", ["%%task load retries=many", "open('reports', 'w').close()"])
def test_invalid_notebook_or_unwritable_report_starts_command(text):
    write_notebook(text)
    run_nbdag("run", "nb.ipynb", "-o", "reports/nb.html", "--on-failure", "cat > failure.json", status=2)
    assert json.loads(Path("failure.json").read_text())["state"] == "failed"


def test_interrupted_run_does_not_start_command():
    write_notebook("%%task load\nimport os, time\nos.kill(os.getpid(), 15)\ntime.sleep(60)")
    run_nbdag("run", "nb.ipynb", "--on-failure", "touch called", status=130)
    assert not Path("called").exists()
