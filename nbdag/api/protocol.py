"""The interface of `Dag` that the other modules of this package use, so that none imports `api.dag`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

from nbdag.api.task_definitions import TaskDefinition
from nbdag.core.requests import RunReport, RunRequest
from nbdag.engine.engine import Engine

if TYPE_CHECKING:
    from nbdag.kernel.session import Session


class DagProtocol(Protocol):
    """`Dag` documents each member."""

    params: dict[str, object]
    folder: str | os.PathLike[str] | None
    session: "Session | None"
    definitions: dict[str, TaskDefinition]

    @property
    def engine(self) -> Engine: ...

    @property
    def parameters(self) -> dict[str, object]: ...

    def add_definition(self, definition: TaskDefinition) -> object: ...

    def add_dependency(self, earlier: str, later: str) -> None: ...

    def run_request(self, request: RunRequest, params: Mapping[str, object] | None = None) -> RunReport: ...

    def resolve_parameters(
        self, request: RunRequest, params: Mapping[str, object] | None
    ) -> dict[str, object]: ...

    def __contains__(self, name: object) -> bool: ...
