"""The base class of exceptions whose cause is a `Reason`."""

from importlib import import_module

from nbdag.core.reasons.base import Reason


class ReasonError(Exception):
    """An exception that handlers inspect, store and forward through `reason`, never through its message."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        # An uncaught exception needs a readable message. `core` may not import the higher layer `render`
        # statically, so that module is imported by name.
        message: str = import_module("nbdag.render.reasons").format_reason(self.reason)
        return message
