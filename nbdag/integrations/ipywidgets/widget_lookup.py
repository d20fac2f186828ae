"""Finds the live widgets of ipywidgets."""

import sys
from collections.abc import Mapping
from typing import Any

from nbdag.core.widget_extension_points import WidgetLibrary, widget_libraries


def _get_widget(view: Mapping[str, Any]) -> object:
    # private API: ipywidgets.widgets.widget:_instances
    return sys.modules["ipywidgets"].widgets.widget._instances.get(view["model_id"])


def _has_output_widget() -> bool:
    ipywidgets = sys.modules["ipywidgets"]
    widgets = ipywidgets.widgets.widget._instances.values()
    return any(isinstance(widget, ipywidgets.Output) for widget in widgets)


widget_libraries.register("ipywidgets", WidgetLibrary(_get_widget, _has_output_widget))
