"""Reads and writes the options of pandas."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from nbdag.observe.context import ObservationContext
from nbdag.observe.execution_trace import get_library_module_name
from nbdag.observe.extension_points import (
    EVENT_TARGETS,
    SETTING_GROUPS,
    EventTarget,
    SettingGroup,
    SettingValues,
)
from nbdag.observe.observers.library_options import OPTION_LOOKUP_EVENT
from nbdag.observe.process_settings import DefaultSetting

CONFIGURATION_MODULE = "pandas._config.config"


def _read_options(config: Any) -> SettingValues:
    return {
        name: value
        # private API: pandas._config.config:{_global_config,_registered_options}
        for name, value in _flatten_options(config, config._global_config, "")
        if value != config._registered_options[name].defval
    }


def _flatten_options(config: Any, tree: SettingValues, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if prefix + key in config._registered_options:
            yield prefix + key, value
        else:
            yield from _flatten_options(config, value, f"{prefix}{key}.")


def _write_option(config: Any, name: str, value: Any) -> None:
    if value is DefaultSetting:
        config.reset_option(f"^{name}$")
    else:
        config.set_option(name, value)


def _reads_display_option(code: CodeType) -> bool:
    return "config" in code.co_names and "display" in code.co_consts


def _reads_options(code: CodeType) -> bool:
    return _reads_display_option(code) or get_library_module_name(code.co_filename) == CONFIGURATION_MODULE


def _find_unread_options(context: ObservationContext) -> str:
    """Return a regular expression for the display options that the task cannot have read.

    pandas reads an option in two ways. `config["display"]["width"]` puts "width" in the `co_consts` of the
    code that ran. A function of `CONFIGURATION_MODULE`, such as `get_option`, raises `OPTION_LOOKUP_EVENT`,
    which adds the option to `context.requested_options`. If that module ran but `requested_options` is empty,
    the task may have imported pandas before the event's hook was installed. The function then returns "",
    which means that any option may have been read.
    """
    trace = context.trace
    if CONFIGURATION_MODULE in trace.library_modules and not context.requested_options:
        return ""
    constants = {
        constant
        for code in trace.code_objects
        if _reads_display_option(code)
        for constant in code.co_consts
        if isinstance(constant, str) and constant.isidentifier()
    }
    for pattern in context.requested_options:
        with suppress(re.error):  # pandas has rejected the same pattern.
            names = sys.modules[CONFIGURATION_MODULE]._select_options(pattern)
            constants.update(name.split(".")[1] for name in names if name.startswith("display."))
    return rf"display\.(?!({'|'.join(sorted(constants))})\b)" if constants else r"display\."


# private API: pandas._config.config:_select_options
EVENT_TARGETS.register(EventTarget(CONFIGURATION_MODULE, "", "_select_options"), OPTION_LOOKUP_EVENT)
SETTING_GROUPS.register(
    "pandas",
    SettingGroup(
        CONFIGURATION_MODULE,
        _read_options,
        _write_option,
        get_change_token=lambda config: repr(config._global_config),
        find_unread_options=_find_unread_options,
        reads_options=_reads_options,
    ),
)
