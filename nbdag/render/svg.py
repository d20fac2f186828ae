"""Renders the graph as SVG. The widget displays the same markup and restyles it when a state changes."""

import math
from collections import defaultdict
from collections.abc import Mapping
from html import escape

from nbdag.core.states import TaskStatus
from nbdag.render.geometry import COMPACT_STYLE, GLYPH_WIDTH_PIXELS, MAX_NAME_CHARACTERS, EdgeRoute, NodeBox
from nbdag.render.layout import SECTION_HEADER_PIXELS, SectionBand, compute_layout
from nbdag.render.palette import STATE_COLOURS, STATE_ICON_PATHS
from nbdag.render.styles import load_style_sheet
from nbdag.render.task_graph import Edge, TaskGraph, format_edge_label, truncate_middle
from nbdag.render.text import format_caption, format_status_line

PIN_ICON_PATH = "M-2.5-4.5H2.5M-1.7-4.5V-1L-3.3 1.3H3.3L1.7-1V-4.5M0 1.3V5"
ARROW_LENGTH_PIXELS = 7
DEFAULT_WIDTH_PIXELS = 980
# The SVG shrinks to fit its container down to this scale, at which the 13 px task names are still above 10
# px. In a narrower container, the graph scrolls instead.
MIN_SCALE = 0.8
# A section's title is truncated to leave this much of the header's width for the task count.
MIN_SUMMARY_PIXELS = 150


def render_svg(
    task_graph: TaskGraph, statuses: Mapping[str, TaskStatus], max_width: float = DEFAULT_WIDTH_PIXELS
) -> str:
    layout = compute_layout(task_graph, max_width)
    block, is_compact = layout.block, layout.style is COMPACT_STYLE
    bands_by_task = {task: band.top for band in layout.bands for task in band.section.tasks}
    # Each key is the y coordinate of the top of a section's horizontal band, or None for the markup outside
    # all sections.
    markup_by_band = defaultdict[float | None, list[str]](list)
    for edge in task_graph.edges:
        band_top = bands_by_task.get(edge.child)
        is_internal = band_top == bands_by_task.get(edge.parent)
        markup_by_band[band_top if is_internal else None].append(_render_edge(edge, block.routes[edge]))
    for name in task_graph.tasks:
        node = _render_node(name, statuses.get(name, TaskStatus()), block.boxes[name], is_compact)
        markup_by_band[bands_by_task.get(name)].append(node)
    width, height = round(block.width), round(block.height)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="group" aria-label="Graph of tasks"'
        f' class="nbdag-svg mathjax_ignore{" nbdag-compact" * is_compact}"'
        f' width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' style="--min-width:{width * MIN_SCALE:.0f}px">'
        f"<style>{load_style_sheet('svg')}</style>"
        + "".join(markup_by_band[None])
        + "".join(_render_section(band, width, "".join(markup_by_band[band.top])) for band in layout.bands)
        + "</svg>"
    )


def _render_section(band: SectionBand, width: int, content: str) -> str:
    title, task_count = band.section.title, len(band.section.tasks)
    label = truncate_middle(title, int((width - MIN_SUMMARY_PIXELS) / GLYPH_WIDTH_PIXELS * 0.85))
    return (
        f'<g class="nbdag-section" data-section="{escape(title)}">'
        f'<rect class="nbdag-band" y="{band.top:.0f}" width="{width}" height="{band.height:.0f}" rx="6"/>'
        f'<g class="nbdag-section-header" transform="translate(0 {band.top:.0f})">'
        f"<title>{escape(title)}</title>"
        f'<rect width="{width}" height="{SECTION_HEADER_PIXELS}" rx="6"/>'
        f'<text class="nbdag-section-title" x="12" y="20">{escape(label)}</text>'
        f'<text class="nbdag-section-summary" x="{width - 12}" y="20">'
        f"{task_count:,} task{'s' * (task_count != 1)}</text></g>"
        f'<g class="nbdag-section-content">{content}</g></g>'
    )


def _render_node(name: str, status: TaskStatus, box: NodeBox, is_compact: bool) -> str:
    label = truncate_middle(name, MAX_NAME_CHARACTERS)
    box_attributes = f'width="{box.width:.0f}" height="{box.height}" rx="{6 if is_compact else 8}"'
    icon_transform = "translate(13 12) scale(.8)" if is_compact else "translate(19 22)"
    name_position = 'x="24" y="16.5"' if is_compact else 'x="35" y="19"'
    pin_position = f"{box.width - 3:.0f} 3" if is_compact else f"{box.width - 10:.0f} 11"
    classes = "nbdag-node nbdag-pinned" if status.pinned else "nbdag-node"
    return (
        f'<g class="{classes}" data-task="{escape(name)}"'
        f' data-state="{status.state}" color="{STATE_COLOURS[status.state]}"'
        f' transform="translate({box.x:.0f} {box.y:.0f})">'
        f"<title>{escape(format_status_line(name, status))}</title>"
        f'<rect class="nbdag-backing" {box_attributes}/><rect class="nbdag-box" {box_attributes}/>'
        f'<g transform="{icon_transform}"><path class="nbdag-icon" d="{STATE_ICON_PATHS[status.state]}"/></g>'
        f'<text class="nbdag-name" {name_position}>{escape(label)}</text>'
        f'<text class="nbdag-caption" x="35" y="34">{escape(format_caption(status))}</text>'
        f'<path class="nbdag-pin" transform="translate({pin_position})" d="{PIN_ICON_PATH}"/>'
        "</g>"
    )


def _render_edge(edge: Edge, route: EdgeRoute) -> str:
    start, *curves = (f"{x:.0f} {y:.0f}" for x, y in route.points)
    classes = "nbdag-edge"
    if not edge.names:
        classes += " nbdag-ordering-edge"
    if not route.is_routed:
        classes += " nbdag-unrouted"
    label = (
        f'<text class="nbdag-label" x="{route.label_position[0]:.0f}"'
        f' y="{route.label_position[1] + 4:.0f}">{escape(format_edge_label(edge.names))}</text>'
    )
    return (
        f'<g class="{classes}" data-from="{escape(edge.parent)}" data-to="{escape(edge.child)}">'
        f"<title>{escape(', '.join(edge.names))}</title>"
        f'<path class="nbdag-edge-path" d="M{start}C{" ".join(curves)}"/>'
        f"{_render_arrowhead(route)}{label}</g>"
    )


def _render_arrowhead(route: EdgeRoute) -> str:
    x, y = route.points[-1]
    previous_point = next((point for point in reversed(route.points) if point != (x, y)), (x, y))
    angle = math.degrees(math.atan2(y - previous_point[1], x - previous_point[0]))
    transform = f"translate({x:.0f} {y:.0f}) rotate({angle:.0f})"
    return f'<path class="nbdag-arrow" transform="{transform}" d="M0 0l-{ARROW_LENGTH_PIXELS}-3.2v6.4z"/>'
