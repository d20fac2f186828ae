"""An exported schedule fires in Airflow at the same times as in nbdag, or the export is refused."""

import json
import random
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import pytest

from nbdag import NbdagError
from nbdag.export.targets.airflow_schedule import translate_schedule
from nbdag.schedule.cron import CronSchedule

START = datetime(2027, 1, 1, tzinfo=UTC)
TICK_COUNT = 30
FIELD_CHOICES = (
    ["0", "5-5", "50/20", "*/45"],
    ["6", "7-7", "20/9", "*/12"],
    ["*", "*", "*/1", "*/2", "1", "1-31", "2-31", "31", "30,31", "L", "1,L", "LW", "10-10", "20/5"],
    ["*", "*", "*/5", "FEB", "2-2", "JAN-MAR", "4,6", "11/3"],
    [
        "*",
        "*",
        "*/1",
        "*/2",
        "1",
        "7",
        "0-6",
        "1-7",
        "5-7",
        "MON-FRI",
        "3-3",
        "5L",
        "7L",
        "1#2",
        "1#1,5L",
        "1,5L",
        "4/2",
    ],
)
LIST_TICKS_SCRIPT = f"""
import json, sys, pendulum
from airflow.timetables.trigger import CronTriggerTimetable
def iter_ticks(expression):
    timetable, tick = CronTriggerTimetable(expression, timezone="UTC"), pendulum.parse("{START.isoformat()}")
    timetable.validate()
    for _ in range({TICK_COUNT}):
        yield int((tick := timetable._get_next(tick)).timestamp())
print(json.dumps([list(iter_ticks(expression)) for expression in sys.argv[1:]]))
"""


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [("0 6 */2 * 1", "match both"), ("0 6 1 * */2", "match both"), ("0 6 LW * *", "has no `LW`")],
)
def test_untranslatable_schedule_is_refused(schedule, cause):
    with pytest.raises(NbdagError, match=cause):
        translate_schedule(schedule)


@pytest.mark.parametrize(
    "schedule", ["30 6 * * 1-5", "*/15 * * * *", "0 0 1,15 * 1", "0 0 L */3 *", "@daily"]
)
def test_portable_schedule_is_unchanged(schedule):
    assert translate_schedule(schedule) == schedule


@pytest.mark.xdist_group("airflow")
def test_translated_schedule_fires_at_same_times(airflow):
    rng = random.Random(0)
    translations = {"0 6 * * 5L": translate_schedule("0 6 * * 5L")}
    for _ in range(400):
        schedule = " ".join(map(rng.choice, FIELD_CHOICES))
        with suppress(NbdagError):
            translations[schedule] = translate_schedule(schedule)
    assert len(translations) > 200
    stdout = airflow.run_program("python", "-c", LIST_TICKS_SCRIPT, *translations.values())
    mismatches = [
        (schedule, translations[schedule])
        for schedule, ticks in zip(translations, json.loads(stdout.splitlines()[-1]), strict=True)
        if ticks
        != list(islice(CronSchedule(schedule, "UTC").iter_ticks_after(START.timestamp()), TICK_COUNT))
    ]
    assert mismatches == []
