"""The kernel's end of the connection to a notebook front end: forwards engine events and handles requests."""

import zlib
from collections.abc import Callable
from datetime import datetime
from typing import Any

from nbdag.analysis.cell_parser import Cell
from nbdag.core.cell_outputs import CellOutput
from nbdag.core.errors import NbdagError
from nbdag.core.events import Event, RunFinished, RunStarted
from nbdag.kernel.session import Session
from nbdag.widgets.button_actions import BUTTON_ACTIONS
from nbdag.widgets.graph_view import GraphView
from nbdag.widgets.message_buffer import MessageBuffer
from nbdag.widgets.model import NotebookWidget
from nbdag.widgets.output_log import OutputLog
from nbdag.widgets.output_recorder import OutputRecorder
from nbdag.widgets.output_router import OutputRouter
from nbdag.widgets.task_panel import build_task_details


class FrontendConnection:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._kernel = session.shell.kernel
        notebook_id = f"{zlib.crc32(session.engine.scope.encode(errors='replace')):08x}"
        self._widget = NotebookWidget(notebook_id)
        self._message_buffer = MessageBuffer(self._widget.send, self._call_later_on_io_thread)
        self._output_log = OutputLog(self._message_buffer)
        self._output_recorder = OutputRecorder(session.shell, self._output_log, self._message_buffer.lock)
        self._output_router = OutputRouter(session, self._message_buffer, self._output_log, notebook_id)
        self._graph_view: GraphView | None = None  # The first `%dag` creates the view.
        # Each item is `[source, cell_id, *markdown_sources]` for one code cell, as the page last reported.
        self._page_cells: list[list[str]] = []
        session.set_status_publisher(self._output_router.publish_status)
        self._unsubscribe = session.engine.subscribe(self._on_event)
        self._hooks = {
            "pre_run_cell": self._on_pre_run_cell,
            "post_run_cell": self._on_post_run_cell,
        }
        for name, hook in self._hooks.items():
            session.shell.events.register(name, hook)

    def build_graph_outputs(self) -> list[CellOutput]:
        """Return the widget's output, and a static graph that is shown while no kernel is connected."""
        if self._graph_view is None:
            self._graph_view = GraphView(
                self._session, self._widget, self._message_buffer, self._kernel.io_loop.call_later
            )
            if self._page_cells:
                self._graph_view.set_page_cells(self._page_cells)
        fallback_output = self._graph_view.build_fallback_output()
        # The page applies only the latest "set_fallback" edit, after a delay. This empty edit supersedes any
        # that is still waiting there, which would overwrite `fallback_output` with an older graph.
        self._message_buffer.queue_edit("set_fallback", None)
        self._message_buffer.flush()
        return [self._widget.build_display_output(), fallback_output]

    def handle_request(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["widget_id"] != self._widget.widget_id:
            return {"is_closed": True}
        self._output_recorder.redirect_background_outputs()
        try:
            return self._dispatch_action(request["action"], request["parameters"], request["cells"])
        except NbdagError as error:
            return {"error": str(error)}
        finally:
            self._flush_updates()

    def close(self) -> None:
        for name, hook in self._hooks.items():
            self._session.shell.events.unregister(name, hook)
        self._unsubscribe()
        self._session.set_status_publisher(None)
        if self._graph_view:
            self._graph_view.cancel_refresh()
        self._message_buffer.flush()
        self._output_recorder.close()
        self._widget.close()

    def _dispatch_action(
        self, action: str, parameters: dict[str, Any], cells: list[list[str]] | None
    ) -> dict[str, Any]:
        if cells is not None or action in BUTTON_ACTIONS:
            # With `strict`, an invalid `%%task` header raises an error. A button would otherwise run the code
            # that the cell had before the invalid edit.
            self._session.report_page_cells(
                [Cell(source, cell_id) for source, cell_id, *_ in cells or ()],
                strict=action in BUTTON_ACTIONS,
            )
            self._output_router.reconcile_status_lines()
        if cells:
            self._page_cells = cells
            if self._graph_view:
                self._graph_view.set_page_cells(cells)
        client_id = self._kernel.get_parent()["header"]["session"]
        if action == "reconnect":
            self._output_log.forget_client(client_id)
        if action in {"initialize", "reconnect"}:
            sources = {cell[1]: cell[0] for cell in cells or ()}
            self._output_router.restore_outputs(client_id, sources, parameters.get("start_times", {}))
            self._output_recorder.restore_output_widgets()
            if self._graph_view:
                self._graph_view.resend_state()
        elif action == "mark_saved":
            self._output_log.mark_saved(
                client_id, datetime.fromisoformat(parameters["received_until"]).timestamp()
            )
        elif action == "get_task_details":
            return build_task_details(self._session, **parameters)
        elif action in BUTTON_ACTIONS:
            BUTTON_ACTIONS[action](self._session, **parameters)
        return {}

    def _on_pre_run_cell(self, execution_info: Any) -> None:
        if execution_info.cell_id:  # A nested cell, as in `%%capture`, has no cell id.
            self._output_router.release_cell(execution_info.cell_id)
            self._output_recorder.begin_execution()

    def _on_post_run_cell(self, _: object) -> None:
        self._flush_updates()

    def _on_event(self, event: Event) -> None:
        self._output_router.handle_event(event)
        if self._graph_view:
            self._graph_view.handle_event(event)
            if isinstance(event, RunStarted | RunFinished):
                self._message_buffer.set_running(isinstance(event, RunStarted))

    def _flush_updates(self) -> None:
        if self._graph_view:
            self._graph_view.request_refresh()
        self._message_buffer.flush()

    def _call_later_on_io_thread(self, seconds: float, callback: Callable[[], None]) -> None:
        loop = self._kernel.iopub_thread.io_loop
        loop.add_callback(loop.call_later, seconds, callback)
