"""Builds the tables, summaries and JSON that the commands print."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from nbdag.core.requests import VerificationResult
from nbdag.core.secrets import SecretSet
from nbdag.core.states import TaskStatus
from nbdag.render.reasons import format_reason
from nbdag.render.reuse_report import format_status_reason
from nbdag.render.tables import Rows
from nbdag.render.text import STATE_SYMBOLS, format_duration, format_size

if TYPE_CHECKING:
    from nbdag.history.reader import Run, TaskRun
    from nbdag.store.maintenance import CacheUsage, CleanupResult

Table = tuple[Sequence[str], Rows]


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_statuses_json(statuses: Mapping[str, TaskStatus], secrets: SecretSet) -> str:
    return json.dumps({"tasks": _serialize_tasks(statuses, secrets)}, indent=2)


def format_runs_json(runs: Sequence[Run]) -> str:
    return json.dumps(list(map(serialize_run, runs)), indent=2)


def serialize_run(run: Run) -> dict[str, object]:
    """Return the entry of `run` in `history --json`."""
    return {
        "id": run.id,
        "state": run.state,
        "origin": run.origin,
        "started": datetime.fromtimestamp(run.started).astimezone().isoformat(),
        "seconds": run.finished and round(run.finished - run.started, 6),
        "logical_date": run.logical_date and run.logical_date.isoformat(),
        "log": run.log and str(run.log),
        "tasks": _serialize_tasks(run.tasks, SecretSet()),
    }


def build_status_table(statuses: Mapping[str, TaskStatus]) -> Table:
    return ("Task", "State", "Took", "Size", "Reason"), [
        (
            name,
            f"{STATE_SYMBOLS[status.state]} {status.state}{', pinned' if status.pinned else ''}",
            format_duration(status.execution_seconds) if status.execution_seconds else "",
            format_size(status.size_bytes) if status.size_bytes else "",
            " · ".join(map(format_status_reason, [status.reason, *status.notes])).replace("`", ""),
        )
        for name, status in statuses.items()
    ]


def build_verification_table(results: Sequence[VerificationResult]) -> Table:
    rows = [
        (
            result.task,
            result.output,
            result.verdict,
            format_reason(result.detail).replace("`", "") if result.detail else "",
        )
        for result in results
    ]
    return ("Task", "Output", "Verdict", "Detail"), rows


def format_verification_summary(results: Sequence[VerificationResult]) -> str:
    counts = Counter(result.verdict for result in results)
    verdicts = " · ".join(f"{verdict}: {count:,}" for verdict, count in sorted(counts.items()))
    return f"{format_count(len(results), 'output')} · {verdicts}" if results else "No output was compared."


def build_usage_table(usage: CacheUsage, has_notebook_column: bool) -> Table:
    first_column = 0 if has_notebook_column else 1
    rows = [
        (
            task.location,
            f"{task.task} (pinned)" if task.is_pinned else task.task,
            f"{task.entry_count:,}",
            format_size(task.size_bytes),
        )[first_column:]
        for task in usage.tasks
    ]
    return ("Notebook", "Task", "Results", "Size")[first_column:], rows


def format_usage_total(usage: CacheUsage) -> str:
    pin_summary = (
        f" Pinned results take {format_size(usage.pinned_bytes)} more." if usage.pinned_bytes else ""
    )
    size, limit = format_size(usage.size_bytes), format_size(usage.size_limit_bytes)
    return f"The whole cache takes {size} of its {limit}, in {usage.directory}.{pin_summary}"


def format_cleanup_summary(cleanup: CleanupResult) -> str:
    return (
        f"Removed {format_count(cleanup.entry_count, 'result')}, and freed {format_size(cleanup.size_bytes)}."
    )


def _serialize_tasks(tasks: Mapping[str, TaskStatus | TaskRun], secrets: SecretSet) -> dict[str, object]:
    return {
        name: {
            "state": task.state,
            "reason": secrets.redact_text_and_literals(_get_reason_text(task)),
            "seconds": round(task.seconds, 6),
        }
        for name, task in tasks.items()
    }


def _get_reason_text(task: TaskStatus | TaskRun) -> str:
    """Return the reason of `task` as text. A `TaskRun` from the history already holds text."""
    return format_reason(task.reason) if isinstance(task, TaskStatus) else task.reason
