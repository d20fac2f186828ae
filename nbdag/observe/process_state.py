"""Snapshots of the process-wide state that a cell can change, for undoing or repeating the change."""

import os
from typing import Any

from nbdag.observe.observers.environment import ENVIRONMENT_GROUP, copy_raw_environment, decode_environment
from nbdag.observe.observers.library_options import WARNINGS_GROUP
from nbdag.observe.observers.random_state import (
    RANDOM_STATE_GROUP,
    install_seed_wrappers,
    read_generator_states,
    restore_generator_state,
    seeded_modules,
)
from nbdag.observe.observers.warning_filters import add_user_filter, read_user_filters, remove_user_filter
from nbdag.observe.process_settings import DefaultSetting, diff_settings, read_all_settings, write_setting
from nbdag.observe.resources import Resource, ResourceType
from nbdag.serialization.digest_cache import compute_repr_digest

SettingKey = tuple[str, str]  # The items are the name of a group and the name of a setting in that group.


class ProcessState:
    """The settings at the time of construction. A library that is not imported has no group."""

    def __init__(self) -> None:
        install_seed_wrappers()  # This call also loads the integrations of newly imported libraries.
        self.settings_by_group = read_all_settings()
        self.settings_by_group[ENVIRONMENT_GROUP] = copy_raw_environment()
        self.settings_by_group[RANDOM_STATE_GROUP] = read_generator_states()
        self.settings_by_group[WARNINGS_GROUP] = read_user_filters()

    def get_setting(self, key: SettingKey) -> Any:
        group_name, name = key
        return self.settings_by_group.get(group_name, {}).get(name, DefaultSetting)

    def find_changed_settings(self, other: ProcessState) -> dict[SettingKey, Any]:
        """Return this snapshot's value of each setting that has another value in `other`."""
        changed_settings = {}
        for group_name in self.settings_by_group | other.settings_by_group:
            values = self.settings_by_group.get(group_name, {})
            other_values = other.settings_by_group.get(group_name, {})
            if values != other_values:
                for name, value in diff_settings(other_values, values).items():
                    changed_settings[group_name, name] = value
        return changed_settings

    def restore_settings(self) -> None:
        for key, value in self.find_changed_settings(ProcessState()).items():
            apply_setting(key, value)


def apply_setting(key: SettingKey, value: Any) -> None:
    """Set the setting `key` to `value`, which comes from a `ProcessState`.

    If `value` is `DefaultSetting`, an option is reset, an environment variable or a warning filter is
    removed, and a random generator is left unchanged.
    """
    group_name, name = key
    if group_name == RANDOM_STATE_GROUP:
        if value is not DefaultSetting:
            restore_generator_state(name, *value)
    elif group_name == WARNINGS_GROUP:
        if value is DefaultSetting:
            remove_user_filter(name)
        else:
            add_user_filter(value)
    elif group_name != ENVIRONMENT_GROUP:
        write_setting(group_name, name, value)
    elif value is DefaultSetting:
        os.environ.pop(os.fsdecode(name), None)
    else:
        os.environ.update(decode_environment({name: value}))


def get_setting_resource(key: SettingKey) -> Resource:
    group_name, name = key
    if group_name == ENVIRONMENT_GROUP:
        return Resource(ResourceType.ENVIRONMENT_VARIABLE, os.fsdecode(name))
    if group_name == RANDOM_STATE_GROUP:
        return Resource(ResourceType.RANDOM_STATE, name)
    return Resource(ResourceType.OPTIONS, group_name)


def detect_setting_changes(
    before: ProcessState, current: ProcessState
) -> tuple[dict[SettingKey, Any], dict[Resource, str]]:
    """Return the previous value of each changed setting, and a digest of each changed resource."""
    previous_values = {
        key: value
        for key, value in before.find_changed_settings(current).items()
        if key[0] != RANDOM_STATE_GROUP or key[1] in seeded_modules
    }
    digests = {}
    for key in previous_values:
        resource = get_setting_resource(key)
        if resource.resource_type is ResourceType.OPTIONS:
            digests[resource] = compute_repr_digest(sorted(current.settings_by_group.get(key[0], {}).items()))
        else:
            digests[resource] = compute_repr_digest(current.get_setting(key))
    return previous_values, digests
