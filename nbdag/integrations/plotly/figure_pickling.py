"""Pickles plotly figures with their arrays, which plotly's own pickle converts to base64 dictionaries."""

from copy import deepcopy
from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import register_tags


def rebuild_figure(cls: type, specification: dict[str, Any]) -> Any:
    template = specification["layout"].get("template")
    figure = cls(specification)
    if template == {}:  # The constructor has replaced the empty template with the default one.
        figure._layout["template"].clear()
    return figure


def _reduce_figure(figure: Any) -> Reduction:
    # private API: plotly.basedatatypes:BaseFigure().{_data,_layout,_grid_str,_grid_ref}
    # private API: plotly.graph_objects:Frame._props
    content = {"data": figure._data, "layout": figure._layout}
    if frames := [frame._props for frame in figure.frames]:
        content["frames"] = frames
    specification = deepcopy(content) | {"_grid_str": figure._grid_str, "_grid_ref": figure._grid_ref}
    return rebuild_figure, (type(figure), specification)


def _is_static_figure_type(cls: type) -> bool:
    """Return False for a `FigureWidget`, so that the reducer of `ipywidgets.Widget` applies to it."""
    return not hasattr(cls, "comm")


REDUCERS.register("plotly.BaseFigure", _reduce_figure, predicate=_is_static_figure_type)
register_tags({"plotly_figure": rebuild_figure})
