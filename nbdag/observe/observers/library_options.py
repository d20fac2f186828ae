"""Settings as inputs and effects of a task: library options, warning filters, `sys.path` and `chdir`."""

import pickle
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NotRequired, TypedDict

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import (
    IntegrationFailed,
    LibraryOptionChanged,
    ProcessSettingChanged,
    SetUnpicklableOption,
)
from nbdag.core.registry import failed_integrations
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import SettingValues
from nbdag.observe.function_events import WARNING_FILTER_EVENT
from nbdag.observe.observers.warning_filters import WarningFilter, add_user_filter, is_user_filter_event
from nbdag.observe.process_settings import (
    ARGV_GROUP,
    PATHS_GROUP,
    diff_settings,
    get_setting_groups,
    read_settings,
    write_setting,
)
from nbdag.observe.protocol import ObservationResult, Observer
from nbdag.observe.resources import Resource, ResourceType
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot import is_small_scalar
from nbdag.serialization.snapshot_cache import take_snapshot

WARNINGS_GROUP = "warnings"
OPTION_LOOKUP_EVENT = "nbdag.option_lookup"  # The argument is the name or the pattern of a library's option.


class LibraryOptionsObservation(TypedDict):
    # A group is a key of `SETTING_GROUPS`, such as "pandas", or is `WARNINGS_GROUP`. Each group that the task
    # depends on maps the names of its options to the digests of their values before the task.
    initial_digests: dict[str, dict[str, str]]
    # Each group maps to a regular expression for the options that the task did not read.
    unread_patterns: NotRequired[dict[str, str]]
    written_groups: list[str]
    written_values: bytes  # This pickle is loaded only by a replay, because loading it may import libraries.


class LibraryOptionsObserver(Observer[LibraryOptionsObservation]):
    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.initial_warning_filters = list(warnings.filters)
        self.added_filters: set[WarningFilter] = set()

    def get_listeners(self) -> EventListeners:
        return {WARNING_FILTER_EVENT: self._on_add_filter, OPTION_LOOKUP_EVENT: self._on_option_lookup}

    def collect_observation(self) -> LibraryOptionsObservation | None:
        initial_settings, final_settings = self.context.initial_settings, self.context.final_settings
        written_values = {
            name: changed_values
            for name in get_setting_groups()
            if (values := final_settings.get(name, {})) != (initial_values := initial_settings.get(name, {}))
            and (changed_values := diff_settings(initial_values, values))
        }
        packages = self.context.reached_packages
        used_groups = [
            name
            for name, group in get_setting_groups().items()
            if name in packages
            or name in written_values
            or (group.affects_task and group.affects_task(self.context))
        ]
        unread_patterns = {
            name: find_unread_options(self.context)
            for name in used_groups
            if name not in written_values
            and (find_unread_options := get_setting_groups()[name].find_unread_options)
        }
        initial_digests = {
            name: _compute_setting_digests(initial_settings.get(name, {}), unread_patterns.get(name, ""))
            for name in sorted(used_groups)
        }
        if self.context.packages:
            initial_digests[WARNINGS_GROUP] = _compute_error_filter_digests(self.initial_warning_filters)
        if self.added_filters and (
            added_filters := [entry for entry in warnings.filters if entry in self.added_filters]
        ):
            written_values[WARNINGS_GROUP] = {"filters": added_filters}
        try:
            pickled_values = pickle.dumps(written_values)
        except pickle.PicklingError, AttributeError, TypeError:
            self.result.uncacheable_reasons.append(SetUnpicklableOption())
            return None
        return LibraryOptionsObservation(
            initial_digests=initial_digests,
            unread_patterns=unread_patterns,
            written_groups=list(written_values),
            written_values=pickled_values,
        )

    @staticmethod
    def find_changes(observation: LibraryOptionsObservation) -> Iterator[Reason]:
        for group_name, initial_digests in observation["initial_digests"].items():
            unread_pattern = observation.get("unread_patterns", {}).get(group_name, "")
            current_digests = _compute_current_digests(group_name, unread_pattern)
            if group_name in failed_integrations:
                yield IntegrationFailed(group_name, failed_integrations[group_name])
            for name in diff_settings(initial_digests, current_digests):
                if group_name in (PATHS_GROUP, ARGV_GROUP):
                    yield ProcessSettingChanged(name)
                else:
                    yield LibraryOptionChanged(group_name, name)

    @staticmethod
    def iter_read_resources(observation: LibraryOptionsObservation) -> Iterator[Resource]:
        return (
            Resource(ResourceType.OPTIONS, name)
            for name, digests in observation["initial_digests"].items()
            if name != WARNINGS_GROUP or digests
        )

    @staticmethod
    def accept_code_edits(observation: LibraryOptionsObservation) -> LibraryOptionsObservation:
        unread_patterns = observation.get("unread_patterns", {})
        return observation | {
            "initial_digests": {
                name: _compute_current_digests(name, unread_patterns.get(name, ""))
                for name in observation["initial_digests"]
            }
        }

    @staticmethod
    def iter_written_resources(observation: LibraryOptionsObservation) -> Iterator[Resource]:
        return (Resource(ResourceType.OPTIONS, name) for name in observation["written_groups"])

    @staticmethod
    def replay_effects(observation: LibraryOptionsObservation) -> None:
        for group_name, values in pickle.loads(observation["written_values"]).items():
            for name, value in values.items():
                if group_name == WARNINGS_GROUP:
                    for entry in reversed(value):
                        add_user_filter(entry)
                else:
                    write_setting(group_name, name, value)

    def _on_option_lookup(self, arguments: EventArguments) -> None:
        self.context.requested_options.add(str(arguments[0]))

    def _on_add_filter(self, entry: EventArguments) -> None:
        """Record the warning filter `entry` if user code added it.

        A library's filters need no replay, because the library adds them again when it is imported.
        """
        if is_user_filter_event():
            self.added_filters.add(entry)


def _compute_current_digests(group_name: str, unread_pattern: str) -> dict[str, str]:
    if group_name == WARNINGS_GROUP:
        return _compute_error_filter_digests(warnings.filters)
    return _compute_setting_digests(read_settings(group_name), unread_pattern)


def _compute_setting_digests(values: SettingValues, unread_pattern: str) -> dict[str, str]:
    return {
        name: _compute_setting_digest(value)
        for name, value in values.items()
        if not (unread_pattern and re.match(unread_pattern, name))
    }


def _compute_setting_digest(value: object) -> str:
    # A plotting style has dozens of short lists, for which `repr` is much faster than a snapshot.
    is_scalar_sequence = isinstance(value, list | tuple) and all(map(is_small_scalar, value))
    if not is_scalar_sequence and (digest := take_snapshot(value, None).digest):
        return digest
    return compute_repr_digest(repr(value))


def _compute_error_filter_digests(filters: Iterable[WarningFilter]) -> dict[str, str]:
    """Return digests of the filters that turn built-in warnings into exceptions.

    Other filters affect only the output.
    """
    return {
        f"error::{category.__name__}": compute_repr_digest(message, module)
        for action, message, category, module, _ in filters
        if action == "error" and category.__module__ == "builtins"
    }
