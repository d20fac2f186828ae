"""Run a job once for each tick of a range of days."""

from datetime import date, datetime, time, timedelta, tzinfo
from itertools import takewhile

from nbdag.core.errors import NbdagError
from nbdag.history.reader import Run
from nbdag.schedule.cron import CronSchedule
from nbdag.schedule.job import ScheduledJob
from nbdag.schedule.supervisor import LogFunction, RunSupervisor, print_line

SUPPORTED_YEARS = range(1900, 9900)  # cronsim searches up to 50 years in either direction


def run_backfill(
    job: ScheduledJob,
    cron: str,
    start: str | date,
    end: str | date,
    tz: str | tzinfo | None = None,
    *,
    log: LogFunction = print_line,
) -> list[Run]:
    """Run `job` for each tick from `start` to `end` inclusive, continuing after failures.

    A date without a time stands for the whole day. SIGTERM raises `KeyboardInterrupt`, because the backfill
    is then incomplete.
    """
    schedule = CronSchedule(cron, tz)
    start_timestamp, _ = _parse_timestamp_range(start, "start", schedule.timezone)
    _, end_timestamp = _parse_timestamp_range(end, "end", schedule.timezone)
    if start_timestamp > end_timestamp:
        raise NbdagError(f"the start, {start}, is after the end, {end}.")
    supervisor = RunSupervisor(job, schedule, "backfill", log)
    with supervisor.supervise_runs() as locks:
        for tick in takewhile(
            lambda tick: tick <= end_timestamp, schedule.iter_ticks_after(start_timestamp - 0.001)
        ):
            with locks.hold_run_lock():
                supervisor.start_run(tick)
                supervisor.wait_for_runs()
    if not supervisor.finished_runs:
        log(f"{cron!r} has no tick from {start} to {end}")
    return list(supervisor.finished_runs)


def _parse_timestamp_range(value: str | date, argument_name: str, timezone: tzinfo) -> tuple[float, float]:
    """Return the first and last timestamps of `value`, which are equal if it includes a time."""
    parsed_value = _parse_iso_date(value) if isinstance(value, str) else value
    if not isinstance(parsed_value, date) or parsed_value.year not in SUPPORTED_YEARS:
        raise NbdagError(
            f"the {argument_name}, {value!r}, is not a date. Write it as 2025-01-31 or 2025-01-31T06:00."
        )
    if isinstance(parsed_value, datetime):
        timestamp = parsed_value.replace(tzinfo=parsed_value.tzinfo or timezone).timestamp()
        return timestamp, timestamp
    midnight = datetime.combine(parsed_value, time(), timezone)
    return midnight.timestamp(), (midnight + timedelta(days=1)).timestamp() - 1


def _parse_iso_date(text: str) -> date | None:
    for date_type in (date, datetime):
        try:
            return date_type.fromisoformat(text.strip())
        except ValueError:
            continue
    return None
