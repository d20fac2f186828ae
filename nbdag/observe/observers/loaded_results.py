"""The results of other notebooks that a task obtained from `load_result` or `run_notebook`."""

import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.storage import LoadedResultChanged
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.protocol import ObservationResult, Observer

LOAD_EVENT = "nbdag.load_result"

# Each item holds the fields of a `ResultRequest`, and the digest of the loaded value or None if loading
# failed.
type LoadedResults = list[tuple[tuple[Any, ...], str | None]]


class ResultRequest(NamedTuple):
    """The arguments of `load_result` or `run_notebook`. It is stored as a tuple, so keep the field order."""

    notebook: str
    # This is "" for a call of `load_runs`, which names no task.
    task: str
    output: str | None = None
    run_id: str | None = None
    # `run_notebook` passes parameters. They are None for `load_result`, which runs nothing.
    parameters: dict[str, object] | None = None


class LoadedValue(Struct, frozen=True):
    value: Any
    digest: str


class ResultValidator(Protocol):
    """Validates the results of other notebooks, which only a layer above `observe` can load."""

    def compute_digest(self, request: ResultRequest) -> str | None:
        """Return the digest of the value that `request` would give now, or None if it would fail."""

    def read_signature(self, request: ResultRequest) -> object:
        """Return a cheap value that changes whenever the digest may have changed."""


class LoadedResultObserver(Observer[LoadedResults]):
    observes_external_state = True
    validator: ResultValidator  # `kernel.engine_factory` assigns the validator.

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.loaded_results: LoadedResults = []

    def get_listeners(self) -> EventListeners:
        return {LOAD_EVENT: self._on_load}

    def collect_observation(self) -> LoadedResults | None:
        return self.loaded_results or None

    @staticmethod
    def find_changes(observation: LoadedResults) -> Iterator[Reason]:
        for fields, digest in observation:
            request = ResultRequest(*fields)
            if LoadedResultObserver.validator.compute_digest(request) != digest:
                yield LoadedResultChanged(os.path.basename(request.notebook), request.task)

    @staticmethod
    def read_signatures(observation: LoadedResults) -> list[object]:
        validator = LoadedResultObserver.validator
        return [validator.read_signature(ResultRequest(*fields)) for fields, _ in observation]

    @staticmethod
    def merge_observations(merged: LoadedResults | None, observation: LoadedResults) -> LoadedResults:
        merged = [] if merged is None else merged
        merged += [loaded for loaded in observation if loaded not in merged]
        return merged

    def _on_load(self, arguments: EventArguments) -> None:
        request, load_once = arguments
        # The digest stays None if loading fails. The task may catch the error, and then depends on the
        # result's absence.
        digest = None
        try:
            digest = load_once().digest
        finally:
            self.merge_observations(self.loaded_results, [(tuple(request), digest)])


def load_observed(request: ResultRequest, load: Callable[[ResultRequest], LoadedValue]) -> Any:
    """Return the value of `load(request)`, and make it an input of the running task, if there is one.

    The observer calls `load` from its listener, during which audit events are ignored. The task thus depends
    on the value alone, and not on the files, the database and the process that `load` uses.
    """
    loaded_values: list[LoadedValue] = []

    def load_once() -> LoadedValue:
        if not loaded_values:
            loaded_values.append(load(request))
        return loaded_values[0]

    audit_hooks.dispatch_event(LOAD_EVENT, (request, load_once))
    return load_once().value
