"""Routes each node's outputs and status line to the node's cell when that cell is not executing."""

from collections.abc import Mapping
from copy import replace

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.events import (
    Event,
    NodeFinished,
    NodeStarted,
    OutputEmitted,
    RunFinished,
    RunStarted,
    StatusChanged,
)
from nbdag.core.reasons.scheduling import CodeChanged, OutputFromEarlierRun
from nbdag.core.states import TaskState, TaskStatus
from nbdag.kernel.session import Session
from nbdag.render.status_line import build_plain_cell_status_output, build_status_output
from nbdag.widgets.message_buffer import MessageBuffer
from nbdag.widgets.output_log import OutputLog


class OutputRouter:
    def __init__(
        self, session: Session, message_buffer: MessageBuffer, output_log: OutputLog, notebook_id: str
    ) -> None:
        self._session = session
        self._engine = session.engine
        self._message_buffer = message_buffer
        self._output_log = output_log
        self._notebook_id = notebook_id
        self._executing_key: str | None = None  # the executing cell's task, whose outputs need no routing
        # This maps the key of each node whose outputs are being routed to the id of its cell. An entry is
        # added when the cell is cleared (the "begin" edit), and removed when the node finishes (the "end"
        # edit).
        self._open_cell_ids: dict[str, str] = {}
        # The outputs of these cells were resent to a reloaded page. That page shows the saved source, which
        # may be older than the source that produced the outputs.
        self._restored_cell_ids: set[str] = set()
        self._status_lines: dict[str, CellOutput | None] = {}  # the last line sent, by cell id

    def handle_event(self, event: Event) -> None:
        match event:
            case RunStarted(request) if request.is_cell_execution:
                self._executing_key = request.targets[0]
            case NodeStarted(key) | OutputEmitted(key) if self._session.is_detached(key):
                # A task is detached if its cell has returned while the task still runs in a worker. The
                # kernel publishes such a task's outputs as replies to the cell's original execute request, so
                # only the status line needs an update here.
                self._update_status_line(key)
            case NodeFinished(key) if self._session.is_detached(key):
                self._update_status_line(key, force=True)
            case NodeStarted(key):
                self._begin_cell_output(key)
            case OutputEmitted(key, output):
                if cell_id := self._open_cell_ids.get(key) or self._begin_cell_output(key):
                    self._output_log.append_routed_output(cell_id, output)
            case NodeFinished(key):
                if key in self._open_cell_ids or self._begin_cell_output(key):
                    self._end_cell_output(key)
            case StatusChanged(key, status):
                # The executing cell gets a status line here only to show the progress of a `map=` task.
                # Jupyter already shows `[*]` beside that cell, and `publish_status` adds its final status
                # line.
                if key != self._executing_key or status.progress:
                    self._update_status_line(key)
            case RunFinished():
                self._executing_key = None
                for key in list(self._open_cell_ids):  # an interrupt can prevent `NodeFinished`
                    if self._engine.get_status(key).state is not TaskState.RUNNING:
                        self._end_cell_output(key)

    def publish_status(self, name: str, status: TaskStatus) -> None:
        """Display a status line in the executing cell. Only the cell's own task gets a rerun button."""
        cell_id = self._session.get_cell_id(name) if name == self._executing_key else None
        line = build_status_output(name, status, self._notebook_id if cell_id else None)
        self._session.shell.display_pub.publish(line["data"], line["metadata"])
        if cell_id:
            if cell_id in self._status_lines:  # The cell already shows a line with the task's progress.
                self._message_buffer.queue_edit("set_status_line", cell_id, line)
            self._status_lines[cell_id] = line

    def release_cell(self, cell_id: str | None) -> None:
        """Stop routing to `cell_id`, which is about to execute and display its outputs directly."""
        if cell_id:
            self._open_cell_ids = {
                key: open_id for key, open_id in self._open_cell_ids.items() if open_id != cell_id
            }
            self._restored_cell_ids.discard(cell_id)
            self._status_lines.pop(cell_id, None)
            self._message_buffer.invalidate_cell_edits(cell_id)

    def reconcile_status_lines(self) -> None:
        """Send each cell's current status line, and remove the lines of cells that no longer have a node.

        A cell can show a wrong line after it was copied, its task was renamed, or it ran in another kernel.
        """
        current_cell_ids = set(self._session.get_cell_ids().values())
        for cell_id in self._status_lines.keys() - current_cell_ids:
            del self._status_lines[cell_id]
            self._message_buffer.queue_edit("set_status_line", cell_id, None)
        for key in self._engine.graph.notebook_order:
            self._update_status_line(key, force=self._session.get_cell_id(key) not in self._status_lines)

    def restore_outputs(
        self, client_id: str, sources: Mapping[str, str], start_times: Mapping[str, float]
    ) -> None:
        """Send `client_id` the outputs and the status lines that it lacks.

        Both mappings are keyed by the ids of the client's cells. `sources` holds each cell's source, and
        `start_times` holds the start time of the task execution that the cell's status line describes.
        """
        keys_by_cell_id = {cell_id: key for key, cell_id in self._session.get_cell_ids().items()}
        outdated_cell_ids = {
            cell_id
            for cell_id, key in keys_by_cell_id.items()
            if cell_id in start_times and start_times[cell_id] != self._engine.get_status(key).started_at
        }
        self._status_lines.clear()
        for cell_id in self._output_log.restore_outputs(client_id, sources, outdated_cell_ids):
            self._restored_cell_ids.add(cell_id)
            if key := keys_by_cell_id.get(cell_id):
                self._message_buffer.queue_edit("end", cell_id, self._build_status_line(key))
        self.reconcile_status_lines()

    def _update_status_line(self, key: str, force: bool = False) -> None:
        if cell_id := self._session.get_cell_id(key):
            line = self._build_status_line(key)
            if force or line != self._status_lines.get(cell_id):
                self._status_lines[cell_id] = line
                self._message_buffer.queue_edit("set_status_line", cell_id, line)

    def _build_status_line(self, key: str) -> CellOutput | None:
        """Return the status line of node `key`, or None if the node needs none.

        A plain cell gets a line only if it is stale, and either depends on a task or displays resent outputs
        that came from different code.
        """
        graph = self._engine.graph
        status = self._engine.get_status(key)
        if node := graph.nodes.get(key):
            if node.is_task:
                if status.state is TaskState.PENDING:
                    status = replace(status, reason=OutputFromEarlierRun())
                return build_status_output(key, status, self._notebook_id)
            if status.state is TaskState.STALE and (
                graph.find_task_parents(key)
                or (
                    isinstance(status.reason, CodeChanged)
                    and self._session.get_cell_id(key) in self._restored_cell_ids
                )
            ):
                return build_plain_cell_status_output(status)
        return None

    def _begin_cell_output(self, key: str) -> str | None:
        """Clear the cell of `key` and return its id, or None if that cell is unknown or executing."""
        cell_id = None if key == self._executing_key else self._session.get_cell_id(key)
        if cell_id:
            self._open_cell_ids[key] = cell_id
            self._status_lines.pop(cell_id, None)
            self._output_log.begin_routed_outputs(cell_id, self._session.get_cell_source(key) or "")
        return cell_id

    def _end_cell_output(self, key: str) -> None:
        cell_id = self._open_cell_ids.pop(key)
        if error := self._session.get_error_output(key):
            self._output_log.append_routed_output(cell_id, error)
        self._status_lines[cell_id] = self._build_status_line(key)
        self._message_buffer.queue_edit("end", cell_id, self._status_lines[cell_id])
