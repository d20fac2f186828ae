"""Renders the graph as the content of a file, in the format given by the file's suffix."""

from collections.abc import Callable, Mapping
from pathlib import Path

from nbdag.core.errors import NbdagError
from nbdag.core.graph import Graph
from nbdag.core.states import TaskStatus
from nbdag.render.dot import build_digraph, render_dot_source
from nbdag.render.html import render_graph_page
from nbdag.render.outline import Outline
from nbdag.render.svg import render_svg
from nbdag.render.task_graph import TaskGraph, build_task_graph

Statuses = Mapping[str, TaskStatus]


def render_graph_file(graph: Graph, statuses: Statuses, path: Path, outline: Outline = ()) -> bytes:
    if not (render := RENDERERS_BY_SUFFIX.get(path.suffix.lower())):
        raise NbdagError(
            f"cannot draw the graph as {path.name!r}. End the name in {', '.join(RENDERERS_BY_SUFFIX)}."
        )
    return render(
        build_task_graph(graph, outline),
        {name: statuses.get(name, TaskStatus()) for name in graph.task_names},
    )


RENDERERS_BY_SUFFIX: dict[str, Callable[[TaskGraph, Statuses], bytes]] = {
    ".svg": lambda graph, statuses: render_svg(graph, statuses).encode(),
    ".png": lambda graph, statuses: render_dot_source(
        build_digraph(graph, statuses).source, "png", "-Gdpi=144"
    ),
    ".dot": lambda graph, statuses: build_digraph(graph, statuses).source.encode(),
    ".html": lambda graph, statuses: render_graph_page(graph, statuses).encode(),
}
