"""Checks whether the values that a cached task loaded from other notebooks are still current.

The methods import `results.loading` on first use, so that creating an engine does not import that module.
"""

from nbdag.core.events import Event, RunFinished, RunStarted
from nbdag.core.requests import RunMode
from nbdag.observe.observers.loaded_results import ResultRequest


class NotebookResultValidator:
    """A `ResultValidator` that tracks the mode of the current run.

    Validation may run another notebook's tasks only in `RunMode.RUN`.
    """

    def __init__(self) -> None:
        self._run_modes: list[RunMode] = []
        self._has_validated = False

    def __call__(self, event: Event) -> None:
        if type(event) is RunStarted:
            self._run_modes.append(event.request.mode)
        elif type(event) is RunFinished:
            del self._run_modes[-1:]
            if self._has_validated:
                from nbdag.results import loading

                self._has_validated = False
                loading.discard_validated_responses()

    def compute_digest(self, request: ResultRequest) -> str | None:
        from nbdag.results import loading

        self._has_validated = True
        return loading.compute_digest(request, may_run_tasks=self._run_modes[-1:] == [RunMode.RUN])

    def read_signature(self, request: ResultRequest) -> object:
        from nbdag.results import loading

        return loading.read_signature(request)
