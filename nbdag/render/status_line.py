"""Builds a status line as a notebook output with inline styles, so that it needs no kernel or widget."""

import re
from typing import Any

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.states import TaskStatus
from nbdag.render.palette import STATE_COLOURS
from nbdag.render.text import STATE_SYMBOLS, format_status_line, list_status_clauses

BACKTICK_PATTERN = compile_lazily(r"`([^`]+)`")
STATUS_LINE_STYLE = "padding-left:7px;font-size:12px;line-height:22px;color:var(--jp-ui-font-color2,#777)"
# This style hides an element. The `hidden` attribute would not work in an untrusted notebook, because
# JupyterLab strips that attribute.
HIDDEN_STYLE_ATTRIBUTE = 'style="display:none"'


def escape_html(text: str) -> str:
    """Escape `text`, and wrap each MathJax delimiter in its own element so that no formula is detected."""
    from html import escape  # deferred for start-up time

    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(text))


def render_inline_code(text: str) -> str:
    """Escape `text`, and convert spans in backticks to `<code>` elements."""
    return BACKTICK_PATTERN.sub(r"<code>\1</code>", escape_html(text))


def build_status_output(name: str, status: TaskStatus, notebook_id: str | None = None) -> CellOutput:
    """Return the status line of task `name` as a display output.

    Pass `notebook_id` only if the line is displayed in the task's own cell. The line then has a hidden rerun
    button, which the `NotebookWidget` with that `notebook_id` reveals. Saved notebooks contain the keys of
    `metadata`, so those keys must not change.
    """
    metadata = {"task": name, "state": str(status.state)}
    if not notebook_id:
        return _build_output(name, status, metadata)
    from html import escape

    attributes = f'name="{notebook_id}" value="{escape(name)}"'
    button = f'<button class="nbdag-rerun" {attributes} {HIDDEN_STYLE_ATTRIBUTE}>Rerun from here</button>'
    return _build_output(name, status, metadata | {"own": True, "run": status.started_at}, button)


def build_plain_cell_status_output(status: TaskStatus) -> CellOutput:
    return _build_output("this cell", status, {"own": True})


def _build_output(name: str, status: TaskStatus, metadata: dict[str, Any], button: str = "") -> CellOutput:
    classes = f"nbdag-line nbdag-is-{status.state}"
    if "own" in metadata:
        classes += " nbdag-own"
    clauses = render_inline_code(" · ".join(list_status_clauses(status)))
    html = (
        f'<div class="{classes}" style="{STATUS_LINE_STYLE}">'
        f'<span style="color:{STATE_COLOURS[status.state]}">{STATE_SYMBOLS[status.state]}</span> '
        f"<b>{escape_html(name)}</b> · {clauses}{button}</div>"
    )
    data = {"text/plain": format_status_line(name, status), "text/html": html}
    return {"output_type": "display_data", "data": data, "metadata": {"nbdag": metadata}}
