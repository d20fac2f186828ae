"""The events that the engine sends to listeners such as widgets, progress lines and the history."""

from collections.abc import Callable
from typing import get_args

from msgspec import Struct

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.requests import RunReport, RunRequest
from nbdag.core.states import TaskStatus


class RunStarted(Struct, frozen=True):
    request: RunRequest


class RunFinished(Struct, frozen=True):
    """Sent when a run ends, whether by success, failure or an interrupt."""

    request: RunRequest
    report: RunReport


class NodeStarted(Struct, frozen=True):
    """A run has reached the node `key`. The `OutputEmitted` events that follow replace its outputs."""

    key: str


class OutputEmitted(Struct, frozen=True):
    """The node `key` produced `output`, which was captured instead of being sent to the front end."""

    key: str
    output: CellOutput


class NodeFinished(Struct, frozen=True):
    """A run has finished processing the node `key`, whose final status is `status`."""

    key: str
    status: TaskStatus


class StatusChanged(Struct, frozen=True):
    """A node's status changed, in a run or outside one."""

    key: str
    status: TaskStatus


class GraphChanged(Struct, frozen=True):
    """Nodes or edges may have changed. The event is frequent, so listeners should redraw lazily."""


class ScopeChanged(Struct, frozen=True):
    """The engine's nodes now belong to the document whose id is `scope`, as after Save As."""

    scope: str


Event = (
    RunStarted
    | RunFinished
    | NodeStarted
    | OutputEmitted
    | NodeFinished
    | StatusChanged
    | GraphChanged
    | ScopeChanged
)
EventListener = Callable[[Event], None]
EVENT_TYPES: tuple[type[Event], ...] = get_args(Event)
