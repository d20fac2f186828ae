"""Passes the process-wide settings that a task changed to the processes of downstream tasks."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nbdag.export.airflow.logging_state import apply_logging_changes, find_logging_changes, read_logging_state
from nbdag.export.airflow.user_module_state import (
    apply_module_changes,
    find_module_changes,
    read_module_state,
)
from nbdag.observe.process_settings import DefaultSetting
from nbdag.observe.process_state import ProcessState, SettingKey, apply_setting

# The settings are library options, seeded generators, environment variables and the current directory.
ProcessSettings = Mapping[SettingKey, Any]
# The values of these two keys hold all the changes to logging, and all those to the user's modules.
LOGGING_KEY = ("airflow", "logging")
MODULES_KEY = ("airflow", "modules")


def capture_seeded_random_states() -> ProcessSettings:
    """Return the states of the global random generators that have been seeded."""
    states = ProcessState().settings_by_group["generators"]
    return _drop_unseeded_generators({("generators", name): state for name, state in states.items()})


class SettingsSnapshot:
    """The settings, the logging configuration and the user's modules at the time of construction."""

    def __init__(self, dag_module_name: str) -> None:
        self.dag_module_name = dag_module_name
        self.process_state = ProcessState()
        self.logging_state = read_logging_state()
        self.module_state = read_module_state(dag_module_name)
        self.module_names = set(sys.modules)

    def capture_changes(self) -> ProcessSettings:
        """Return what has changed since construction, in the form that `apply_settings` takes."""
        changes = {
            LOGGING_KEY: find_logging_changes(self.logging_state, sys.modules.keys() - self.module_names),
            MODULES_KEY: find_module_changes(self.module_state, self.dag_module_name),
        }
        settings = _drop_unseeded_generators(ProcessState().find_changed_settings(self.process_state))
        return {**settings, **{key: value for key, value in changes.items() if value}}


def apply_settings(settings: ProcessSettings) -> None:
    for key, value in settings.items():
        if key == LOGGING_KEY:
            apply_logging_changes(value)
        elif key == MODULES_KEY:
            apply_module_changes(value)
        else:
            apply_setting(key, value)


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Undo the block's changes to settings, because `airflow dags test` runs all tasks in one process."""
    initial_state = ProcessState()
    try:
        yield
    finally:
        apply_settings(initial_state.find_changed_settings(ProcessState()))


def _drop_unseeded_generators(settings: ProcessSettings) -> ProcessSettings:
    """Omit unseeded generators, since copying their state would make two tasks draw the same numbers."""
    return {key: value for key, value in settings.items() if key[0] != "generators" or _is_seeded(value)}


def _is_seeded(generator_setting: Any) -> bool:
    if generator_setting is DefaultSetting:
        return False
    _, is_seeded = generator_setting
    return bool(is_seeded)
