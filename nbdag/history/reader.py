"""Read the runs of a notebook or program from the files that `HistoryWriter` writes."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import replace
from datetime import datetime
from pathlib import Path

from nbdag.core import atomic_files
from nbdag.core.errors import NbdagError
from nbdag.core.run_history import Run, TaskRun
from nbdag.core.states import SUCCESS_STATES, TaskState
from nbdag.history.task_renames import apply_task_renames
from nbdag.history.writer import (
    FORMAT_VERSION,
    HOSTNAME,
    RUN_FILE_SUFFIX,
    HistoryWriter,
    get_history_directory,
    get_run_path,
)
from nbdag.store import append_log
from nbdag.store.errors import create_newer_format_error

__all__ = ["HistoryWriter", "Run", "TaskRun", "get_log_path", "list_runs", "read_run"]

# A process on another host cannot be inspected, so its run counts as ended after this long without a write.
REMOTE_RUN_TIMEOUT_SECONDS = 24 * 3600


def list_run_ids(scope: str) -> list[str]:
    """Return the ids of the runs of `scope`, oldest first."""
    with _translate_os_errors():
        names = atomic_files.list_directory(get_history_directory(scope))
    return [name.removesuffix(RUN_FILE_SUFFIX) for name in names if name.endswith(RUN_FILE_SUFFIX)]


def list_runs(scope: str, max_count: int | None = None) -> list[Run]:
    """Return the runs of `scope`, oldest first. `max_count` limits them to that many of the newest."""
    run_ids = list_run_ids(scope)
    return _read_runs(scope, run_ids if max_count is None else run_ids[max(0, len(run_ids) - max_count) :])


def iter_runs_backwards(scope: str, last_run_id: str | None = None) -> Iterator[Run]:
    """Yield the runs of `scope`, newest first, from `last_run_id` if that is given."""
    for run_id in reversed(list_run_ids(scope)):
        if not last_run_id or run_id <= last_run_id:
            yield from _read_runs(scope, [run_id])


def resolve_run_id(scope: str, text: str) -> str:
    """Return the only run id in `scope` that starts or ends with `text`."""
    matches = [run_id for run_id in list_run_ids(scope) if run_id.startswith(text) or run_id.endswith(text)]
    if len(matches) != 1:
        problem = f"{len(matches)} runs match" if matches else "there is no run"
        raise NbdagError(f"{problem} {text!r}. `nbdag compare` lists the runs' ids.")
    return matches[0]


def fill_restored_results(runs: list[Run]) -> list[Run]:
    """Fill in the scalar results that are missing from `runs`, and return `runs`.

    A run that restored a result without loading it did not record the value, so the value is taken from the
    run that computed it.
    """
    results = {
        task.execution_id: task.result
        for run in runs
        for task in run.tasks.values()
        if task.result is not None
    }
    for run in runs:
        for name, task in run.tasks.items():
            if task.result is None and task.execution_id in results:
                run.tasks[name] = replace(task, result=results[task.execution_id])
    return runs


def get_log_path(scope: str, run_id: str) -> Path:
    return Path(get_history_directory(scope), f"{run_id}.log")


def read_run(scope: str, run_id: str) -> Run | None:
    """Return the run, or None if its file is missing or empty."""
    path = get_run_path(scope, run_id)
    try:
        modified_at = os.stat(path).st_mtime
        lines, is_damaged = append_log.read_lines(path)
    except FileNotFoundError:
        return None
    if not lines and not is_damaged:
        return None
    log_path = get_log_path(scope, run_id)
    run = Run(
        id=run_id,
        state="interrupted",
        origin="",
        started=modified_at,
        finished=None,
        logical_date=None,
        log=log_path if log_path.exists() else None,
        tasks={},
        damaged=is_damaged,
    )
    start_lines = [fields[1:] for fields in lines if fields[0] == "run"]
    if any(int(version) > FORMAT_VERSION for version, *_ in start_lines):
        raise create_newer_format_error(path)
    if start_lines:
        _, origin, date, started, host, _ = start_lines[0]
        logical_date = datetime.fromisoformat(date) if date else None
        run = replace(run, origin=origin, started=float(started), logical_date=logical_date, host=host)
        run = replace(run, process_id=int(start_lines[-1][-1]))
    if lines and lines[-1][0] == "end":
        run = replace(run, state=lines[-1][1], finished=float(lines[-1][2]))
    elif start_lines and _is_run_process_alive(*start_lines[-1][3:], modified_at=modified_at):
        run = replace(run, state="running")
    run.tasks.update(_iter_task_runs(lines, is_running=run.state == "running"))
    last_fields = {fields[0]: fields for fields in lines}
    for line_type in "parameters", "arguments":
        if line_type in last_fields:
            run.params.update(json.loads(last_fields[line_type][1]))
    return run


def _read_runs(scope: str, run_ids: list[str]) -> list[Run]:
    with _translate_os_errors():
        return apply_task_renames(scope, [run for run_id in run_ids if (run := read_run(scope, run_id))])


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NbdagError(f"the history cannot be read: {error}") from error


def _iter_task_runs(lines: list[list[str]], is_running: bool) -> Iterator[tuple[str, TaskRun]]:
    result_fields: dict[str, list[str]] = {}
    for line_type, *fields in lines:
        if line_type == "result":
            result_fields[fields[0]] = fields[1:]
        elif line_type == "task":
            name, state, started, seconds, reason = fields
            if state == TaskState.RUNNING and not is_running:
                state, reason = TaskState.CANCELLED, "its process ended"
            code_digest, execution_id, cache_key, not_stored_reason, scalar, *_ = result_fields.pop(
                name, [""] * 5
            )
            result = json.loads(scalar) if scalar and state in SUCCESS_STATES else None
            yield (
                name,
                TaskRun(
                    TaskState(state),
                    reason,
                    float(started),
                    float(seconds),
                    code_digest,
                    execution_id,
                    cache_key,
                    not_stored_reason,
                    result,
                ),
            )


def _is_run_process_alive(started_at: str, host: str, pid: str, *, modified_at: float) -> bool:
    import psutil

    if host != HOSTNAME:
        return time.time() - modified_at < REMOTE_RUN_TIMEOUT_SECONDS
    try:
        process = psutil.Process(int(pid))
        # A process that was created after `started_at` is not the run's process, but has reused its pid. The
        # margin of 2 seconds is needed because `create_time` is accurate only to about a second.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < float(started_at) + 2
    except psutil.Error:
        return False
