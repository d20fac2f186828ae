"""The results of one step, which is one attempt to bring a node up to date."""

from collections.abc import Set

from msgspec import Struct

from nbdag.core.reasons.base import Reason
from nbdag.core.states import TaskStatus


class Finished(Struct, frozen=True):
    """The node ran, was restored, failed or was skipped, and its result is committed."""

    status: TaskStatus
    error: BaseException | None = None


class MissingDependencies(Struct, frozen=True):
    """The nodes in `keys` must be executed before the step is repeated."""

    keys: Set[str]


class CacheMiss(Struct, frozen=True):
    """The task would have to run, which a preview does not allow."""

    reason: Reason


class Deferred:
    """The node must wait for an unfinished predecessor."""


class Submitted:
    """The task was submitted to a runner. A later step collects its result."""


type StepResult = Finished | MissingDependencies | CacheMiss | Deferred | Submitted
