"""Synchronises the graph widget and its static fallback with the engine.

The fallback is an HTML output that displays the graph when no kernel is connected.
"""

from typing import Any

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.events import Event, GraphChanged, RunFinished, StatusChanged
from nbdag.core.states import TaskState, TaskStatus
from nbdag.kernel.session import Session
from nbdag.render.html import build_static_graph_output
from nbdag.render.layout import compute_layout
from nbdag.render.outline import Outline, build_outline
from nbdag.render.status_line import render_inline_code
from nbdag.render.svg import DEFAULT_WIDTH_PIXELS, render_svg
from nbdag.render.task_graph import TaskGraph, build_task_graph
from nbdag.render.text import format_caption, format_status_line, list_status_clauses
from nbdag.widgets.failed_cells import describe_failed_cell
from nbdag.widgets.message_buffer import MessageBuffer, TaskSummary
from nbdag.widgets.model import NotebookWidget
from nbdag.widgets.saved_outline import read_saved_outline
from nbdag.widgets.throttle import CallLater, Throttle

# The graph is rendered as SVG at each of these widths. The page shows the drawing that fits, so resizing the
# page needs no request to the kernel, which may be busy.
DRAWING_WIDTHS_PIXELS = (DEFAULT_WIDTH_PIXELS, 640, 380)
EXTRA_WIDTH_PIXELS = 1400
MAX_EXTRA_WIDTH_TASKS = 200  # A larger graph gets no drawing of `EXTRA_WIDTH_PIXELS`, to save layout time.


class GraphView:
    """Sends the page one task's display fields when its status changes.

    The graph is laid out and sent again only if its tasks, edges or sections have changed.
    """

    def __init__(
        self, session: Session, widget: NotebookWidget, message_buffer: MessageBuffer, call_later: CallLater
    ) -> None:
        self._session = session
        self._widget = widget
        self._message_buffer = message_buffer
        self._task_graph: TaskGraph | None = None
        self._page_outline: Outline | None = None
        self._failed_cells: dict[str, dict[str, Any] | None] = {}  # The keys are node keys.
        self._layout_throttle = Throttle(self._update_layout, call_later)
        self._fallback_throttle = Throttle(
            lambda: message_buffer.queue_edit("set_fallback", None, self.build_fallback_output()), call_later
        )

    def handle_event(self, event: Event) -> None:
        match event:
            case GraphChanged():
                self._layout_throttle.is_dirty = True
            case StatusChanged(key, status):
                if key in self._widget.task_summaries:
                    self._update_task_summary(key, status)
                elif status.state is TaskState.FAILED or key in self._failed_cells:
                    self._failed_cells.pop(key, None)
                    self._layout_throttle.is_dirty = True
                if status.state is TaskState.RUNNING:
                    self._layout_throttle.refresh_if_dirty()  # a new task must be visible while it runs
            case RunFinished():
                self.request_refresh()

    def set_page_cells(self, cells: list[list[str]]) -> None:
        """Update the graph's sections from the markdown headings in `cells`.

        Each item of `cells` describes one code cell as `[source, cell_id, *markdown_sources]`, where
        `markdown_sources` are those of the markdown cells directly above the code cell.
        """
        outline = build_outline(
            cell
            for source, _, *markdown_sources in cells
            for cell in (*(("markdown", text) for text in markdown_sources), ("code", source))
        )
        if outline != self._page_outline:
            self._page_outline = outline
            self._layout_throttle.is_dirty = True

    def request_refresh(self) -> None:
        self._layout_throttle.refresh_if_dirty()
        self._fallback_throttle.refresh_if_dirty()

    def resend_state(self) -> None:
        """Send the task summaries and the fallback to a page that may have missed their updates."""
        for name, summary in self._widget.task_summaries.items():
            self._message_buffer.queue_task_summary(name, summary)
        self._fallback_throttle.refresh_now()

    def build_fallback_output(self) -> CellOutput:
        if self._task_graph is None or self._layout_throttle.is_dirty:
            self._layout_throttle.refresh_now()
        assert self._task_graph is not None
        self._fallback_throttle.is_dirty = False
        return build_static_graph_output(
            self._task_graph, self._get_statuses(self._task_graph), is_widget_fallback=True
        )

    def cancel_refresh(self) -> None:
        self._layout_throttle.is_dirty = self._fallback_throttle.is_dirty = False

    def _get_statuses(self, task_graph: TaskGraph) -> dict[str, TaskStatus]:
        return {name: self._session.engine.get_status(name) for name in task_graph.tasks}

    def _update_layout(self) -> None:
        outline = read_saved_outline(self._session.path) if self._page_outline is None else self._page_outline
        task_graph = build_task_graph(self._session.engine.graph, outline)
        statuses = self._get_statuses(task_graph)
        for name in self._widget.task_summaries.keys() - statuses.keys():
            del self._widget.task_summaries[name]
            self._message_buffer.queue_task_summary(name, None)
        for name, status in statuses.items():
            self._update_task_summary(name, status)
        if task_graph != self._task_graph:
            self._task_graph = task_graph
            self._fallback_throttle.is_dirty = True
            self._message_buffer.flush()
            self._widget.drawings = _render_drawings(task_graph)
        self._update_failed_cells()
        self._fallback_throttle.refresh_if_dirty()

    def _update_failed_cells(self) -> None:
        engine = self._session.engine
        self._failed_cells = {
            key: self._failed_cells.get(key) or describe_failed_cell(self._session, key)
            for key in engine.graph.sort_keys(engine.outdated_keys)
            if engine.get_status(key).state is TaskState.FAILED and not engine.graph.nodes[key].is_task
        }
        self._widget.failed_cells = [notice for notice in self._failed_cells.values() if notice]

    def _update_task_summary(self, name: str, status: TaskStatus) -> None:
        summary: TaskSummary = {
            "state": status.state,
            "caption": format_caption(status),
            "tooltip": format_status_line(name, status),
            "status_html": render_inline_code(" · ".join(list_status_clauses(status))),
            "pinned": status.pinned,
            "seconds": status.seconds,
            "estimated_seconds": status.execution_seconds,
            "progress": status.progress,
            "cell_id": self._session.get_cell_id(name),
        }
        if summary != self._widget.task_summaries.get(name):
            self._widget.task_summaries[name] = summary
            self._message_buffer.queue_task_summary(name, summary)
            self._fallback_throttle.is_dirty = True


def _render_drawings(task_graph: TaskGraph) -> list[dict[str, Any]]:
    """Return the distinct SVG drawings of `task_graph`, each with its width.

    Every task is drawn as pending. The page then restyles each node with the task's actual state.
    """
    extra_widths = [EXTRA_WIDTH_PIXELS] if len(task_graph.tasks) <= MAX_EXTRA_WIDTH_TASKS else []
    widths_by_svg = {
        render_svg(task_graph, {}, max_width): compute_layout(task_graph, max_width).block.width
        for max_width in (*extra_widths, *DRAWING_WIDTHS_PIXELS)
    }
    return [{"width": width, "svg": svg} for svg, width in widths_by_svg.items()]
