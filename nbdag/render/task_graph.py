"""The projection of the graph that is drawn: tasks and the edges between them, without plain cells."""

from collections.abc import Sequence
from typing import NamedTuple

from nbdag.core.graph import Graph
from nbdag.render.outline import Outline, Section, find_sections

MAX_LABEL_CHARACTERS = 18


class Edge(NamedTuple):
    parent: str
    child: str
    # These are the variables and files that `child` reads from `parent`. The tuple is empty for an edge that
    # only orders the two tasks, such as one from `deps=`.
    names: tuple[str, ...]


class TaskGraph(NamedTuple):
    tasks: tuple[str, ...]  # in topological order
    edges: tuple[Edge, ...]
    sections: tuple[Section, ...] = ()  # If there are sections, each task is in exactly one.


def build_task_graph(graph: Graph, outline: Outline = ()) -> TaskGraph:
    tasks = tuple(graph.task_names)
    edges = (
        Edge(parent, task, tuple(names))
        for task in tasks
        for parent, names in graph.find_task_parents(task).items()
    )
    return TaskGraph(tasks, tuple(edges), find_sections(outline, tasks))


def group_tasks_by_rank(task_graph: TaskGraph) -> list[list[str]]:
    """Group the tasks by the length of the longest path that leads to each."""
    ranks = dict.fromkeys(task_graph.tasks, 0)
    for parent, child, _ in task_graph.edges:
        ranks[child] = max(ranks[child], ranks[parent] + 1)
    groups: list[list[str]] = [[] for _ in set(ranks.values())]
    for task, rank in ranks.items():
        groups[rank].append(task)
    return groups


def truncate_middle(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` in the middle, because similar names usually differ at either end."""
    suffix_length = max_length // 3
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length - suffix_length - 1]}…{text[-suffix_length:]}"
    )


def format_edge_label(names: Sequence[str]) -> str:
    """Return as many of `names` as fit in `MAX_LABEL_CHARACTERS`, and the count of the others."""
    visible_count = len(names)
    while visible_count > 1 and len(", ".join(names[:visible_count])) > MAX_LABEL_CHARACTERS:
        visible_count -= 1
    label = truncate_middle(", ".join(names[:visible_count]), MAX_LABEL_CHARACTERS)
    return label if visible_count == len(names) else f"{label} +{len(names) - visible_count}"
