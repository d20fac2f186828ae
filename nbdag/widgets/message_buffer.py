"""Batches messages to the front end, because Jupyter Server drops messages above its rate limit."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.locks import create_lock
from nbdag.widgets.throttle import CallLater

BATCH_DELAY_SECONDS = 0.003  # The delay lets all messages that result from one event go into the same batch.
MIN_BATCH_INTERVAL_SECONDS = 0.025
# This limit applies to each stream output in a batch. Much longer text freezes JupyterLab.
MAX_STREAM_CHARACTERS = 1_000_000

TaskSummary = dict[str, Any]  # the fields that the front end displays for one task
OutputEdit = dict[str, Any]  # An edit is an instruction to the page to change one cell's outputs.
EditOperation = Literal["begin", "append", "end", "restore", "set_status_line", "reset", "set_fallback"]


class MessageBuffer:
    def __init__(self, send: Callable[[dict[str, Any]], None], call_later: CallLater) -> None:
        """`call_later` must call back on another thread, because a task can block the main thread."""
        self._send = send
        self._call_later = call_later
        self.lock = create_lock()
        self._task_summaries: dict[str, TaskSummary | None] = {}
        self._edits: list[OutputEdit] = []
        # These cells have had an `OutputEdit` queued since they last executed.
        self._edited_cell_ids: set[str | None] = set()
        self._is_running = self._is_flush_scheduled = False
        self._last_sent_time = 0.0

    def queue_task_summary(self, name: str, summary: TaskSummary | None) -> None:
        with self.lock:
            self._task_summaries[name] = summary
            self._schedule_flush()

    def set_running(self, is_running: bool) -> None:
        with self.lock:
            self._is_running = is_running
            self._schedule_flush()

    def queue_edit(
        self,
        operation: EditOperation,
        cell_id: str | None,
        output: CellOutput | None = None,
        client_id: str | None = None,
    ) -> None:
        """Queue an edit for the client `client_id`, or for all clients if that is None."""
        with self.lock:
            self._edited_cell_ids.add(cell_id)
            target = {"operation": operation, "cell_id": cell_id, "client_id": client_id}
            last_edit = self._edits[-1] if self._edits else {}
            if (
                operation == "append"
                and output
                and target.items() <= last_edit.items()
                and _is_same_stream(last_edit["output"], output)
            ):
                last_edit["output"]["text"] += output["text"]
            else:
                self._edits.append(target | {"output": output and dict(output)})
            self._schedule_flush()

    def invalidate_cell_edits(self, cell_id: str) -> None:
        """Make the front end discard the edits to `cell_id`, which is about to execute.

        The front end cleared the cell when it queued the request, but edits may have arrived after that.
        """
        with self.lock:
            if cell_id in self._edited_cell_ids:
                self.queue_edit("reset", cell_id)
                self._edited_cell_ids.remove(cell_id)
                self.flush()

    def flush(self) -> None:
        with self.lock:
            if self._is_flush_scheduled:
                edits = [
                    edit | {"output": edit["output"] and truncate_stream(edit["output"])}
                    for edit in _drop_superseded_status_lines(self._edits)
                ]
                batch = {
                    "task_summaries": self._task_summaries,
                    "edits": edits,
                    "is_running": self._is_running,
                    "date": datetime.now(UTC).isoformat(),
                }
                self._task_summaries = {}
                self._edits = []
                self._is_flush_scheduled = False
                self._send(batch)
                self._last_sent_time = time.monotonic()

    def _schedule_flush(self) -> None:
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            remaining_seconds = self._last_sent_time + MIN_BATCH_INTERVAL_SECONDS - time.monotonic()
            self._call_later(max(BATCH_DELAY_SECONDS, remaining_seconds), self.flush)


def _drop_superseded_status_lines(edits: list[OutputEdit]) -> list[OutputEdit]:
    """Return `edits` without the status lines that a later edit of the same cell replaces."""
    last_edits = {edit["cell_id"]: edit for edit in edits if edit["operation"] != "append"}
    return [
        edit
        for edit in edits
        if edit["operation"] != "set_status_line" or edit is last_edits[edit["cell_id"]]
    ]


def _is_same_stream(first: CellOutput, second: CellOutput) -> bool:
    return "name" in first and first["name"] == second.get("name")


def truncate_stream(output: CellOutput) -> CellOutput:
    """Return `output` with only the last `MAX_STREAM_CHARACTERS` characters of its text."""
    omitted_count = len(output.get("text", "")) - MAX_STREAM_CHARACTERS
    if omitted_count <= 0:
        return output
    return output | {"text": f"[earlier output not shown]\n{output['text'][omitted_count:]}"}
