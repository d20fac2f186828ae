"""The data types of the run history, which `history/` reads and `render/` displays."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from nbdag.core.scalars import Scalar
from nbdag.core.states import TaskState


@dataclass(frozen=True, slots=True)
class TaskRun:
    """The outcome of one task in one run."""

    state: TaskState
    reason: str
    started: float  # This is in seconds since the epoch, or 0 if the task never started.
    seconds: float
    code_digest: str = ""
    # This identifies the execution that produced the values. A task that was restored from the cache has the
    # id of the original execution.
    execution_id: str = ""
    # This identifies the stored result as "KEY VARIANT". KEY is a digest of the task's code and inputs, and
    # VARIANT is a digest of the files and other resources that the task read.
    cache_key: str = ""
    not_stored_reason: str = ""
    result: Scalar = None  # This is None unless the result is a scalar.


@dataclass(frozen=True, slots=True)
class Run:
    """One past or ongoing run of a notebook or program."""

    id: str
    state: str  # The state is success, failed, running or interrupted.
    origin: str
    started: float  # This is in seconds since the epoch.
    finished: float | None
    logical_date: datetime | None
    log: Path | None
    tasks: dict[str, TaskRun]
    host: str = ""
    damaged: bool = False  # This is True if any line of the run file failed its checksum.
    # These are the parameters whose values are numbers, booleans or None, and the strings that a sweep
    # varied. Secrets are omitted.
    params: dict[str, Scalar] = field(default_factory=dict)
    process_id: int = 0  # This is the pid of the last process that wrote to the run file.

    @property
    def results(self) -> dict[str, Scalar]:
        """The scalar result of each task that has one."""
        return {name: task.result for name, task in self.tasks.items() if task.result is not None}
