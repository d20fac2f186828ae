"""Read and write process-wide settings: library options, the working directory, `sys.path` and `sys.argv`."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from nbdag.observe.extension_points import (
    SETTING_GROUPS,
    SettingGroup,
    SettingValues,
    get_loaded_entries,
    record_integration_failure,
)
from nbdag.serialization.tags import register_tags

PATHS_GROUP = "process"
ARGV_GROUP = "command line"
ARGV_ATTRIBUTES = ("argv", "parse_args", "parse_known_args")
DECIMAL_OPTIONS = ("prec", "rounding")

# Each group's name maps to the latest results of its `get_change_token` and `read_values` functions.
_cached_readings: dict[str, tuple[object, SettingValues]] = {}


class DefaultSetting:
    """The value of a setting that has its default. The class itself is the sentinel, so that it pickles."""


register_tags({"default_setting": DefaultSetting})


def get_setting_groups() -> Mapping[str, SettingGroup]:
    """Return the groups of the standard library and of the integrations that are loaded."""
    return get_loaded_entries(SETTING_GROUPS)


def read_all_settings() -> dict[str, SettingValues]:
    return {name: _read_group(name, group) for name, group in tuple(get_setting_groups().items())}


def read_settings(group_name: str) -> SettingValues:
    """Return the non-default settings of `group_name`, or {} if its library is not imported."""
    group = get_setting_groups().get(group_name)
    return _read_group(group_name, group) if group else {}


def write_setting(group_name: str, name: str, value: Any) -> None:
    """Set the option `name` to `value` or to its default, importing the group's library if necessary."""
    if group_name not in get_setting_groups():
        import_module(group_name)
    group = SETTING_GROUPS.get_entries()[group_name]
    group.write_value(import_module(group.module_name), name, value)


def diff_settings(before: SettingValues, after: SettingValues) -> SettingValues:
    """Return the value in `after` of each setting that differs from `before`."""
    if before is after:
        return {}
    return {
        name: after.get(name, DefaultSetting)
        for name in sorted(before.keys() | after.keys())
        if before.get(name, DefaultSetting) != after.get(name, DefaultSetting)
    }


def _read_group(group_name: str, group: SettingGroup) -> SettingValues:
    if not (module := sys.modules.get(group.module_name)):
        return {}
    try:
        if not group.get_change_token:
            return group.read_values(module)
        change_token = group.get_change_token(module)
        reading = _cached_readings.get(group_name)
        if not reading or reading[0] != change_token:
            reading = _cached_readings[group_name] = change_token, group.read_values(module)
    except AttributeError as error:  # The library no longer has a private name that its integration reads.
        record_integration_failure(group.module_name, error)
        return {}
    return reading[1]


def _read_paths(_module: object) -> SettingValues:
    return {"cwd": os.getcwd(), "sys.path": sys.path.copy()}


def _write_path(_module: object, name: str, value: Any) -> None:
    if name == "cwd":
        os.chdir(value)
    else:
        sys.path[:] = value


def _read_argv(_module: object) -> SettingValues:
    return {"sys.argv": sys.argv.copy()}


def _write_argv(_module: object, _name: str, value: Any) -> None:
    sys.argv[:] = value


def _read_decimal_options(decimal: Any) -> SettingValues:
    context = decimal.getcontext()
    return {
        name: getattr(context, name)
        for name in DECIMAL_OPTIONS
        if getattr(context, name) != getattr(decimal.DefaultContext, name)
    }


def _write_decimal_option(decimal: Any, name: str, value: Any) -> None:
    if value is DefaultSetting:
        value = getattr(decimal.DefaultContext, name)
    setattr(decimal.getcontext(), name, value)


def _uses_paths(context: Any) -> bool:
    return bool(
        context.uses_any_attribute(["chdir"])
        or ("sys" in context.packages and context.uses_any_attribute(["path"]))
    )


def _uses_argv(context: Any) -> bool:
    return bool(context.uses_any_attribute(ARGV_ATTRIBUTES))


SETTING_GROUPS.register(PATHS_GROUP, SettingGroup("os", _read_paths, _write_path, affects_task=_uses_paths))
SETTING_GROUPS.register(ARGV_GROUP, SettingGroup("sys", _read_argv, _write_argv, affects_task=_uses_argv))
SETTING_GROUPS.register("decimal", SettingGroup("decimal", _read_decimal_options, _write_decimal_option))
