"""The requests that the engine accepts, and the reports that it returns."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct, field

from nbdag.core.reasons.base import Reason
from nbdag.core.states import TaskStatus


class RunMode(StrEnum):
    RUN = "run"
    PREVIEW = "preview"  # Restore what can be restored, and run no task.
    VERIFY = "verify"  # Run every task, store nothing, and compare with what is stored.


class RunRequest(Struct, frozen=True):
    # If `targets` is empty, the targets are the tasks that `start_task` and `rerun_tasks` select. If those
    # are empty too, every task is a target.
    targets: tuple[str, ...] = ()
    start_task: str | None = None  # This task and its descendants bypass the cache.
    rerun_tasks: tuple[str, ...] = ()  # These tasks bypass the cache, but their descendants do not.
    force: bool = False
    worker_count: int | None = None
    dask_scheduler: object = None  # This is a Dask scheduler's address or a `Client`.
    mode: RunMode = RunMode.RUN
    includes_plain_cells: bool = False  # The outdated plain cells before the last target run too.
    is_cell_execution: bool = False  # The only target is the executing cell, which displays its outputs.
    displays_all_outputs: bool = False  # Every node displays its outputs directly, as in a script.
    detaches_parallel_tasks: bool = False  # The run may return before a `parallel` task has finished.
    # If this is true, the run starts no task. The run collects the results that workers have finished, and
    # waits for any ancestor of `targets` that is still running in a worker.
    collects_remote_only: bool = False
    # If this is not empty, only these nodes and the ancestors that they need are brought up to date.
    refreshed_keys: tuple[str, ...] = ()
    # The failure of these nodes neither blocks other nodes nor fails the run.
    expected_failures: frozenset[str] = frozenset()
    runs_in_process: bool = False  # No worker is used.
    # `origin` says what started the run, for the history: for example "cell", "magic", "button", "python",
    # "cli", "schedule" or "backfill".
    origin: str = "python"
    logical_date: datetime | None = None
    # This is true if the process executes no node again after the run, as in `nbdag run`. The engine may then
    # discard the data that it keeps for undoing mutations.
    is_batch_run: bool = False
    is_from_batch_client: bool = False  # The client executes each cell once, in order, as nbclient does.
    # If this is true, a cached task may be marked as restored without loading its values. The caller must
    # then call `Engine.complete_lazy_restores` before any code outside a run uses the namespace.
    allows_lazy_restores: bool = False

    def ignores_earlier_failure(self, key: str) -> bool:
        """Return whether the run skips the node `key`, if that node failed before the run."""
        return self.is_cell_execution or key in self.expected_failures


class VerificationResult(NamedTuple):
    """How one output of a fresh run compares with the stored one."""

    task: str
    output: str
    verdict: Literal["same", "varies", "differs", "unchecked"]
    detail: Reason | None = None


class RunReport(Struct):
    # The keys are the tasks of the run, in order.
    statuses: dict[str, TaskStatus] = field(default_factory=dict)
    # The keys are node keys, including those of plain cells.
    errors: dict[str, BaseException] = field(default_factory=dict)
    verification_results: list[VerificationResult] = field(default_factory=list)
    replayed_cells: list[str] = field(default_factory=list)  # The run executed these plain cells.
    unfinished_tasks: list[str] = field(default_factory=list)  # These tasks are still running in a worker.
    interrupted: bool = False

    @property
    def is_successful(self) -> bool:
        return not self.errors and not self.interrupted


class Explanation(Struct, frozen=True):
    """The report that the `why` command shows for one task."""

    task: str
    status: TaskStatus
    changes: tuple[Reason, ...] = ()  # These are all the differences from the stored result.
    diff: str = ""  # This is a unified diff of the code.
    # Each name that the task read is paired with a description of where the value came from.
    inputs: tuple[tuple[str, str], ...] = ()
    files: tuple[str, ...] = ()  # The task read these files.
