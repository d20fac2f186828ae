"""Run a job on each tick of a cron expression."""

import time
from contextlib import nullcontext, suppress
from datetime import tzinfo
from itertools import takewhile
from typing import Protocol

from nbdag.core.errors import NbdagError
from nbdag.history.reader import Run
from nbdag.schedule.cron import CronSchedule
from nbdag.schedule.job import ScheduledJob
from nbdag.schedule.locks import ScheduleLocks
from nbdag.schedule.supervisor import LogFunction, RunSupervisor, TerminationInterrupt, print_line

# Sleeps are short, because the clock may jump or the machine may be suspended during one.
MAX_SLEEP_SECONDS = 10
MAX_RETURNED_RUNS = 1000


class Clock(Protocol):
    """The subset of the `time` module that the scheduler uses."""

    def time(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


def run_schedule(
    job: ScheduledJob,
    cron: str,
    tz: str | tzinfo | None = None,
    catchup: bool = False,
    max_runs: int | None = None,
    *,
    overlap: bool = False,
    log: LogFunction = print_line,
    clock: Clock = time,
) -> list[Run]:
    """Run `job` until SIGTERM or until `max_runs` runs have finished, and return the latest runs.

    A tick is a time at which `cron` fires. With `catchup`, the schedule resumes after the last tick that any
    scheduler of `job` started, and runs every missed tick. Without `catchup`, past ticks are skipped, and if
    several ticks become due during one run, only the latest of them is run.
    """
    schedule = CronSchedule(cron, tz)
    if max_runs is not None and max_runs < 1:
        raise NbdagError(f"the number of runs must be at least 1, not {max_runs}.")
    supervisor = RunSupervisor(job, schedule, "schedule", log, max_retained_runs=MAX_RETURNED_RUNS)
    with suppress(TerminationInterrupt), supervisor.supervise_runs() as locks:
        cursor = int(clock.time())
        last_claimed_tick = locks.get_last_claimed_tick(default=cursor)
        cursor = last_claimed_tick if catchup else max(cursor, last_claimed_tick)
        run_count = 0
        while run_count != max_runs:
            tick = next(schedule.iter_ticks_after(cursor))
            if tick > clock.time():
                log(f"next run at {schedule.to_datetime(tick).isoformat()}")
            while (remaining_seconds := tick - clock.time()) > 0:
                clock.sleep(min(remaining_seconds, MAX_SLEEP_SECONDS))
            with nullcontext() if overlap else locks.hold_run_lock():
                cursor = tick if catchup else _find_latest_due_tick(schedule, tick, clock.time(), log)
                if _try_claim_tick(locks, cursor, log):
                    run_count += 1
                    supervisor.start_run(cursor)
                    # Overdue ticks run sequentially even with `overlap`, or they would all start at once.
                    if not overlap or next(schedule.iter_ticks_after(cursor)) <= clock.time():
                        supervisor.wait_for_runs()
    return list(supervisor.finished_runs)


def _find_latest_due_tick(
    schedule: CronSchedule, first_tick: int, current_time: float, log: LogFunction
) -> int:
    latest_tick = max(
        takewhile(lambda tick: tick <= current_time, schedule.iter_ticks_after(first_tick)),
        default=first_tick,
    )
    if latest_tick != first_tick:
        first_date, latest_date = (
            schedule.to_datetime(first_tick).isoformat(),
            schedule.to_datetime(latest_tick).isoformat(),
        )
        log(f"running late: skipping the ticks from {first_date} until {latest_date}")
    return latest_tick


def _try_claim_tick(locks: ScheduleLocks, tick: int, log: LogFunction) -> bool:
    try:
        return locks.claim_tick(tick)
    except OSError as error:  # the error may be transient, such as a full disk
        log(f"a tick is skipped because it cannot be recorded: {error}")
        return False
