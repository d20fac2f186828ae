"""Formats statuses, explanations, durations and sizes as plain text."""

from collections import Counter
from collections.abc import Iterable, Mapping

from nbdag.core.reasons.remote import RestoredFromRemote
from nbdag.core.reasons.scheduling import NotRunYet, Pinned, Unchanged
from nbdag.core.requests import Explanation
from nbdag.core.states import SUCCESS_STATES, TaskState, TaskStatus
from nbdag.render.reasons import format_reason
from nbdag.render.reuse_report import format_status_reason, list_uncached_durations

STATE_SYMBOLS = {
    TaskState.PENDING: "○",
    TaskState.RUNNING: "●",
    TaskState.RAN: "✓",
    TaskState.CACHED: "✓",
    TaskState.STALE: "△",
    TaskState.FAILED: "✗",
    TaskState.BLOCKED: "⊘",
    TaskState.SKIPPED: "↷",
    TaskState.CANCELLED: "■",
}
# A status line omits these reasons, because its state and its "pinned" clause already imply them.
OMITTED_REASON_TYPES = (NotRunYet, Pinned, Unchanged)
MIN_REPORTED_SAVING_SECONDS = 0.1


def format_duration(seconds: float) -> str:
    if seconds < 0.0005:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes == 0:
        return f"{remaining_seconds} s"
    if minutes < 60:
        return f"{minutes} min {remaining_seconds} s" if remaining_seconds else f"{minutes} min"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.1f} {unit}" if size < 9.95 and unit != "B" else f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def list_status_clauses(status: TaskStatus) -> list[str]:
    """Return the clauses that follow the task name in a status line, with names and paths in backticks."""
    clauses = [_format_state_clause(status)]
    if status.pinned:
        clauses.append("pinned")
    if status.reason and not isinstance(status.reason, OMITTED_REASON_TYPES):
        clauses.append(format_status_reason(status.reason))
    # `_format_state_clause` already reports `RestoredFromRemote`.
    notes = (note for note in status.notes if type(note) is not RestoredFromRemote)
    return [*clauses, *map(format_status_reason, notes)]


def format_status_line(name: str, status: TaskStatus) -> str:
    clauses = " · ".join(list_status_clauses(status)).replace("`", "")
    return f"{STATE_SYMBOLS[status.state]} {name} · {clauses}"


def format_status_lines(statuses: Mapping[str, TaskStatus]) -> str:
    return "\n".join(format_status_line(name, status) for name, status in statuses.items()) or "No tasks yet."


def format_caption(status: TaskStatus) -> str:
    """Return the short text under a task's name in the graph, such as "ran · 2 s · 3 MB"."""
    clauses = [str(status.state)]
    if status.state in SUCCESS_STATES or (status.state is TaskState.STALE and status.execution_seconds):
        clauses.append(format_duration(status.execution_seconds or status.seconds))
        if status.size_bytes:
            clauses.append(format_size(status.size_bytes))
    elif status.progress:
        clauses.append("{:,} of {:,}".format(*status.progress))
    elif status.state is TaskState.PENDING and status.execution_seconds:
        clauses.append(f"took {format_duration(status.execution_seconds)}")
    return " · ".join(clauses)


def format_state_counts(states: Iterable[str]) -> str:
    """Return the number of tasks in each state, such as "3 ran · 2 cached"."""
    counts = Counter(states)
    return " · ".join(f"{counts[state]:,} {state}" for state in TaskState if counts[state])


def format_uncached_total(statuses: Mapping[str, TaskStatus]) -> str:
    """Return the time that the uncached tasks take on every run, or an empty string if there are none."""
    if not (durations := list_uncached_durations(statuses)):
        return ""
    tasks = ", ".join(f"{name} {format_duration(seconds)}" for name, seconds in durations)
    return f"Not reusable: {format_duration(sum(seconds for _, seconds in durations))} ({tasks})"


def format_explanation(explanation: Explanation) -> str:
    sections = {
        "Changed": [format_reason(change).replace("`", "") for change in explanation.changes],
        "Code": explanation.diff.splitlines(),
        "Inputs": [f"{name} ← {source}".replace("`", "") for name, source in explanation.inputs],
        "Files read": list(explanation.files),
    }
    lines = [format_status_line(explanation.task, explanation.status)]
    for heading, rows in sections.items():
        if rows:
            lines += ["", heading, *(f"  {row}" for row in rows)]
    return "\n".join(lines)


def _format_state_clause(status: TaskStatus) -> str:
    match status.state:
        case TaskState.RAN:
            return f"ran in {format_duration(status.seconds)}"
        case TaskState.CACHED:
            saved_seconds = status.execution_seconds - status.seconds
            saving_text = (
                f" (saved {format_duration(saved_seconds)})"
                if saved_seconds >= MIN_REPORTED_SAVING_SECONDS
                else ""
            )
            source = " from remote" if RestoredFromRemote() in status.notes else ""
            return f"restored{source} in {format_duration(status.seconds)}{saving_text}"
        case TaskState.RUNNING if status.progress:
            return "running, {:,} of {:,} done".format(*status.progress)
        case TaskState.RUNNING if status.execution_seconds >= 1:
            return f"running (took {format_duration(status.execution_seconds)} last time)"
        case TaskState.FAILED | TaskState.CANCELLED if status.seconds:
            return f"{status.state} after {format_duration(status.seconds)}"
        case TaskState.PENDING:
            return "not run yet"
    return str(status.state)
