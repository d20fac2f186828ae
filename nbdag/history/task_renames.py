"""Logs the renames of a scope's tasks, and applies them to past runs so that those show current names."""

import json
import os
import time
from collections.abc import Mapping
from copy import replace

from nbdag.core import atomic_files
from nbdag.core.run_history import Run
from nbdag.history.writer import get_history_directory
from nbdag.store import append_log

RENAME_LOG_NAME = "renames"


def record_task_renames(scope: str, renames: Mapping[str, str]) -> None:
    """Append `renames`, which maps old task names to new ones, to the log as one simultaneous change."""
    with atomic_files.open_private_file(_get_log_path(scope), "a") as file:
        atomic_files.write_all(file, append_log.encode_line(f"{time.time():.6f}", json.dumps(renames)))


def apply_task_renames(scope: str, runs: list[Run]) -> list[Run]:
    """Return `runs` with current task names. A run in which two tasks would get one name is unchanged."""
    try:
        lines, _ = append_log.read_lines(_get_log_path(scope))
    except FileNotFoundError, NotADirectoryError:
        return runs
    for renamed_at, encoded_renames in lines:
        renames = json.loads(encoded_renames)
        runs = [_rename_tasks(run, renames, float(renamed_at)) for run in runs]
    return runs


def _rename_tasks(run: Run, renames: Mapping[str, str], renamed_at: float) -> Run:
    earlier_names = {name for name, task in run.tasks.items() if (task.started or run.started) < renamed_at}
    new_names = {name: renames.get(name, name) for name in earlier_names}
    if len(set(new_names.values())) < len(new_names):
        return run
    return replace(run, tasks={new_names.get(name, name): task for name, task in run.tasks.items()})


def _get_log_path(scope: str) -> str:
    return os.path.join(get_history_directory(scope), RENAME_LOG_NAME)
