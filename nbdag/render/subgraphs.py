"""Splits a graph into subgraphs."""

from collections import defaultdict
from collections.abc import Sequence

from nbdag.render.task_graph import Edge, TaskGraph


def find_connected_components(task_graph: TaskGraph) -> list[TaskGraph]:
    """Return the connected components of `task_graph`, ordered by their first tasks."""
    members_by_task = {task: {task} for task in task_graph.tasks}
    for parent, child, _ in task_graph.edges:
        smaller, larger = sorted((members_by_task[parent], members_by_task[child]), key=len)
        if smaller is not larger:
            larger |= smaller
            members_by_task.update(dict.fromkeys(smaller, larger))
    tasks = defaultdict[int, list[str]](list)
    for task in task_graph.tasks:
        tasks[id(members_by_task[task])].append(task)
    return extract_subgraphs(task_graph, list(tasks.values()))


def extract_subgraphs(task_graph: TaskGraph, partition: Sequence[Sequence[str]]) -> list[TaskGraph]:
    """Return one graph for each part of `partition`, without the edges between different parts."""
    part_indexes = {task: index for index, tasks in enumerate(partition) for task in tasks}
    edges = defaultdict[int, list[Edge]](list)
    for edge in task_graph.edges:
        if part_indexes[edge.parent] == part_indexes[edge.child]:
            edges[part_indexes[edge.child]].append(edge)
    return [TaskGraph(tuple(tasks), tuple(edges[index])) for index, tasks in enumerate(partition)]
