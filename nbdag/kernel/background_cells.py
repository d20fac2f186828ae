"""Sends outputs to cells whose execution has ended, and collects the tasks that still run in workers.

Each output is sent with the cell's original execute request as its parent message, so front ends add the
output to that cell. This mechanism is used for `parallel` tasks in every front end. In VS Code it is also
used for every node that a button or another cell runs. A `parallel` task's values are collected when the
kernel is idle, or when a later cell needs them.
"""

import ast
import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.events import Event, NodeFinished, NodeStarted, OutputEmitted, RunFinished
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.engine.engine import Engine
from nbdag.kernel.cell_requests import is_vscode_cell_id
from nbdag.kernel.errors import build_error_output, set_last_exception
from nbdag.render.status_line import build_status_output

IDLE_THRESHOLD_SECONDS = 1
COLLECTION_RETRY_SECONDS = 0.1
# This pattern matches a cell that holds only a `%dag` command. Such a cell does not wait for background tasks
# before it starts, because the command itself waits for the tasks that it needs.
DAG_MAGIC_PATTERN = compile_lazily(r"\s*%dag\b.*\s*")


class _DetachedCell(Struct):
    execute_request: dict[str, Any]
    execution_count: int
    is_cleared: bool = False  # whether the cell's previous outputs have been cleared


class BackgroundCells:
    def __init__(self, shell: Any, engine: Engine, is_idle: Callable[[], bool]) -> None:
        self._shell = shell
        self._engine = engine
        self._is_idle = is_idle
        self._cells: dict[str, _DetachedCell] = {}  # The keys are task names.
        # This maps each node key to the latest execute request of its cell in VS Code.
        self._vscode_cells: dict[str, _DetachedCell] = {}
        self._requested_key: str | None = None  # the node of the executing cell
        self._last_busy_time = 0.0
        self._is_collection_scheduled = False
        engine.subscribe(self._forward_event, NodeStarted, OutputEmitted, NodeFinished, RunFinished)

    @property
    def can_detach(self) -> bool:
        """Whether the client accepts outputs after a cell has returned.

        nbclient and papermill do not. They are recognised by `allow_stdin=False` in their execute requests.
        """
        kernel = getattr(self._shell, "kernel", None)
        return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))

    def on_cell_start(self) -> None:
        """Discard the unreported failures of background tasks if the kernel was idle before this cell.

        An unreported failure stops the next cell. That is right for the cells that Run All has already
        queued, which start without a pause, but not for a cell that the user executes later.
        """
        if (
            self._engine.has_unreported_failures
            and time.monotonic() - self._last_busy_time > IDLE_THRESHOLD_SECONDS
        ):
            self._engine.clear_unreported_failures()

    def may_block_cell(self, source: str) -> bool:
        """Return whether the plain cell `source` may have to wait for a background task."""
        has_background_work = bool(self._engine.remote_tasks) or self._engine.has_unreported_failures
        return has_background_work and not DAG_MAGIC_PATTERN.fullmatch(source)

    def detach_task(self, key: str) -> None:
        """Route the later outputs of task `key` to the executing cell, which is about to return."""
        self._cells[key] = _DetachedCell(
            self._shell.kernel.get_parent(), self._shell.displayhook.prompt_count
        )
        self._engine.set_remote_message_callback(self._schedule_collection)
        self._schedule_collection()

    def on_cell_end(self) -> None:
        self._requested_key = None
        self._last_busy_time = time.monotonic()

    def is_detached(self, key: str) -> bool:
        return key in self._cells

    def reset_output_routing(self, key: str, cell_id: str | None) -> None:
        """Stop routing the outputs of node `key` to an earlier execution of its cell."""
        self._cells.pop(key, None)
        self._requested_key = key
        if is_vscode_cell_id(cell_id) and (kernel := getattr(self._shell, "kernel", None)):
            self._vscode_cells[key] = _DetachedCell(kernel.get_parent(), self._shell.displayhook.prompt_count)

    def _forward_event(self, event: Event) -> None:
        """Forward the outputs and the status of a node whose cell has returned."""
        if not self._cells and not self._vscode_cells:
            return
        match event:
            case RunFinished():
                running_tasks = self._engine.remote_tasks
                self._cells = {key: cell for key, cell in self._cells.items() if key in running_tasks}
            case NodeStarted(key) if cell := self._find_returned_cell(key):
                cell.is_cleared = False
            case OutputEmitted(key, output) if cell := self._find_returned_cell(key):
                self._send_output(cell, output)
            case NodeFinished(key, status) if cell := self._find_returned_cell(key):
                if error := self._engine.get_error(key):
                    set_last_exception(error)
                    self._send_output(cell, build_error_output(self._shell, error))
                if self._engine.graph.nodes[key].is_task:
                    self._send_output(cell, build_status_output(key, status))
                elif not cell.is_cleared:
                    cell.is_cleared = True
                    self._send_output(cell, {"output_type": "clear_output", "wait": False})

    def _find_returned_cell(self, key: str) -> _DetachedCell | None:
        return self._cells.get(key) or (None if key == self._requested_key else self._vscode_cells.get(key))

    def _send_output(self, cell: _DetachedCell, output: CellOutput) -> None:
        if not cell.is_cleared:
            cell.is_cleared = True
            self._send_output(cell, {"output_type": "clear_output", "wait": True})
        content = {name: value for name, value in output.items() if name != "output_type"}
        if "execution_count" in content:
            content["execution_count"] = cell.execution_count
        kernel = self._shell.kernel
        kernel.session.send(kernel.iopub_socket, output["output_type"], content, parent=cell.execute_request)

    def _schedule_collection(self) -> None:
        if not self._is_collection_scheduled:
            self._is_collection_scheduled = True
            self._shell.kernel.io_loop.add_callback(self._collect_results)

    def _collect_results(self) -> None:
        kernel = self._shell.kernel
        if not self._is_idle():  # an asynchronous cell is suspended at an `await`
            kernel.io_loop.call_later(COLLECTION_RETRY_SECONDS, self._collect_results)
            return
        self._is_collection_scheduled = False
        if self._engine.poll_remote_executions():
            # `pre_handler_hook` lets the user interrupt the kernel. Collection may take long, because the
            # engine runs a task again in the kernel if it cannot use the worker's result.
            kernel.pre_handler_hook()
            try:
                self._engine.collect_remote_results()
            finally:
                kernel.post_handler_hook()
                self._last_busy_time = time.monotonic()


class WaitTransformer(ast.NodeTransformer):
    """Blocks one plain cell until the background tasks that the cell needs have finished.

    `pre_run_cell` cannot be used, because IPython swallows an interrupt there and runs the cell.
    """

    def __init__(self, shell: Any, wait_for_dependencies: Callable[[], str | None]) -> None:
        """`wait_for_dependencies` returns an error message if the cell must not run."""
        self._shell = shell
        self._wait_for_dependencies = wait_for_dependencies
        shell.ast_transformers = [self, *shell.ast_transformers]

    def unregister(self) -> None:
        self._shell.ast_transformers = [
            transformer for transformer in self._shell.ast_transformers if transformer is not self
        ]

    def visit(self, node: ast.AST) -> ast.AST:
        from IPython.core.error import InputRejected

        self.unregister()
        if error_message := self._wait_for_dependencies():
            rejection = InputRejected(error_message)
            vars(rejection)["_render_traceback_"] = lambda: [f"InputRejected: {error_message}"]
            raise rejection
        return node
