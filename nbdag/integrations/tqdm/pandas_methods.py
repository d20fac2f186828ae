"""Treats `tqdm.pandas()`, which adds methods such as `progress_apply` to pandas' classes, as an option."""

import inspect
import sys
from importlib import import_module
from typing import Any

from nbdag.integrations import SETTING_GROUPS, DefaultSetting, SettingGroup
from nbdag.observe.extension_points import SettingValues

METHOD_PREFIX = "progress_"


def _get_installed_method(_tqdm: object) -> Any:
    frame_class = getattr(sys.modules.get("pandas"), "DataFrame", None)
    return getattr(frame_class, "progress_apply", None)


def _read_options(tqdm: Any) -> SettingValues:
    """Return the progress bar class and the keyword arguments of the latest call of `tqdm.pandas()`.

    Both are read from the closure of `DataFrame.progress_apply`, which that call installed.
    The class is None if it is `tqdm.auto.tqdm`, which is one class in a kernel and another in a terminal.
    """
    method = _get_installed_method(tqdm)
    if not getattr(method, "__module__", "").startswith("tqdm."):
        return {}
    variables = inspect.getclosurevars(method).nonlocals
    is_automatic = variables["cls"] is getattr(sys.modules.get("tqdm.auto"), "tqdm", None)
    return {"pandas": (None if is_automatic else variables["cls"], dict(variables["tqdm_kwargs"]))}


def _write_option(_tqdm: object, _name: str, value: Any) -> None:
    if value is not DefaultSetting:
        bar_class, keywords = value
        (bar_class or import_module("tqdm.auto").tqdm).pandas(**keywords)
        return
    pandas, types = sys.modules["pandas"], import_module("pandas.api.typing")
    group_classes = *types.SeriesGroupBy.__mro__, types.DataFrameGroupBy
    for cls in (pandas.DataFrame, pandas.Series, types.Rolling, types.Expanding, *group_classes):
        for name in [name for name in vars(cls) if name.startswith(METHOD_PREFIX)]:
            delattr(cls, name)


SETTING_GROUPS.register(
    "tqdm", SettingGroup("tqdm", _read_options, _write_option, get_change_token=_get_installed_method)
)
