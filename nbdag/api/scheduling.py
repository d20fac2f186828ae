"""Implements `Dag.schedule`, `Dag.backfill` and `Dag.history`, with lazy imports for a fast start."""

import time
from collections.abc import Iterable, Mapping
from datetime import date, tzinfo
from typing import TYPE_CHECKING

from nbdag.api.protocol import DagProtocol
from nbdag.api.task import Task

if TYPE_CHECKING:
    from nbdag.history.reader import Run
    from nbdag.schedule.job import ScheduledJob
    from nbdag.schedule.scheduler import Clock

TaskSelection = str | Task | Iterable[str | Task]


def schedule(
    dag: DagProtocol,
    cron: str,
    *,
    tz: str | tzinfo | None = None,
    catchup: bool = False,
    max_runs: int | None = None,
    overlap: bool = False,
    tasks: TaskSelection = (),
    params: Mapping[str, object] | None = None,
    jobs: int | None = None,
    on: str | None = None,
    clock: "Clock" = time,
) -> "list[Run]":
    """Run in a fresh process on each tick, until SIGTERM, an interrupt or `max_runs`. Return the latest runs.

    A task gets the dates by having a parameter `logical_date`, `data_interval_start` or `data_interval_end`.
    """
    from nbdag.schedule.scheduler import run_schedule

    job = _build_job(dag, tasks, params, jobs, on)
    return run_schedule(job, cron, tz, catchup, max_runs, overlap=overlap, clock=clock) if job else []


def backfill(
    dag: DagProtocol,
    cron: str,
    start: str | date,
    end: str | date,
    *,
    tz: str | tzinfo | None = None,
    tasks: TaskSelection = (),
    params: Mapping[str, object] | None = None,
    jobs: int | None = None,
    on: str | None = None,
) -> "list[Run]":
    """Run in a fresh process for each tick from `start` to `end`, inclusive. Return the runs."""
    from nbdag.schedule.backfill import run_backfill

    job = _build_job(dag, tasks, params, jobs, on)
    return run_backfill(job, cron, start, end, tz) if job else []


def history(dag: DagProtocol) -> "list[Run]":
    """Return the past runs, oldest first."""
    from nbdag.history.reader import list_runs

    return list_runs(dag.engine.scope)


def _build_job(
    dag: DagProtocol,
    tasks: TaskSelection,
    params: Mapping[str, object] | None,
    jobs: int | None,
    on: str | None,
) -> ScheduledJob | None:
    """Return the job to schedule, or None if the engine is in the middle of a run of this notebook.

    That happens when a run executes the cell that calls `schedule` or `backfill`. The call then does nothing.
    """
    from nbdag.cli.scheduled_jobs import JobSpec, build_notebook_job

    task_names = (str(tasks),) if isinstance(tasks, str | Task) else tuple(map(str, tasks))
    job_spec = JobSpec(task_names, dict(params or {}), jobs, on)
    if not dag.session:
        from nbdag.api import scheduled_process

        return scheduled_process.build_dag_job(dag, job_spec)
    if dag.engine.is_running:
        return None
    return build_notebook_job(dag.engine, dag.session.require_saved_notebook(), job_spec)
