"""The integration for mpmath, whose functions, numbers and matrices all refer to a global context."""

import sys
from typing import Any

from nbdag.core.object_identity import get_object_id
from nbdag.integrations import (
    LIBRARY_TRAITS,
    REDUCERS,
    SETTING_GROUPS,
    DefaultSetting,
    LibraryTraits,
    SettingGroup,
)
from nbdag.observe.extension_points import SettingValues
from nbdag.serialization.class_aliases import CLASS_ALIASES
from nbdag.serialization.reconstructors import load_module_attribute
from nbdag.serialization.reduction import Reduction

_mpmath = sys.modules["mpmath"]
# mpmath derives `dps` from `prec`, so `dps` is not recorded separately.
OPTION_DEFAULTS = {"prec": 53, "pretty": False, "trap_complex": False}
GLOBAL_OBJECT_NAMES_BY_ID = {
    get_object_id(value): name
    for name, value in vars(_mpmath).items()
    if value is _mpmath.mp or isinstance(value, _mpmath.mp.constant)
}


def _reduce_global_object(value: Any) -> Reduction | None:
    """Pickle the global context `mp`, or a constant such as `pi`, as a reference to that name in mpmath.

    A constant has no fixed value to store, because it is evaluated at the precision in effect when it is
    used.
    """
    name = GLOBAL_OBJECT_NAMES_BY_ID.get(get_object_id(value))
    return (load_module_attribute, ("mpmath", name)) if name else None


def _read_options(module: Any) -> SettingValues:
    return {
        name: value
        for name, default in OPTION_DEFAULTS.items()
        if (value := getattr(module.mp, name)) != default
    }


def _write_option(module: Any, name: str, value: Any) -> None:
    setattr(module.mp, name, OPTION_DEFAULTS[name] if value is DefaultSetting else value)


REDUCERS.register("mpmath.MPContext", _reduce_global_object)
REDUCERS.register("mpmath.constant", _reduce_global_object)
CLASS_ALIASES.register("mpmath.matrix", ("mpmath", "matrix"))
SETTING_GROUPS.register("mpmath", SettingGroup("mpmath", _read_options, _write_option))
LIBRARY_TRAITS.register(
    "mpmath", LibraryTraits(observed_state_pattern=r"mpmath\.mp\.(dps|prec|pretty|trap_complex)$")
)
