"""The commands that start a run for each tick of a cron expression."""

from collections.abc import Sequence
from copy import replace
from typing import TYPE_CHECKING, Any

import click

from nbdag.cli import exit_codes, flags
from nbdag.cli.flags import Parameters, notebook_command, option
from nbdag.cli.frontend import Frontend

if TYPE_CHECKING:
    from nbdag.schedule.job import ScheduledJob


def _validate_cron(_: click.Context, __: click.Parameter, expression: str) -> str:
    """Validate `expression` before the task names are checked.

    A shell expands an unquoted `*` into file names, which would otherwise be reported as unknown tasks.
    """
    from nbdag.schedule.cron import CronSchedule

    CronSchedule(expression, "UTC")
    return expression


cron_argument = click.argument("cron", callback=_validate_cron)


@notebook_command(needs_idle=True)
@cron_argument
@flags.tasks_argument
@flags.timezone_option
@option("--catchup", is_flag=True, help="Also run the ticks that were missed.")
@option("--max-runs", type=click.IntRange(min=1), metavar="N", help="Stop after N runs.")
@option("--overlap", is_flag=True, help="Start a run even if the previous one is still running.")
@flags.parameter_options
@flags.worker_options
@flags.on_failure_option()
def schedule(
    frontend: Frontend,
    cron: str,
    tz: str | None,
    catchup: bool,
    max_runs: int | None,
    overlap: bool,
    **job_arguments: Any,
) -> int:
    """Run on each tick of a cron expression, such as "0 6 * * *"."""
    from nbdag.schedule.scheduler import run_schedule

    runs = run_schedule(
        _build_job(frontend, **job_arguments),
        cron,
        tz,
        catchup,
        max_runs,
        overlap=overlap,
        log=frontend.log_progress,
    )
    # Without `max_runs`, `run_schedule` returns only after SIGTERM. The exit code is then 0 even if runs have
    # failed, so that a service manager such as systemd reports a normal stop.
    return (
        exit_codes.FAILED if max_runs and any(run.state == "failed" for run in runs) else exit_codes.SUCCESS
    )


@notebook_command(needs_idle=True)
@cron_argument
@flags.tasks_argument
@option("--start", metavar="DATE", required=True, help="The first day, such as 2025-01-31.")
@option("--end", metavar="DATE", required=True, help="The last day, which is included.")
@flags.timezone_option
@flags.parameter_options
@flags.worker_options
@flags.on_failure_option()
def backfill(
    frontend: Frontend, cron: str, start: str, end: str, tz: str | None, **job_arguments: Any
) -> int:
    """Run once for each tick between two days."""
    from nbdag.schedule.backfill import run_backfill

    runs = run_backfill(
        _build_job(frontend, **job_arguments), cron, start, end, tz, log=frontend.log_progress
    )
    return exit_codes.FAILED if any(run.state != "success" for run in runs) else exit_codes.SUCCESS


def _build_job(
    frontend: Frontend,
    tasks: Sequence[str],
    jobs: int | None,
    on: str | None,
    parameters: Parameters,
    on_failure: str | None,
) -> ScheduledJob:
    from nbdag.cli.failure_command import FailureCommand
    from nbdag.cli.scheduled_jobs import JobSpec, build_notebook_job

    report_failure = FailureCommand(on_failure, frontend.log_progress).report_run if on_failure else None
    engine = frontend.open_engine(parameters)
    job = build_notebook_job(
        engine, frontend.get_saved_notebook(), JobSpec(tuple(tasks), parameters, jobs, on)
    )
    return replace(job, report_failure=report_failure)
