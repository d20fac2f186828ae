"""The value that `Dag.why` returns: the engine's explanation, with every reason formatted as a string."""

from typing import NamedTuple

from nbdag.core.requests import Explanation
from nbdag.core.states import TaskState
from nbdag.render.reasons import format_reason


class FormattedStatus(NamedTuple):
    """A `TaskStatus` whose `reason` and `notes` are strings."""

    state: TaskState
    reason: str
    seconds: float
    execution_seconds: float
    size_bytes: int
    started_at: float
    notes: tuple[str, ...]
    pinned: bool
    progress: tuple[int, int] | None


class FormattedExplanation(NamedTuple):
    """An `Explanation` whose reasons are strings."""

    task: str
    status: FormattedStatus
    changes: tuple[str, ...]
    diff: str
    inputs: tuple[tuple[str, str], ...]
    files: tuple[str, ...]


def format_explanation(explanation: Explanation) -> FormattedExplanation:
    status = explanation.status
    status_fields = {name: getattr(status, name) for name in FormattedStatus._fields}
    status_fields.update(reason=format_reason(status.reason), notes=tuple(map(format_reason, status.notes)))
    return FormattedExplanation(
        task=explanation.task,
        status=FormattedStatus(**status_fields),
        changes=tuple(map(format_reason, explanation.changes)),
        diff=explanation.diff,
        inputs=explanation.inputs,
        files=explanation.files,
    )
