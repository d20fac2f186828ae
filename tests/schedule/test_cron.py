"""`CronSchedule` validation, and ticks across daylight saving transitions."""

import random
from datetime import datetime
from itertools import islice, pairwise

import pytest

from nbdag.core.errors import NbdagError
from nbdag.schedule.cron import PRESETS, CronSchedule


def format_next_ticks(expression, start, count):
    cron = CronSchedule(expression, "America/New_York")
    ticks = islice(cron.iter_ticks_after(datetime.fromisoformat(start).timestamp()), count)
    return [cron.to_datetime(tick).isoformat()[5:] for tick in ticks]


def test_tick_in_dst_gap_fires_after_gap():
    assert format_next_ticks("30 2 * * *", "2025-03-08T12:00Z", 2) == [
        "03-09T03:00:00-04:00",
        "03-10T02:30:00-04:00",
    ]


@pytest.mark.parametrize("expression", ["30 1 * * *", "0 30 1 * * *"])
def test_tick_in_dst_fold_fires_once(expression):
    assert format_next_ticks(expression, "2025-11-01T12:00Z", 2) == [
        "11-02T01:30:00-04:00",
        "11-03T01:30:00-05:00",
    ]
    assert format_next_ticks(expression, "2025-11-02T01:10-05:00", 1) == ["11-03T01:30:00-05:00"]


def test_hourly_schedule_fires_twice_in_dst_fold():
    assert format_next_ticks("@hourly", "2025-11-02T00:30-04:00", 2) == [
        "11-02T01:00:00-04:00",
        "11-02T01:00:00-05:00",
    ]


def test_six_field_expression_starts_with_seconds():
    assert format_next_ticks("*/20 5 * * * *", "2025-01-01T00:05:20-05:00", 2) == [
        "01-01T00:05:40-05:00",
        "01-01T01:05:00-05:00",
    ]


@pytest.mark.parametrize(
    ("zone", "transition"),
    [
        ("America/New_York", "2025-03-09T07:00Z"),
        ("America/New_York", "2025-11-02T06:00Z"),
        ("America/Santiago", "2025-09-07T04:00Z"),
        ("America/Santiago", "2025-04-06T03:00Z"),
        ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
        ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
    ],
)
def test_intervals_are_contiguous_across_dst_transition(zone, transition):
    rng = random.Random(0)
    expressions = [
        "*/20 * * * *",
        "15,45 0-3,23 * * *",
        "0 2,3 * * *",
        "10,50 30 1,2 * * *",
        "*/30 1-3 * * *",
    ]
    for expression in [*PRESETS, *expressions]:
        cron = CronSchedule(expression, zone)
        start = datetime.fromisoformat(transition).timestamp() - rng.uniform(7200, 10_000)
        for earlier, later in pairwise(islice(cron.iter_ticks_after(start), 20)):
            assert cron.get_previous_tick(later) == earlier, (expression, cron.to_datetime(later))
            assert next(cron.iter_ticks_after(rng.uniform(earlier, later - 1))) == later, (
                expression,
                cron.to_datetime(later),
            )


@pytest.mark.parametrize(
    ("expression", "zone", "message"),
    [
        ("61 * * * *", None, "bad minute"),
        ("", None, "wrong number of fields"),
        ("* * * * * * *", None, "wrong number of fields"),
        ("@dialy", None, "Did you mean '@daily'"),
        ("0 0 31 2 *", None, "bad day-of-month"),
        ("0 0 */20 * 1#2", None, "never fires"),
        ("@daily", "Europe/Pariss", "Did you mean 'Europe/Paris'"),
        ("@daily", "Europe", "not a time zone"),
        ("@daily", "", "not a time zone"),
    ],
)
def test_schedule_rejects_invalid_expression_or_timezone(expression, zone, message):
    with pytest.raises(NbdagError, match=message):
        CronSchedule(expression, zone)
