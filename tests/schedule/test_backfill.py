"""`run_backfill` runs a job for each tick in a date range."""

from datetime import date

import pytest

from nbdag.core.errors import NbdagError
from nbdag.history import reader
from nbdag.schedule.backfill import run_backfill


def format_logical_dates(runs):
    return [run.logical_date.isoformat()[5:] for run in runs]


def test_backfill_includes_entire_start_and_end_days(make_job):
    runs = run_backfill(
        make_job("assert logical_date.hour"), "0 0,23 * * *", "2025-03-29", date(2025, 3, 30), "Europe/Paris"
    )
    assert format_logical_dates(runs) == [
        "03-29T00:00:00+01:00",
        "03-29T23:00:00+01:00",
        "03-30T00:00:00+01:00",
        "03-30T23:00:00+02:00",
    ]
    assert [(run.state, run.origin) for run in runs] == [("failed", "backfill"), ("success", "backfill")] * 2
    assert runs == reader.list_runs("nb")


def test_backfill_handles_midnight_in_dst_gap(make_job):
    runs = run_backfill(make_job(), "@daily", "2025-09-07", "2025-09-07", "America/Santiago")
    assert format_logical_dates(runs) == ["09-07T01:00:00-03:00"]


def test_backfill_accepts_times_and_repeats_ticks(make_job):
    for _ in range(2):
        runs = run_backfill(make_job(), "@hourly", "2025-01-01T05:30", "2025-01-01T07:00+01:00", "UTC")
        assert format_logical_dates(runs) == ["01-01T06:00:00+00:00"]


def test_backfill_reports_empty_range(make_job, capsys):
    assert run_backfill(make_job(), "@monthly", "2025-01-02", "2025-01-31") == []
    assert "no tick" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("yesterday", "2025-01-01", "the start, 'yesterday', is not a date"),
        ("2025-01-01", "2025-02-30", "the end, '2025-02-30', is not a date"),
        ("0001-01-01", "2025-01-01", "is not a date"),
        ("2025-01-02", "2025-01-01", "is after the end"),
    ],
)
def test_backfill_rejects_invalid_dates(make_job, start, end, message):
    with pytest.raises(NbdagError, match=message):
        run_backfill(make_job(), "@daily", start, end)
