"""Queries over everything that the observers recorded for one execution.

Code outside this package treats `Observations` as opaque, and asks these functions.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from nbdag.core.reasons.base import Reason, UnknownReason
from nbdag.core.registry import load_integrations
from nbdag.observe.files import dependencies as file_dependencies
from nbdag.observe.observer_table import (
    DATABASES_KEY,
    ENVIRONMENT_KEY,
    FILES_KEY,
    IMPORTS_KEY,
    LIBRARY_CONFIGURATION_KEY,
    OBSERVER_LOCATIONS,
    RANDOM_STATE_KEY,
    load_observer_type,
)
from nbdag.observe.observers.environment import EnvironmentObserver
from nbdag.observe.protocol import Observer
from nbdag.observe.resources import Resource, ResourceType
from nbdag.serialization.snapshot import Snapshot

type Observations = Mapping[str, Any]  # The keys are those of `OBSERVER_LOCATIONS`.

# `list_read_resources` returns at most this many resources of each observer.
MAX_LINKED_RESOURCES = 100
# These observers record only what a task reads, what it imports, and the settings that `ProcessState` covers.
# The file observer also records writes, which `can_repeat_invisibly` checks separately.
INVISIBLY_REPEATED_KEYS = frozenset(
    {ENVIRONMENT_KEY, FILES_KEY, IMPORTS_KEY, LIBRARY_CONFIGURATION_KEY, RANDOM_STATE_KEY}
    | {"import_configuration", "options", "package_versions", "warning_filters"}
)


def find_changes(observations: Observations, *, include_files: bool = True) -> Iterator[Reason]:
    """Yield each reason why `observations` no longer hold."""
    if observations:
        load_integrations()
    for key, observation in observations.items():
        # A later release recorded this observation, and this release cannot validate it.
        if key not in OBSERVER_LOCATIONS:
            yield UnknownReason(key)
        elif include_files or key != FILES_KEY:
            yield from load_observer_type(key).find_changes(observation)


def find_external_changes(observations: Observations) -> Iterator[Reason]:
    """Yield the changes to state that something other than a cell can change."""
    for observer_type, observation in _pair_with_observers(observations):
        if observer_type.observes_external_state:
            yield from observer_type.find_changes(observation)


def read_signatures(observations: Observations) -> list[object]:
    """Return cheap values that differ between two calls if a resource other than a file changed."""
    signatures: list[object] = []
    for observer_type, observation in _pair_with_observers(observations):
        signatures += observer_type.read_signatures(observation)
    return signatures


def select_polled_observations(observations: Observations) -> Observations:
    """Return the part of `observations` that can be polled: those for which `read_signatures` has values."""
    return {
        key: observation for key, observation in observations.items() if read_signatures({key: observation})
    }


def replay_effects(observations: Observations) -> None:
    """Repeat the effects of the execution. Call this before loading its values."""
    for observer_type, observation in _pair_with_observers(observations):
        observer_type.replay_effects(observation)


def finish_replay(observations: Observations) -> None:
    """Complete `replay_effects`. Call this after loading the values."""
    for observer_type, observation in _pair_with_observers(observations):
        observer_type.finish_replay(observation)


def merge_observations(merged: dict[str, Any], observations: Observations) -> None:
    """Add the `observations` of one item of a `map=` task to `merged`.

    `merged` holds the observations from which the staleness of the whole task is determined.
    """
    for key, observation in observations.items():
        combined = load_observer_type(key).merge_observations(merged.get(key), observation)
        if combined is not None:
            merged[key] = combined


def accept_code_edits(observations: Observations) -> dict[str, Any]:
    """Return `observations` with the digests of user code and configuration set to their current values.

    The engine calls this function when the user accepts an edit, so that the stored result stays valid.
    """
    return {
        key: load_observer_type(key).accept_code_edits(observation)
        for key, observation in observations.items()
    }


def make_paths_relative(observations: Observations) -> Observations:
    """Return `observations` for storage, with the paths inside the working directory made relative."""
    if not uses_files(observations):
        return observations
    return {**observations, FILES_KEY: file_dependencies.make_paths_relative(observations[FILES_KEY])}


def make_paths_absolute(observations: Observations) -> Observations:
    """Invert `make_paths_relative` for the current working directory."""
    if not uses_files(observations):
        return observations
    return {**observations, FILES_KEY: file_dependencies.make_paths_absolute(observations[FILES_KEY])}


def list_read_resources(observations: Observations) -> list[Resource]:
    resources: list[Resource] = []
    for observer_type, observation in _pair_with_observers(observations):
        resources += islice(observer_type.iter_read_resources(observation), MAX_LINKED_RESOURCES)
    return resources


def list_written_settings(observations: Observations) -> list[Resource]:
    """Return the random states and option groups that the task changed, but no environment variables."""
    return [
        resource
        for resource in iter_written_process_state(observations)
        if resource.resource_type is not ResourceType.ENVIRONMENT_VARIABLE
    ]


def can_repeat_invisibly(observations: Observations) -> bool:
    """Return whether running the task again would affect nothing but variables, cell outputs and settings."""
    return INVISIBLY_REPEATED_KEYS.issuperset(observations) and not has_written_paths(observations)


def changes_process_state(observations: Observations) -> bool:
    return any(iter_written_process_state(observations))


def writes_environment(observations: Observations) -> bool:
    observation = observations.get(ENVIRONMENT_KEY)
    return observation is not None and any(EnvironmentObserver.iter_written_resources(observation))


def uses_random_state(observations: Observations) -> bool:
    return RANDOM_STATE_KEY in observations


def uses_files(observations: Observations) -> bool:
    return FILES_KEY in observations


def get_file_observation(observations: Observations) -> file_dependencies.FileObservation | None:
    """Return the `FileObservation` in `observations`, or None if no file was accessed."""
    return observations.get(FILES_KEY)


def replace_file_observation(
    observations: Observations, observation: file_dependencies.FileObservation
) -> Observations:
    return {**observations, FILES_KEY: observation}


def has_written_paths(observations: Observations) -> bool:
    """Return whether a restore may have to write files or create directories."""
    observation = observations.get(FILES_KEY)
    return bool(observation and (observation["written_files"] or observation.get("ensured_directories")))


def list_imported_modules(observations: Observations) -> list[str]:
    return list(observations["imports"]["imported_modules"]) if "imports" in observations else []


def list_user_modules(observations: Observations) -> list[str]:
    return list(observations["imports"]["user_modules"]) if "imports" in observations else []


def list_read_files(observations: Observations) -> list[str]:
    return file_dependencies.list_read_files(observations[FILES_KEY]) if uses_files(observations) else []


def list_written_files(observations: Observations) -> list[str]:
    return file_dependencies.list_written_files(observations[FILES_KEY]) if uses_files(observations) else []


def list_accessed_paths(observations: Observations) -> list[str]:
    """Return the paths that were read, written or probed."""
    return file_dependencies.list_accessed_paths(observations[FILES_KEY]) if uses_files(observations) else []


def list_attributed_writes(observations: Observations) -> list[str]:
    """Return the written files, except those that another program may have written meanwhile."""
    has_files = uses_files(observations)
    return file_dependencies.list_attributed_writes(observations[FILES_KEY]) if has_files else []


def list_listed_directories(observations: Observations) -> list[str]:
    has_files = uses_files(observations)
    return file_dependencies.list_listed_directories(observations[FILES_KEY]) if has_files else []


def read_path_signatures(observations: Observations) -> dict[tuple[str, str], object]:
    """Return a value for each accessed path, which changes when that path is modified.

    Each key is the kind of access, such as "file" or "probe", and the path.
    """
    return file_dependencies.read_path_signatures(observations[FILES_KEY]) if uses_files(observations) else {}


def get_written_file_digests(observations: Observations) -> dict[Resource, str]:
    has_files = uses_files(observations)
    return dict(file_dependencies.iter_written_digests(observations[FILES_KEY])) if has_files else {}


def get_written_data_digests(observations: Observations) -> dict[Resource, str]:
    """Return each written file and database, with a digest that differs if other data was written."""
    digests = get_written_file_digests(observations)
    if DATABASES_KEY in observations:
        from nbdag.observe.observers import databases

        digests.update(databases.iter_write_tokens(observations[DATABASES_KEY]))
    return digests


def restore_cursor_descriptions(observations: Observations, inputs: Mapping[str, Snapshot]) -> None:
    if DATABASES_KEY in observations:
        from nbdag.observe.observers import databases

        databases.restore_cursor_descriptions(observations[DATABASES_KEY], inputs)


def iter_written_process_state(observations: Observations) -> Iterator[Resource]:
    for key, observation in observations.items():
        if key != FILES_KEY:
            yield from load_observer_type(key).iter_written_resources(observation)


def _pair_with_observers(observations: Observations) -> list[tuple[type[Observer[Any]], Any]]:
    return [(load_observer_type(key), observation) for key, observation in observations.items()]
