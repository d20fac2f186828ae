"""Formats why a task's result is not cached, the remedy, and the run time that caching would save."""

from collections.abc import Mapping

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.scheduling import NotCached
from nbdag.core.states import TaskStatus
from nbdag.render.reasons import format_reason
from nbdag.render.reasons.remedies import REMEDIES


def find_uncached_cause(status: TaskStatus) -> Reason | None:
    """Return why the task's result is not cached, or None.

    The cause comes from the first `NotCached` in `status.notes`. If there is none, the cause is
    `status.reason`, provided that its type is in `REMEDIES`, which lists the reasons that prevent caching.
    """
    causes = (note.cause for note in status.notes if isinstance(note, NotCached))
    return next(causes, status.reason if type(status.reason) in REMEDIES else None)


def format_status_reason(reason: Reason) -> str:
    """Format a status's reason or note, adding the remedy if it keeps the result from being cached."""
    cause = reason.cause if isinstance(reason, NotCached) else reason
    if remedy := REMEDIES.get(type(cause)):
        return f"{format_reason(NotCached(cause))}. {remedy}"
    return format_reason(reason)


def list_uncached_durations(statuses: Mapping[str, TaskStatus]) -> list[tuple[str, float]]:
    """Return the name and the run time in seconds of each task that is not cached, slowest first."""
    durations = [
        (name, status.execution_seconds)
        for name, status in statuses.items()
        if status.execution_seconds and find_uncached_cause(status)
    ]
    return sorted(durations, key=lambda item: item[1], reverse=True)
