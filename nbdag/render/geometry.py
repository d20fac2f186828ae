"""The sizes of nodes, and the data types and operations that the layout algorithms share."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from nbdag.render.task_graph import Edge, truncate_middle

Point = tuple[float, float]

MAX_NAME_CHARACTERS = 26
GLYPH_WIDTH_PIXELS = 7.4  # This is the average width of a character in a task name.


class NodeStyle(NamedTuple):
    height: float
    min_width: float
    padding: float  # the width that the icon and the margins add to the name
    # This is the gap between two nodes of the same rank. A rank is one layer of the layout: a row if the
    # edges point down, or a column if they point right.
    node_gap: float
    rank_gap: float

    def compute_width(self, task: str) -> float:
        return max(self.min_width, self.padding + _estimate_name_width(task))


DETAILED_STYLE = NodeStyle(height=44, min_width=160, padding=50, node_gap=16, rank_gap=30)
COMPACT_STYLE = NodeStyle(height=24, min_width=56, padding=34, node_gap=9, rank_gap=26)


class NodeBox(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class EdgeRoute(NamedTuple):
    points: list[Point]  # the start point, then three points for each cubic Bézier curve
    label_position: Point
    is_routed: bool  # This is true if the edge is known to avoid all other nodes.


@dataclass(slots=True)
class Block:
    """The positions of some nodes and edges, relative to the top-left corner of their bounding box."""

    width: float = 0
    height: float = 0
    boxes: dict[str, NodeBox] = field(default_factory=dict)
    routes: dict[Edge, EdgeRoute] = field(default_factory=dict)

    def insert_block(self, block: Block, left: float, top: float) -> None:
        """Copy `block` to the position (`left`, `top`), and grow to contain it."""
        for task, (x, y, width, height) in block.boxes.items():
            self.boxes[task] = NodeBox(x + left, y + top, width, height)
        for edge, route in block.routes.items():
            label, *points = [(x + left, y + top) for x, y in (route.label_position, *route.points)]
            self.routes[edge] = EdgeRoute(points, label, route.is_routed)
        self.width = max(self.width, left + block.width)
        self.height = max(self.height, top + block.height)


def pack_blocks(blocks: Iterable[Block], max_width: float, gap: float) -> Block:
    """Arrange `blocks` in reading order, in rows of at most `max_width`."""
    packed = Block()
    left = top = 0.0
    for block in blocks:
        if left and left + block.width > max_width:
            left, top = 0, packed.height + gap
        packed.insert_block(block, left, top)
        left += block.width + 2 * gap
    return packed


def build_direct_route(parent: NodeBox, child: NodeBox, is_routed: bool) -> EdgeRoute:
    """Return one curve from `parent` to `child`: sideways within a row, and otherwise downwards."""
    if parent.y == child.y:
        is_rightward = parent.x < child.x
        start = (parent.x + parent.width * is_rightward, parent.y + parent.height / 2)
        end = (child.x + child.width * (not is_rightward), start[1])
    else:
        start, end = (
            (parent.x + parent.width / 2, parent.y + parent.height),
            (child.x + child.width / 2, child.y),
        )
    x, y = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
    return EdgeRoute([start, (start[0], y), (end[0], y), end], (x, y), is_routed)


@lru_cache(maxsize=4096)
def _estimate_name_width(task: str) -> float:
    label = truncate_middle(task, MAX_NAME_CHARACTERS)
    return round(GLYPH_WIDTH_PIXELS * sum(map(_estimate_relative_width, label)))


def _estimate_relative_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in {"W", "F"}:
        return 1.8
    if character in "mwMW…":
        return 1.5
    if character in "iljft":
        return 0.6
    return 1.25 if character.isupper() else 1
