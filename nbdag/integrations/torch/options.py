"""Reads and writes the options of PyTorch that training code often sets beside its seeds."""

from typing import Any

from nbdag.integrations import SETTING_GROUPS, DefaultSetting, SettingGroup
from nbdag.observe.extension_points import SettingValues

OPTION_DEFAULTS = {
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "deterministic_algorithms": (False, False),  # The items are the arguments `mode` and `warn_only`.
    "grad_enabled": True,
}


def _read_options(torch: Any) -> SettingValues:
    values = {
        "cudnn.benchmark": torch.backends.cudnn.benchmark,
        "cudnn.deterministic": torch.backends.cudnn.deterministic,
        "deterministic_algorithms": (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        "grad_enabled": torch.is_grad_enabled(),
    }
    return {name: value for name, value in values.items() if value != OPTION_DEFAULTS[name]}


def _write_option(torch: Any, name: str, value: Any) -> None:
    if value is DefaultSetting:
        value = OPTION_DEFAULTS[name]
    match name:
        case "deterministic_algorithms":
            mode, warn_only = value
            torch.use_deterministic_algorithms(mode, warn_only=warn_only)
        case "grad_enabled":
            torch.set_grad_enabled(value)
        case _:
            setattr(torch.backends.cudnn, name.removeprefix("cudnn."), value)


SETTING_GROUPS.register("torch", SettingGroup("torch", _read_options, _write_option))
