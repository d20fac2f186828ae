"""Matplotlib's style, and pyplot's open figures and backend."""

from typing import Any

from nbdag.observe.extension_points import (
    DRAW_EVENT,
    EVENT_TARGETS,
    FIGURE_MANAGERS,
    SETTING_GROUPS,
    EventTarget,
    FigureManager,
    SettingGroup,
    SettingValues,
)
from nbdag.observe.process_settings import DefaultSetting

NON_STYLE_RC_PARAMS = ("backend", "backend_fallback", "interactive")
COLOR_LETTERS = "bgrcmykw"  # A seaborn theme can redefine these one-letter colors, such as "b" for blue.


def _read_style(matplotlib: Any) -> SettingValues:
    # `dict.items` bypasses `RcParams.__getitem__`, which would select a backend.
    defaults = dict(dict.items(matplotlib.rcParamsDefault))
    style = {
        name: value
        for name, value in dict.items(matplotlib.rcParams)
        if name not in NON_STYLE_RC_PARAMS and value != defaults.get(name)
    }
    named_colors = matplotlib.colors.get_named_colors_mapping()
    for letter, default_color in matplotlib.colors.BASE_COLORS.items():
        if named_colors[letter] != default_color:
            style[letter] = named_colors[letter]
    return style


def _get_change_token(matplotlib: Any) -> list[Any]:
    named_colors = matplotlib.colors.get_named_colors_mapping()
    return [*dict.values(matplotlib.rcParams), *map(named_colors.get, COLOR_LETTERS)]


def _write_style(matplotlib: Any, name: str, value: Any) -> None:
    if name in matplotlib.colors.BASE_COLORS:
        settings, defaults = matplotlib.colors.get_named_colors_mapping(), matplotlib.colors.BASE_COLORS
    else:
        settings, defaults = matplotlib.rcParams, matplotlib.rcParamsDefault
    settings[name] = defaults[name] if value is DefaultSetting else value


SETTING_GROUPS.register(
    "matplotlib",
    SettingGroup(
        "matplotlib",
        _read_style,
        _write_style,
        get_change_token=_get_change_token,
        affects_task=lambda context: context.uses_plotting,
    ),
)
for _target in (
    EventTarget("matplotlib.figure", "FigureBase", "__init__"),
    EventTarget("matplotlib.figure", "FigureBase", "gca"),
    EventTarget("matplotlib.axes._base", "_AxesBase", "_set_artist_props"),
):
    EVENT_TARGETS.register(_target, DRAW_EVENT)
FIGURE_MANAGERS.register(
    "matplotlib.pyplot",
    FigureManager(
        list_open_figures=lambda pyplot: pyplot.get_fignums(),
        # private API: matplotlib.pyplot:_backend_mod
        has_backend=lambda pyplot: pyplot._backend_mod is not None,
        # Selecting the inline backend registers IPython's image formatters for figures.
        select_backend=lambda pyplot: pyplot.draw_if_interactive(),
    ),
)
