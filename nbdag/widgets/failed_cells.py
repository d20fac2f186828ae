"""Describes the plain cells that have failed, which the graph does not draw as nodes."""

from typing import Any

from nbdag.kernel.session import Session
from nbdag.widgets.task_panel import build_error_bundle


def describe_failed_cell(session: Session, key: str) -> dict[str, Any] | None:
    """Return the fields that the graph widget displays about the failed plain cell `key`.

    The result is None if the cell has no error output, or if no task is its ancestor or its descendant.
    """
    graph = session.engine.graph
    parents = list(graph.find_task_parents(key))
    descendants = [other for other in graph.find_descendants([key]) if graph.nodes[other].is_task]
    error = session.get_error_output(key)
    if not error or not (parents or descendants):
        return None
    return {
        "label": graph.nodes[key].label.replace("`", ""),
        "cell_id": session.get_cell_id(key),
        "message": f"{error['ename']}: {error['evalue']}".removesuffix(": ").partition("\n")[0],
        "traceback": build_error_bundle(error),
        "parents": parents,
        "descendants": sorted(descendants),
    }
