"""Renders the graph as static HTML that needs no kernel, script or network."""

from collections.abc import Mapping
from html import escape

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.states import TaskStatus
from nbdag.render.status_line import HIDDEN_STYLE_ATTRIBUTE
from nbdag.render.styles import load_style_sheet
from nbdag.render.svg import render_svg
from nbdag.render.task_graph import TaskGraph
from nbdag.render.text import format_state_counts, format_status_lines

FALLBACK_NOTICE = "Snapshot of an earlier state. Run this cell for the live graph."


def render_graph_html(
    task_graph: TaskGraph, statuses: Mapping[str, TaskStatus], is_widget_fallback: bool = False
) -> str:
    """Return the graph as SVG, followed by the status lines as text.

    JupyterLab strips SVG and style sheets from an untrusted notebook. The figure is therefore hidden unless
    the style sheet reveals it, and the text is visible unless the style sheet hides it.
    """
    summary = format_state_counts(status.state for status in statuses.values()) or "No tasks yet."
    if is_widget_fallback:
        summary = f"{FALLBACK_NOTICE} {summary}"
    classes = "nbdag-static-graph nbdag-fallback" if is_widget_fallback else "nbdag-static-graph"
    return (
        f'<div class="{classes}"><style>{load_style_sheet("static_graph")}</style>'
        f"<figure {HIDDEN_STYLE_ATTRIBUTE}><figcaption>{summary}</figcaption>"
        f"<div>{render_svg(task_graph, statuses)}</div></figure>"
        f"<pre>{escape(format_status_lines(statuses))}</pre></div>"
    )


def build_static_graph_output(
    task_graph: TaskGraph, statuses: Mapping[str, TaskStatus], is_widget_fallback: bool = False
) -> CellOutput:
    return {
        "output_type": "display_data",
        "data": {
            "text/plain": format_status_lines(statuses),
            "text/html": render_graph_html(task_graph, statuses, is_widget_fallback),
        },
        # The key "understudy" marks the widget's static fallback. Saved notebooks contain the key, so it must
        # not change.
        "metadata": {"nbdag": {"understudy": is_widget_fallback}},
    }


def render_graph_page(task_graph: TaskGraph, statuses: Mapping[str, TaskStatus]) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>Graph of tasks</title>'
        f"<style>{load_style_sheet('page')}</style></head>"
        f"<body>{render_graph_html(task_graph, statuses)}</body></html>\n"
    )
