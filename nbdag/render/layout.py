"""Computes a layout that fits a given width without scaling, so that names stay legible at any task count.

A small graph has detailed nodes and edge labels. A larger one has compact nodes and one horizontal band for
each section, and grows downwards.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from nbdag.render.geometry import (
    COMPACT_STYLE,
    DETAILED_STYLE,
    Block,
    NodeStyle,
    build_direct_route,
    pack_blocks,
)
from nbdag.render.graphviz_layout import compute_graphviz_layout
from nbdag.render.outline import Section
from nbdag.render.subgraphs import extract_subgraphs, find_connected_components
from nbdag.render.task_graph import TaskGraph, group_tasks_by_rank
from nbdag.render.wrapped_layout import compute_wrapped_layout

MARGIN_PIXELS = 12
SECTION_HEADER_PIXELS = 30
SECTION_GAP_PIXELS = 6
MAX_DETAILED_TASKS = 14
MAX_DETAILED_HEIGHT_PIXELS = 620
# This limit applies to each connected component, because Graphviz's run time grows superlinearly.
MAX_GRAPHVIZ_EDGES = 120


class SectionBand(NamedTuple):
    section: Section
    top: float
    height: float


@dataclass(frozen=True, slots=True)
class Layout:
    block: Block
    style: NodeStyle
    bands: tuple[SectionBand, ...] = ()


@lru_cache(maxsize=4)
def compute_layout(task_graph: TaskGraph, max_width: float) -> Layout:
    content_width = max_width - 2 * MARGIN_PIXELS
    if content := _lay_out_detailed(task_graph, content_width):
        style = DETAILED_STYLE
    elif task_graph.sections:
        return _lay_out_sections(task_graph, max_width)
    else:
        content, style = _lay_out_compact(task_graph, content_width), COMPACT_STYLE
    block = Block(content.width + 2 * MARGIN_PIXELS, content.height + 2 * MARGIN_PIXELS)
    block.insert_block(content, MARGIN_PIXELS, MARGIN_PIXELS)
    return Layout(block, style)


def _lay_out_detailed(task_graph: TaskGraph, max_width: float) -> Block | None:
    """Return the layout of `task_graph` in `DETAILED_STYLE`, or None if the graph is too large for it."""
    if len(task_graph.tasks) > MAX_DETAILED_TASKS:
        return None
    blocks = []
    for component in find_connected_components(task_graph):
        if not (block := next(_iter_graphviz_layouts(component, DETAILED_STYLE, max_width), None)):
            return None
        blocks.append(block)
    packed = pack_blocks(blocks, max_width, DETAILED_STYLE.node_gap)
    return packed if packed.height <= MAX_DETAILED_HEIGHT_PIXELS else None


def _lay_out_compact(task_graph: TaskGraph, max_width: float) -> Block:
    blocks = []
    for component in find_connected_components(task_graph):
        block = compute_wrapped_layout(component, max_width)
        if 0 < len(component.edges) <= MAX_GRAPHVIZ_EDGES:
            # Graphviz routes edges around nodes, so its layout replaces the wrapped layout in `block` unless
            # it is taller than `max_height`.
            max_height = 2 * block.height + 2 * COMPACT_STYLE.height
            candidates = _iter_graphviz_layouts(component, COMPACT_STYLE, max_width)
            block = next((candidate for candidate in candidates if candidate.height <= max_height), block)
        blocks.append(block)
    return pack_blocks(blocks, max_width, COMPACT_STYLE.node_gap)


def _lay_out_sections(task_graph: TaskGraph, max_width: float) -> Layout:
    block = Block(max_width)
    bands = []
    top = 0.0
    subgraphs = extract_subgraphs(task_graph, [section.tasks for section in task_graph.sections])
    for section, subgraph in zip(task_graph.sections, subgraphs, strict=True):
        content = _lay_out_compact(subgraph, max_width - 2 * MARGIN_PIXELS)
        block.insert_block(content, MARGIN_PIXELS, top + SECTION_HEADER_PIXELS + 2)
        block.height += MARGIN_PIXELS
        bands.append(SectionBand(section, top, block.height - top))
        top = block.height + SECTION_GAP_PIXELS
    for edge in task_graph.edges:
        if edge not in block.routes:
            block.routes[edge] = build_direct_route(block.boxes[edge.parent], block.boxes[edge.child], False)
    return Layout(block, COMPACT_STYLE, tuple(bands))


def _iter_graphviz_layouts(component: TaskGraph, style: NodeStyle, max_width: float) -> Iterator[Block]:
    """Yield the left-to-right and the top-to-bottom layout, each only if it fits `max_width`."""
    widths_by_rank = [list(map(style.compute_width, tasks)) for tasks in group_tasks_by_rank(component)]
    estimated_widths = {
        True: sum(max(widths) + style.rank_gap for widths in widths_by_rank) - style.rank_gap,
        False: max(sum(widths) for widths in widths_by_rank),
    }
    for is_horizontal, estimated_width in estimated_widths.items():
        if estimated_width <= max_width:
            block = compute_graphviz_layout(component, style, is_horizontal)
            if block.width <= max_width:
                yield block
