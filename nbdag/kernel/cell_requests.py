"""Describes an execute request, and infers from its timing how it relates to the preceding request.

After "Restart and Run All" the saved file may be minutes old, and the message in which the browser reports
the notebook's cells is queued behind all of the execute requests. The order of the requests is then the only
evidence of the order of the cells.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from time import monotonic
from typing import Any

from msgspec import Struct

MAX_QUEUE_GAP_SECONDS = 0.2  # a user cannot select and execute another cell this quickly
# A client may process the preceding cell's outputs for this long before it sends the next request.
MAX_REPLY_GAP_SECONDS = 0.5
VSCODE_CELL_SCHEME = "vscode-notebook-cell:"
LOAD_EXTENSION_PATTERN = re.compile(r"^[ \t]*%(re)?load_ext[ \t]+nbdag\b", re.MULTILINE)


class Succession(Enum):
    """How a request follows the preceding one."""

    SEPARATE = auto()  # The request came after a pause.
    IMMEDIATE = auto()  # The request came as soon as the preceding one ended, as in VS Code's Run All.
    QUEUED = auto()  # One command sent both requests, so the two cells are adjacent.


class CellRequest(Struct, frozen=True):
    source: str
    cell_id: str | None = None  # the client's id, which need not be the id in the file
    succession: Succession = Succession.SEPARATE
    # These are the ids of deleted cells. JupyterLab still lists a cell here after the user has undone its
    # deletion.
    deleted_ids: Sequence[str] = ()
    is_batch: bool = False  # the client executes every cell once, from top to bottom, as nbclient does


def is_vscode_cell_id(cell_id: str | None) -> bool:
    return cell_id is not None and cell_id.startswith(VSCODE_CELL_SCHEME)


def is_extension_loading_cell(source: str) -> bool:
    """Return whether `source` loads nbdag. A notebook has one such cell, at or near its top."""
    return "load_ext" in source and bool(LOAD_EXTENSION_PATTERN.search(source))


class RequestReader:
    """Converts execute requests, which must be passed in order, to `CellRequest`s."""

    def __init__(self) -> None:
        self._previous_sent_time = self._first_sent_time = 0.0  # These times are on the client's clock.
        self._first_start_time = 0.0  # This time and the next are on the kernel's clock.
        self._previous_end_time = float("-inf")
        # This becomes True when a request had to wait for the preceding one. It stays True while the requests
        # follow each other closely, even if the kernel executes them faster than the client sends them.
        self._is_queued = False
        # This is True during a request that the editor sent for its own purposes, if that request began at
        # least `MAX_REPLY_GAP_SECONDS` after the preceding request ended.
        self._is_after_pause = False

    def begin_request(self, source: str, cell_id: str | None, message: Mapping[str, Any]) -> CellRequest:
        """Describe the execution of `source`. `message` is the `execute_request`, or empty in a terminal."""
        now = monotonic()
        is_batch = not cell_id and not message.get("content", {}).get("allow_stdin", True)
        date = message.get("header", {}).get("date")
        was_queued = isinstance(date, datetime) and self._was_queued(date.timestamp(), now)
        if is_batch or (was_queued and cell_id):
            succession = Succession.QUEUED
        elif now - self._previous_end_time < MAX_REPLY_GAP_SECONDS:
            succession = Succession.IMMEDIATE
        else:
            succession = Succession.SEPARATE
        deleted_ids = message.get("metadata", {}).get("deletedCells") or ()
        return CellRequest(source, cell_id, succession, deleted_ids, is_batch)

    def begin_hidden_request(self) -> None:
        """Begin a request that the editor sent for its own purposes, such as for a variable viewer.

        The request must not change whether the next cell counts as following a pause. If the request begins
        right after a cell, the pause is measured from the request's end. Otherwise it is still measured from
        the end of that cell.
        """
        self._is_after_pause = monotonic() - self._previous_end_time >= MAX_REPLY_GAP_SECONDS

    def end_request(self) -> None:
        if not self._is_after_pause:
            self._previous_end_time = monotonic()
        self._is_after_pause = False

    def _was_queued(self, sent_time: float, now: float) -> bool:
        had_to_wait = sent_time - self._first_sent_time < self._previous_end_time - self._first_start_time
        follows_closely = sent_time - self._previous_sent_time < MAX_QUEUE_GAP_SECONDS
        self._is_queued = (had_to_wait or self._is_queued) and follows_closely
        if not self._is_queued:
            self._first_sent_time, self._first_start_time = sent_time, now
        self._previous_sent_time = sent_time
        return self._is_queued
