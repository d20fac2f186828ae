"""scikit-learn's configuration."""

from typing import Any

from nbdag.observe.extension_points import SETTING_GROUPS, SettingGroup, SettingValues
from nbdag.observe.process_settings import DefaultSetting


def _read_options(config: Any) -> SettingValues:
    # `set_config` changes a thread-local copy, so `_global_config` keeps the defaults.
    return {
        # private API: sklearn._config:_global_config
        name: value
        for name, value in config.get_config().items()
        if value != config._global_config[name]
    }


def _write_option(config: Any, name: str, value: Any) -> None:
    config.set_config(**{name: config._global_config[name] if value is DefaultSetting else value})


SETTING_GROUPS.register("sklearn", SettingGroup("sklearn._config", _read_options, _write_option))
