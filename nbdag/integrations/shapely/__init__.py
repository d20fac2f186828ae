"""The integration for Shapely, whose own pickle omits the precision grid of a geometry."""

import sys
from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.extension_points import STATE_READERS, read_immutable_state
from nbdag.serialization.reduction import Reduction, ReductionProxy


def _reduce_geometry(geometry: Any) -> Reduction | None:
    shapely = sys.modules["shapely"]
    if not (grid_size := float(shapely.get_precision(geometry))):
        return None
    # The mode "pointwise" keeps the vertices, which are already on the grid, and their order.
    return shapely.set_precision, (ReductionProxy(*geometry.__reduce__()), grid_size, "pointwise")


REDUCERS.register("shapely.BaseGeometry", _reduce_geometry)
STATE_READERS.register(
    "shapely.BaseGeometry", read_immutable_state, predicate=lambda cls: not cls.__dictoffset__
)
