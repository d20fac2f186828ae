"""The `schedule` and `backfill` commands."""

import signal
from datetime import datetime
from pathlib import Path

from tests.support.command_line import (
    read_history,
    requires_posix,
    run_nbdag,
    start_nbdag,
    wait_for_file,
    write_notebook,
)

DAILY_NOTEBOOK = """
    # parameters
    region = "eu"
    logical_date = None
    %%task setup
    label = region.upper()
    %%task report
    assert logical_date.day != 30
    print(label, logical_date.tzinfo, data_interval_start, data_interval_end, sep="|")
"""


def test_backfill_binds_dates_uses_cache_and_continues_after_failure():
    write_notebook(DAILY_NOTEBOOK)
    range_arguments = "--start", "2025-03-29", "--end", "2025-03-31", "--tz", "Europe/Paris"
    run_nbdag("backfill", "nb.ipynb", "@daily", *range_arguments, "-r", "region", "1e3", status=1)
    runs = read_history()
    assert [(run["logical_date"], run["state"], run["tasks"]["setup"]["state"]) for run in runs] == [
        ("2025-03-29T00:00:00+01:00", "success", "ran"),
        ("2025-03-30T00:00:00+01:00", "failed", "cached"),
        ("2025-03-31T00:00:00+02:00", "success", "cached"),
    ]
    line = "1E3|Europe/Paris|2025-03-30 00:00:00+01:00|2025-03-31 00:00:00+02:00"
    assert line in Path(runs[2]["log"]).read_text("utf-8")
    assert runs[1]["log"] in run_nbdag("history", "nb.ipynb").stdout


def test_unscheduled_dates_default_to_current_time():
    write_notebook("%%task today\nprint(logical_date.isoformat())")
    start_time = datetime.now().astimezone()
    assert datetime.fromisoformat(run_nbdag("run", "nb.ipynb").stdout.strip()) >= start_time
    assert read_history()[0]["logical_date"] is None


def test_schedule_runs_on_system_clock():
    write_notebook("%%task fixed\n1\n%%task tick\nlogical_date.second")
    run_nbdag("schedule", "nb.ipynb", "* * * * * *", "--max-runs", "2")
    first, second = read_history()
    assert first["logical_date"] < second["logical_date"]
    assert (second["state"], second["origin"]) == ("success", "schedule")
    assert {name: task["state"] for name, task in second["tasks"].items()} == {
        "fixed": "cached",
        "tick": "ran",
    }


@requires_posix
def test_sigterm_stops_schedule_and_active_run():
    write_notebook("%%task slow\nimport time\nopen('started', 'w').close()\ntime.sleep(100)")
    process = start_nbdag("schedule", "nb.ipynb", "* * * * * *")
    wait_for_file("started", process)
    assert [run["state"] for run in read_history()] == ["running"]
    process.send_signal(signal.SIGTERM)
    assert (process.communicate()[1], process.returncode) == ("", 0)
    [run] = read_history()
    assert (run["state"], run["tasks"]["slow"]["state"]) == ("interrupted", "cancelled")
