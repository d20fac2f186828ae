"""Warning filters as inputs. A new "ignore" filter invalidates only tasks that showed a matching warning."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NotRequired, TypedDict

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import WarningsUnsuppressed, WarningSuppressed
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.function_events import WARNING_FILTER_EVENT
from nbdag.observe.protocol import ObservationResult, Observer

type WarningFilter = tuple[str, Any, Any, Any, int]  # This is the type of an entry of `warnings.filters`.
# The items are the warning's message, and the names of its category class and of that class's bases.
type ShownWarning = tuple[str, tuple[str, ...]]

MAX_RECORDED_WARNINGS = 20
DEFAULT_IGNORED_CATEGORIES = frozenset(
    {DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning}
)

# This set holds every filter that user code, not a library, has added, including those removed since.
_user_filters: set[WarningFilter] = set()


class WarningFilterObservation(TypedDict):
    shown_warnings: list[ShownWarning]
    # These "ignore" filters match the category and the message of a warning that was shown nevertheless, as
    # when the filter is limited to another module. Only a matching filter that is not in this list
    # invalidates the result.
    matching_filters: list[str]
    ignored_categories: list[str]  # These categories were ignored for every message and module.
    user_filters: NotRequired[list[str]]  # User code had added these "ignore" filters.


class WarningFilterObserver(Observer[WarningFilterObservation]):
    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.initial_filters = list(warnings.filters)
        self.user_filters = _list_ignoring_user_filters()
        self.shown_warnings: dict[ShownWarning, None] = {}

    def get_listeners(self) -> EventListeners:
        return {"nbdag.show_warning": self._on_warning, **FILTER_LISTENERS}

    def collect_observation(self) -> WarningFilterObservation | None:
        shown_warnings = list(self.shown_warnings)
        ignored_categories = _find_ignored_categories(self.initial_filters) if self.context.packages else []
        user_filters = self.user_filters if self.context.packages else []
        if not (shown_warnings or ignored_categories or user_filters):
            return None
        return WarningFilterObservation(
            shown_warnings=shown_warnings,
            matching_filters=_find_matching_filters(
                [*self.initial_filters, *warnings.filters], shown_warnings
            ),
            ignored_categories=ignored_categories,
            user_filters=user_filters,
        )

    @staticmethod
    def find_changes(observation: WarningFilterObservation) -> Iterator[Reason]:
        matching_filters = _find_matching_filters(warnings.filters, observation["shown_warnings"])
        if not set(matching_filters).issubset(observation["matching_filters"]):
            yield WarningSuppressed()
        filters_in_force = {*_find_ignored_categories(warnings.filters), *_list_ignoring_user_filters()}
        if not filters_in_force >= {*observation["ignored_categories"], *observation.get("user_filters", ())}:
            yield WarningsUnsuppressed()

    @staticmethod
    def accept_code_edits(observation: WarningFilterObservation) -> WarningFilterObservation:
        """Return an empty observation, so that no warning filter invalidates the accepted result."""
        return WarningFilterObservation(shown_warnings=[], matching_filters=[], ignored_categories=[])

    def _on_warning(self, arguments: EventArguments) -> None:
        if len(self.shown_warnings) < MAX_RECORDED_WARNINGS:
            (warning,) = arguments
            category_names = tuple(base.__name__ for base in warning.category.__mro__)
            self.shown_warnings[str(warning.message), category_names] = None


def read_user_filters() -> dict[str, WarningFilter]:
    """Return the filters in force that user code added, by their `repr`."""
    if not _user_filters:
        return {}
    return {repr(entry): entry for entry in warnings.filters if entry in _user_filters}


def add_user_filter(entry: WarningFilter) -> None:
    action, message, category, module, line_number = entry
    message_pattern, module_pattern = (
        getattr(matcher, "pattern", matcher) or "" for matcher in (message, module)
    )
    warnings.filterwarnings(action, message_pattern, category, module_pattern, line_number)  # type: ignore[arg-type]
    _user_filters.add(warnings.filters[0])


def remove_user_filter(entry_repr: str) -> None:
    warnings.filters[:] = [entry for entry in warnings.filters if repr(entry) != entry_repr]  # type: ignore[index]
    # private API: warnings:_filters_mutated
    warnings._filters_mutated()  # type: ignore[attr-defined]


def is_user_filter_event() -> bool:
    """Return whether user code called the function of `warnings` that is adding a filter."""
    return any(
        audit_hooks.classify_source_file(frame.f_globals.get("__file__")) == "user"
        for frame in islice(audit_hooks.iter_caller_frames(), 1, 2)
    )


def _on_add_filter(entry: EventArguments) -> None:
    if is_user_filter_event():
        _user_filters.add(entry)


FILTER_LISTENERS: EventListeners = {WARNING_FILTER_EVENT: _on_add_filter}


def _list_ignoring_user_filters() -> list[str]:
    return [entry_repr for entry_repr, entry in read_user_filters().items() if entry[0] == "ignore"]


def _find_matching_filters(filters: Iterable[Any], shown_warnings: list[ShownWarning]) -> list[str]:
    """Return the `repr` of each "ignore" filter whose category and message match one of `shown_warnings`."""
    matching_filters = []
    for message, category_names in shown_warnings:
        for entry in filters:
            action, message_pattern, category, _, _ = entry
            if (
                action == "ignore"
                and category.__name__ in category_names
                and (not message_pattern or message_pattern.match(message))
            ):
                matching_filters.append(repr(entry))
    return matching_filters


def _find_ignored_categories(filters: Iterable[Any]) -> list[str]:
    return [
        category.__name__
        for action, message_pattern, category, module_pattern, _ in filters
        if action == "ignore"
        and not (message_pattern or module_pattern)
        and category.__module__ == "builtins"
        and category not in DEFAULT_IGNORED_CATEGORIES
    ]
