"""Open figures, which a plotting library keeps in global state, and the selection of its backend."""

from collections.abc import Iterator
from typing import Any

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import FigureIsOpen, UsedOpenFigure
from nbdag.core.registry import load_integrations
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import list_imported_figure_managers, record_integration_failure
from nbdag.observe.protocol import ObservationResult, Observer


class FigureObserver(Observer[bool]):
    """The observation is True if the task plotted, and a module such as `matplotlib.pyplot` has a backend."""

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.initial_figures = _list_open_figures()

    def collect_observation(self) -> bool | None:
        open_figures = _list_open_figures()
        if open_figures != self.initial_figures or (open_figures and self.context.uses_plotting):
            self.result.uncacheable_reasons.append(UsedOpenFigure())
        return True if self.context.uses_plotting and _is_backend_selected() else None

    @staticmethod
    def find_changes(observation: bool) -> Iterator[Reason]:
        if _list_open_figures():
            yield FigureIsOpen()

    @staticmethod
    def replay_effects(observation: bool) -> None:
        load_integrations()
        for manager, module in list_imported_figure_managers():
            manager.select_backend(module)

    finish_replay = replay_effects


def _list_open_figures() -> list[Any]:
    return [
        figure
        for manager, module in list_imported_figure_managers()
        for figure in manager.list_open_figures(module)
    ]


def _is_backend_selected() -> bool:
    for manager, module in list_imported_figure_managers():
        try:
            if manager.has_backend(module):
                return True
        except AttributeError as error:
            record_integration_failure(module.__name__, error)
    return False
