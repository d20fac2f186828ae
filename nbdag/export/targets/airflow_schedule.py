"""Translates nbdag's cron syntax (cronsim) into Airflow's (croniter), so that it fires on the same days."""

import re
from collections.abc import Collection
from datetime import datetime
from itertools import groupby

from cronsim import CronSim

from nbdag.core.errors import NbdagError
from nbdag.schedule.cron import CronSchedule

AIRFLOW_PRESETS = ("@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")


def translate_schedule(schedule: str) -> str:
    """Return the cron expression or preset that makes Airflow fire at the same times as `schedule`.

    Raise `NbdagError` if there is no such expression.
    """
    expression = CronSchedule(schedule, "UTC").expression
    fields = expression.split()
    if len(fields) > 5:
        raise NbdagError(f"Airflow schedules by the minute, but {schedule!r} has seconds. Give five fields.")
    if schedule in AIRFLOW_PRESETS:
        return schedule
    cron = CronSim(expression, datetime.now())
    days, weekdays = _translate_day_fields(cron, schedule)
    minutes, hours, months = (
        text if re.fullmatch(r"\*(/\d+)?", text) and len(values) > 1 else _format_ranges(values)
        for text, values in ((fields[0], cron.minutes), (fields[1], cron.hours), (fields[3], cron.months))
    )
    return f"{minutes} {hours} {days} {months} {weekdays}"


def _translate_day_fields(cron: CronSim, schedule: str) -> tuple[str, str]:
    """Return the day-of-month and weekday fields. Airflow joins them with OR unless one is `*`."""
    weekdays = {day % 7 for day in cron.weekdays if isinstance(day, int)}
    nth_weekdays = sorted({(day[0] % 7, day[1]) for day in cron.weekdays if isinstance(day, tuple)})
    is_every_day, is_every_weekday = cron.days >= set(range(1, 32)), len(weekdays) == 7
    if (is_every_day and is_every_weekday) or (not cron.day_and and (is_every_day or is_every_weekday)):
        return "*", "*"
    cause = ""
    if CronSim.LAST_WEEKDAY in cron.days:
        cause = "Airflow has no `LW`, the last weekday of a month"
    elif cron.day_and and not is_every_day and not is_every_weekday:
        cause = (
            "it fires on days that match both the day and the weekday, and Airflow on those that match one"
        )
    elif nth_weekdays and not is_every_weekday and (weekdays or not is_every_day):
        cause = "Airflow cannot combine a weekday that has `#` or `L` with other days"
    elif not is_every_weekday and min(cron.days) > 28 and "*" not in cron.parts[4]:
        cause = "Airflow cannot combine a weekday with a day that some of the months lack"
    if cause:
        raise NbdagError(
            f"cannot export the schedule {schedule!r}: {cause}. Choose another, or use `nbdag schedule`."
        )
    day_terms = [_format_ranges(cron.days - {CronSim.LAST}), "L" if CronSim.LAST in cron.days else ""]
    weekday_terms = [
        _format_ranges(weekdays),
        *(f"L{day}" if nth == CronSim.LAST else f"{day}#{nth}" for day, nth in nth_weekdays),
    ]
    return (
        "*" if is_every_day else ",".join(filter(None, day_terms)),
        "*" if is_every_weekday else ",".join(filter(None, weekday_terms)),
    )


def _format_ranges(values: Collection[int]) -> str:
    """Format `values` as a cron field, such as "1-5,9".

    The field has no step (`1-9/2`) and no one-element range (`5-5`), which cronsim and croniter read
    differently.
    """
    runs = (
        [value for _, value in run]
        for _, run in groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)
