"""The states of a task, and the status that front ends show for one."""

from enum import StrEnum

from msgspec import Struct

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.scheduling import NotRunYet
from nbdag.core.scalars import Scalar


class TaskState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    RAN = "ran"
    CACHED = "cached"
    STALE = "stale"
    FAILED = "failed"
    BLOCKED = "blocked"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"


SUCCESS_STATES = frozenset({TaskState.RAN, TaskState.CACHED})
FAILURE_STATES = frozenset({TaskState.FAILED, TaskState.BLOCKED, TaskState.CANCELLED})


class ResultSummary(Struct, frozen=True):
    """What the history records about a task's successful execution or restore."""

    code_digest: str
    execution_id: str
    # This identifies the stored result as "KEY VARIANT". KEY is a digest of the task's code and inputs, and
    # VARIANT is a digest of the files and other resources that the task read.
    cache_key: str
    not_stored_reason: Reason | None
    scalar: Scalar  # This is the result if it is a scalar, and otherwise None.


class TaskStatus(Struct, frozen=True):
    state: TaskState = TaskState.PENDING
    reason: Reason = NotRunYet()
    seconds: float = 0  # This is the duration of the latest run or restore.
    # This is the duration of the body's latest execution, and so the time that a cache hit avoids.
    execution_seconds: float = 0
    size_bytes: int = 0  # This is the size of the stored result.
    started_at: float = 0  # This is in seconds since the epoch.
    notes: tuple[Reason, ...] = ()
    pinned: bool = False
    # For a `map=` task, this is (finished item count, total item count).
    progress: tuple[int, int] | None = None
    summary: ResultSummary | None = None
