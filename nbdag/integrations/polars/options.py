"""The options that polars keeps in native code, and the environment variables that only format its tables."""

import os
from types import CodeType
from typing import Any

from nbdag.observe.context import ObservationContext
from nbdag.observe.execution_trace import get_library_module_name
from nbdag.observe.extension_points import SETTING_GROUPS, SettingGroup, SettingValues, get_library_traits
from nbdag.observe.observers.environment import copy_raw_environment
from nbdag.observe.process_settings import DefaultSetting

# private API: polars._plr:{get_decimal_separator,get_float_fmt,get_float_precision,get_thousands_separator}
# private API: polars._plr:get_trim_decimal_zeros
OPTION_DEFAULTS = {
    "decimal_separator": ".",
    "float_fmt": "mixed",
    "float_precision": None,
    "thousands_separator": "",
    "trim_decimal_zeros": False,
}
VARIABLE_PREFIXES = get_library_traits("polars").option_variable_prefixes
FORMATTING_FUNCTION_NAMES = frozenset({"__format__", "__repr__", "__str__", "_repr_html_", "glimpse", "show"})


def _read_options(native_module: Any) -> SettingValues:
    raw_prefixes = tuple(map(os.environ.encodekey, VARIABLE_PREFIXES))
    variables = {
        os.fsdecode(name): os.fsdecode(value)
        for name, value in copy_raw_environment().items()
        if name.startswith(raw_prefixes)
    }
    return variables | {
        name: value
        for name, default in OPTION_DEFAULTS.items()
        if (value := getattr(native_module, f"get_{name}")()) != default
    }


def _write_option(native_module: Any, name: str, value: Any) -> None:
    if name.startswith(VARIABLE_PREFIXES):
        if value is DefaultSetting:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
        # private API: polars._plr:config_reload_env_var
        native_module.config_reload_env_var(name)
        return
    value = OPTION_DEFAULTS[name] if value is DefaultSetting else value
    getattr(native_module, f"set_{name}")(None if value == "" else value)


def _is_formatting_function(code: CodeType) -> bool:
    return code.co_name in FORMATTING_FUNCTION_NAMES and get_library_module_name(code.co_filename).startswith(
        ("polars.dataframe", "polars.series")
    )


def _find_unread_options(context: ObservationContext) -> str:
    """Return a regular expression for the environment variables that only affect how tables are formatted.

    Return "" if the task formatted a table, and so may have read those variables.
    """
    if any(map(_is_formatting_function, context.trace.code_objects)):
        return ""
    return "|".join(VARIABLE_PREFIXES)


SETTING_GROUPS.register(
    "polars",
    SettingGroup(
        "polars._plr",
        _read_options,
        _write_option,
        find_unread_options=_find_unread_options,
        reads_options=_is_formatting_function,
    ),
)
