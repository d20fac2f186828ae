"""Lays out a connected graph of any size in rows of a limited width, with its edges pointing down."""

from collections import defaultdict
from itertools import groupby
from statistics import fmean

from nbdag.render.geometry import COMPACT_STYLE, Block, NodeBox, build_direct_route
from nbdag.render.task_graph import TaskGraph

# A chain of at least this many tasks is laid out horizontally, instead of with a row for each task.
MIN_CHAIN_TASKS = 4
ROW_PITCH_PIXELS = COMPACT_STYLE.height + COMPACT_STYLE.rank_gap


def compute_wrapped_layout(component: TaskGraph, max_width: float) -> Block:
    parents = defaultdict[str, list[str]](list)
    for edge in component.edges:
        parents[edge.child].append(edge.parent)
    boxes: dict[str, NodeBox] = {}
    top = 0.0
    for is_chain, group in groupby(_assign_rows(component, parents, max_width), lambda row: len(row) == 1):
        rows = list(group)
        if is_chain and len(rows) >= MIN_CHAIN_TASKS:
            boxes |= _position_chain([task for [task] in rows], top, max_width)
            top = boxes[rows[-1][0]].y + ROW_PITCH_PIXELS
            continue
        for row in rows:
            centres = {
                task: fmean([boxes[p].x + boxes[p].width / 2 for p in parents[task]] or [max_width / 2])
                for task in row
            }
            boxes |= _position_row(centres, top, max_width)
            top += ROW_PITCH_PIXELS

    left = min(box.x for box in boxes.values())
    boxes = {task: box._replace(x=box.x - left) for task, box in boxes.items()}
    routes = {}
    for edge in component.edges:
        parent, child = boxes[edge.parent], boxes[edge.child]
        if parent.y == child.y:
            gap = max(child.x - parent.x - parent.width, parent.x - child.x - child.width)
            is_adjacent = gap < COMPACT_STYLE.min_width
        else:
            is_adjacent = child.y - parent.y <= ROW_PITCH_PIXELS
        routes[edge] = build_direct_route(parent, child, is_adjacent)
    return Block(
        max(box.x + box.width for box in boxes.values()), top - COMPACT_STYLE.rank_gap, boxes, routes
    )


def _assign_rows(component: TaskGraph, parents: dict[str, list[str]], max_width: float) -> list[list[str]]:
    """Put each task in the first row that is below its parents and has space for it."""
    rows: list[list[str]] = []
    used_widths = defaultdict[int, float](float)
    row_indexes: dict[str, int] = {}
    for task in component.tasks:
        width = COMPACT_STYLE.compute_width(task)
        index = max((row_indexes[parent] + 1 for parent in parents[task]), default=0)
        while index < len(rows) and used_widths[index] + width > max_width:
            index += 1
        if index == len(rows):
            rows.append([])
        rows[index].append(task)
        used_widths[index] += width + COMPACT_STYLE.node_gap
        row_indexes[task] = index
    return rows


def _position_row(centres: dict[str, float], top: float, max_width: float) -> dict[str, NodeBox]:
    """Position the tasks of one row without overlap. `centres` holds each task's preferred x coordinate."""
    widths = {task: COMPACT_STYLE.compute_width(task) for task in sorted(centres, key=centres.__getitem__)}
    lefts: dict[str, float] = {}
    min_left = 0.0
    for task, width in widths.items():
        lefts[task] = max(min_left, centres[task] - width / 2)
        min_left = lefts[task] + width + COMPACT_STYLE.node_gap
    # The loop above moves overlapping tasks only to the right of their `centres`. The whole row is therefore
    # shifted left by the tasks' mean displacement, but not past x = 0.
    shift = min(min(lefts.values()), fmean(lefts[t] + width / 2 - centres[t] for t, width in widths.items()))
    boxes = {}
    max_right = max_width
    for task, width in reversed(widths.items()):
        boxes[task] = NodeBox(min(lefts[task] - shift, max_right - width), top, width, COMPACT_STYLE.height)
        max_right = boxes[task].x - COMPACT_STYLE.node_gap
    return boxes


def _position_chain(tasks: list[str], top: float, max_width: float) -> dict[str, NodeBox]:
    """Position `tasks` in rows of alternating direction, so that consecutive tasks are adjacent."""
    boxes = {}
    offset, is_rightward = 0.0, True
    for task in tasks:
        width = COMPACT_STYLE.compute_width(task)
        if offset and offset + width > max_width:
            offset, is_rightward, top = 0, not is_rightward, top + ROW_PITCH_PIXELS
        left = offset if is_rightward else max_width - offset - width
        boxes[task] = NodeBox(left, top, width, COMPACT_STYLE.height)
        offset += width + COMPACT_STYLE.rank_gap
    return boxes
