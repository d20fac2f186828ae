"""Builds the task graph in Graphviz's DOT language and renders DOT source."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from html import escape
from typing import Any

import graphviz

from nbdag.core.states import TaskStatus
from nbdag.render.palette import STATE_COLOURS
from nbdag.render.task_graph import TaskGraph, format_edge_label, group_tasks_by_rank
from nbdag.render.text import STATE_SYMBOLS, format_caption

FONT_NAME = "Helvetica"
MAX_HORIZONTAL_RANKS = 8


class Digraph(graphviz.Digraph):  # type: ignore[misc]
    """A `graphviz.Digraph` that displays in a notebook without a system installation of Graphviz."""

    def _repr_image_svg_xml(self) -> str:
        return render_dot_source(self.source, "svg").decode()


def build_digraph(task_graph: TaskGraph, statuses: Mapping[str, TaskStatus]) -> graphviz.Digraph:
    ranks = group_tasks_by_rank(task_graph)
    is_deep = len(ranks) > max([MAX_HORIZONTAL_RANKS, *map(len, ranks)])
    dot = Digraph(
        "nbdag",
        graph_attr={"rankdir": "TB" if is_deep else "LR", "pad": "0.2"},
        node_attr={"shape": "box", "style": "rounded,filled", "fontname": FONT_NAME, "margin": "0.16,0.08"},
        edge_attr={"color": "#8b949e", "fontcolor": "#57606a", "fontname": FONT_NAME, "fontsize": "10"},
    )
    for name in task_graph.tasks:
        status = statuses.get(name, TaskStatus())
        colour = STATE_COLOURS[status.state]
        label = (
            f'<<font color="{colour}">{STATE_SYMBOLS[status.state]}</font> {_escape_label(name)}<br/>'
            f'<font point-size="10" color="#57606a">{_escape_label(format_caption(status))}</font>>'
        )
        dot.node(_escape_node_id(name), label, color=colour, fillcolor=f"{colour}18")
    for index, (title, tasks) in enumerate(task_graph.sections):
        with dot.subgraph(name=f"cluster_{index}") as cluster:
            cluster.attr(label=f"<<b>{_escape_label(title)}</b>>", labeljust="l", fontname=FONT_NAME)
            cluster.attr(style="rounded,filled", color="#f3f4f6")
            for name in tasks:
                cluster.node(_escape_node_id(name))
    for parent, child, names in task_graph.edges:
        attributes = {"label": graphviz.escape(format_edge_label(names))} if names else {"style": "dashed"}
        dot.edge(_escape_node_id(parent), _escape_node_id(child), **attributes)
    return dot


def render_dot_source(source: str, output_format: str, flags: str = "") -> bytes:
    """Render `source` as `output_format` with the Graphviz library bundled in pygraphviz."""
    import pygraphviz

    with _suppress_native_stderr():
        dot = pygraphviz.AGraph(string=source)
        dot.layout("dot")
        return bytes(dot.draw(format=output_format, args=flags))


@contextmanager
def _suppress_native_stderr() -> Iterator[None]:
    """Discard what is written to file descriptor 2 within the block.

    pygraphviz bundles an old Fontconfig, which prints warnings about the system's newer configuration files.
    """
    saved_stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), 2)
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


def _escape_label(text: str) -> str:
    return escape(text).replace("\\", "\\\\")


def _escape_node_id(name: str) -> Any:
    """Replace colons in `name`, because DOT parses `a:b` in an edge as node `a` and port `b`."""
    return graphviz.escape(name.replace(":", "\N{RATIO}"))
