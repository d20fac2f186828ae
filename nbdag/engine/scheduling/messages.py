"""The instructions that the scheduler issues, and the events that answer them."""

from msgspec import Struct

from nbdag.core.reasons.base import Reason
from nbdag.engine.step_results import StepResult


class ExecuteNode(Struct, frozen=True):
    """Make one attempt to execute the node, or collect its remote result. The answer is a `StepResult`."""

    key: str


class MarkWouldRun(Struct, frozen=True):
    """In a preview, show that the node would run. Answer: `CacheMiss`."""

    key: str
    reason: Reason


class CheckConflicts(Struct, frozen=True):
    """Check whether the node may run beside unfinished predecessors. Answer: `Deferred` or `NoConflict`."""

    key: str


class PollRemote(Struct, frozen=True):
    """Look for a remote task whose result can be committed, at or before `max_index` in execution order.

    The answer is a `RemotePolled`.
    """

    max_index: float
    wait: bool  # block briefly if no message has arrived


class RemotePolled(Struct, frozen=True):
    collectable_key: str | None


class NoConflict:
    """The node of a `CheckConflicts` instruction may run."""


type Instruction = ExecuteNode | MarkWouldRun | CheckConflicts | PollRemote
type SchedulerEvent = StepResult | RemotePolled | NoConflict
