"""Keeps the outputs of each cell's latest execution, and resends them to a page that lacks them.

A page is a browser tab that shows the notebook, and a client is one page's connection to the kernel. A newly
loaded page displays the saved file, and ignores the outputs of cells that an earlier page started. The log
therefore records, for each cell, which clients have all of its outputs and whether a client has saved them to
the file. Saved outputs are not resent, so a cell that the user cleared stays empty.
"""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.header import split_header_and_body
from nbdag.widgets.iopub_tap import PublishedOutput
from nbdag.widgets.message_buffer import MessageBuffer
from nbdag.widgets.output_area import OutputArea, get_display_id

# ipykernel attributes the output of background threads and subprocesses to the latest request. A request from
# the widget has no cell, so that output gets this request id instead, and goes to the cell that ran last.
BACKGROUND_REQUEST_ID = "nbdag-background"


@dataclass(slots=True, eq=False)
class _LoggedCell:
    cell_id: str
    source: str
    execution_count: int | None
    client_ids: set[str]  # the clients that have all of `outputs`
    request_id: str | None = None  # None if a run wrote the outputs while the cell was not executing
    # This client sent the request `request_id`, so it receives the outputs directly.
    requester_id: str | None = None
    # This client connected after `requester_id` had sent the request, as a reloaded page does. A client
    # ignores the replies to other clients' requests, so `MessageBuffer` forwards the outputs to this client.
    follower_id: str | None = None
    outputs: OutputArea = field(default_factory=OutputArea)
    changed_at: float = field(default_factory=time.time)
    is_saved: bool = False


class OutputLog:
    """The outputs of each cell, and the clients that have them. All methods are thread-safe."""

    def __init__(self, message_buffer: MessageBuffer) -> None:
        self._message_buffer = message_buffer
        # The lock is shared with `message_buffer`. That buffer holds its lock while it sends a message, and
        # sending may call `record_published_output`.
        self._lock = message_buffer.lock
        self._cells: dict[str, _LoggedCell] = {}
        self._cells_by_request_id: dict[str | None, _LoggedCell] = {}
        self._latest_cell: _LoggedCell | None = None
        # These clients have initialized the widget, so they apply output edits.
        self._listening_client_ids: set[str] = set()

    def begin_execution(
        self, cell_id: str, source: str, execution_count: int, request_id: str, client_id: str
    ) -> None:
        """Start the log of a cell that `client_id` executes with the request `request_id`."""
        with self._lock:
            cell = _LoggedCell(cell_id, source, execution_count, {client_id}, request_id, client_id)
            self._replace_cell(cell)
            self._cells_by_request_id[request_id] = cell

    def begin_routed_outputs(self, cell_id: str, source: str) -> None:
        """Clear a cell that is not executing, because a run is about to write to it."""
        with self._lock:
            execution_count = self._cells[cell_id].execution_count if cell_id in self._cells else None
            self._replace_cell(_LoggedCell(cell_id, source, execution_count, set(self._listening_client_ids)))
            self._message_buffer.queue_edit("begin", cell_id)

    def append_routed_output(self, cell_id: str, output: CellOutput) -> None:
        with self._lock:
            if cell := self._cells.get(cell_id):
                self._add_output(cell, output, self._listening_client_ids)
            self._message_buffer.queue_edit("append", cell_id, output)

    def record_published_output(self, published: PublishedOutput) -> None:
        output = published.output
        with self._lock:
            if output["output_type"] == "update_display_data":  # A display update may target any cell.
                for cell in self._cells.values():
                    if get_display_id(output) in cell.outputs.display_ids:
                        self._record_and_forward(cell, output)
            elif requested_cell := self._cells_by_request_id.get(published.request_id):
                self._record_and_forward(requested_cell, output)
            elif self._latest_cell and (
                published.request_id == BACKGROUND_REQUEST_ID or published.is_from_forked_process
            ):
                self.append_routed_output(self._latest_cell.cell_id, output)

    def mark_saved(self, client_id: str, received_until: float) -> None:
        """Record that `client_id` saved the notebook, with the outputs sent up to `received_until`.

        `received_until` is in seconds since the epoch.
        """
        with self._lock:
            for cell in self._cells.values():
                if client_id in cell.client_ids and cell.changed_at <= received_until:
                    cell.is_saved = True

    def forget_client(self, client_id: str) -> None:
        """Record that `client_id` may lack the outputs of any cell, because it may have missed messages."""
        with self._lock:
            for cell in self._cells.values():
                cell.client_ids.discard(client_id)

    def restore_outputs(
        self, client_id: str, sources: Mapping[str, str], outdated_cell_ids: Collection[str]
    ) -> list[str]:
        """Send `client_id` the outputs that it lacks, and return the ids of the affected cells.

        `sources` maps the id of each of the client's cells to its source. The outputs of `outdated_cell_ids`
        are sent even if they were saved.
        """
        with self._lock:
            self._listening_client_ids.add(client_id)
            self._remap_cell_ids(sources)
            restored_cell_ids = []
            for cell_id, cell in self._cells.items():
                if cell.requester_id != client_id:
                    cell.follower_id = client_id
                if client_id not in cell.client_ids and (not cell.is_saved or cell_id in outdated_cell_ids):
                    self._resend_outputs(cell, client_id)
                    restored_cell_ids.append(cell_id)
            return restored_cell_ids

    def _replace_cell(self, cell: _LoggedCell) -> None:
        if previous_cell := self._cells.get(cell.cell_id):
            self._cells_by_request_id.pop(previous_cell.request_id, None)
        self._cells[cell.cell_id] = self._latest_cell = cell

    def _add_output(self, cell: _LoggedCell, output: CellOutput, recipients: Collection[str | None]) -> None:
        cell.outputs.add_output(output)
        cell.client_ids.intersection_update(recipients)
        cell.changed_at = time.time()
        cell.is_saved = False

    def _record_and_forward(self, cell: _LoggedCell, output: CellOutput) -> None:
        if not cell.request_id:
            self.append_routed_output(cell.cell_id, output)
            return
        self._add_output(cell, output, (cell.requester_id, cell.follower_id))
        if cell.follower_id in cell.client_ids:
            self._message_buffer.queue_edit("append", cell.cell_id, output, cell.follower_id)
        elif cell.follower_id:
            self._resend_outputs(cell, cell.follower_id)

    def _resend_outputs(self, cell: _LoggedCell, client_id: str) -> None:
        prompt = {"execution_count": cell.execution_count}
        self._message_buffer.queue_edit("restore", cell.cell_id, prompt, client_id)
        for output in cell.outputs.get_outputs():
            self._message_buffer.queue_edit("append", cell.cell_id, output, client_id)
        cell.client_ids.add(client_id)
        cell.changed_at = time.time()

    def _remap_cell_ids(self, sources: Mapping[str, str]) -> None:
        """Replace each logged cell id that is not in `sources` with the id of the matching cell in `sources`.

        Cells match if their sources are equal or, failing that, if their task headers are equal. This is
        needed because nbformat before 4.5 does not save cell ids, so the ids change whenever a page is
        loaded.
        """
        key_functions: tuple[Callable[[str], str | None], ...] = (
            str.strip,
            lambda source: split_header_and_body(source)[0],
        )
        for get_key in key_functions:
            unmatched_cells: dict[str | None, list[_LoggedCell]] = {}
            for cell in self._cells.values():
                if cell.cell_id not in sources and (key := get_key(cell.source)):
                    unmatched_cells.setdefault(key, []).append(cell)
            for cell_id, source in sources.items():
                if cell_id not in self._cells and (candidates := unmatched_cells.get(get_key(source))):
                    cell = self._cells[cell_id] = self._cells.pop(candidates.pop(0).cell_id)
                    cell.cell_id = cell_id
