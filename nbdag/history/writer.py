"""Write runs to the history as they happen. Each run has its own append-only file, so writers never conflict.

The lines of a file are:

run   FORMAT  origin  logical date  time  host  process    repeated each time the run resumes
task  name  state  start  seconds  reason                  overrides earlier lines for the name
result  name  code digest  execution id  cache key  why not stored  scalar    belongs to the next task line
parameters  JSON                                           overrides earlier `parameters` lines
arguments  JSON                                            a sweep's values, which override `parameters`
end   state  time
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from io import FileIO

from msgspec import Struct

from nbdag.core import atomic_files
from nbdag.core.events import Event, NodeFinished, RunFinished, RunStarted, ScopeChanged, StatusChanged
from nbdag.core.header import is_task_name
from nbdag.core.reasons.base import Reason
from nbdag.core.requests import RunMode, RunReport, RunRequest
from nbdag.core.scalars import Scalar
from nbdag.core.secrets import SecretSet, redact_literals
from nbdag.core.states import TaskState, TaskStatus
from nbdag.history.recorded_values import encode_result, select_parameters
from nbdag.render.reasons import format_reason
from nbdag.store import append_log
from nbdag.store.directories import get_data_directory, hash_to_filename

FORMAT_VERSION = 1
RUN_FILE_SUFFIX = ".run"
# A parent process sets this variable to the id of the run that its child process is to record into.
RUN_ID_ENVIRONMENT_VARIABLE = "NBDAG_RUN"
CHILD_PROCESS_ORIGINS = frozenset({"schedule", "backfill", "sweep", "run_notebook"})
# A cell that starts less than this long after the previous cell finished is recorded in the same run, so that
# a Run All is one run.
MAX_CELL_GAP_SECONDS = 2
MAX_REASON_LENGTH = 500
# The final `task` line of a task that takes less time than this is buffered until the next task starts.
FLUSH_THRESHOLD_SECONDS = 0.01

HOSTNAME = os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename


class _ReasonText(Struct, frozen=True):
    reason: Reason
    text: str
    has_secret_literal: bool


def get_history_directory(scope: str) -> str:
    return os.path.join(get_data_directory(), "history", hash_to_filename(scope))


def get_run_path(scope: str, run_id: str) -> str:
    return os.path.join(get_history_directory(scope), run_id + RUN_FILE_SUFFIX)


def generate_run_id() -> str:
    """Return a unique id that sorts chronologically."""
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{nanoseconds:09}-{os.urandom(3).hex()}"


def encode_start_line(origin: str, logical_date: datetime | None) -> bytes:
    date = logical_date.isoformat() if logical_date else ""
    return append_log.encode_line(
        "run", str(FORMAT_VERSION), origin, date, f"{time.time():.6f}", HOSTNAME, str(os.getpid())
    )


def encode_end_line(state: str) -> bytes:
    return append_log.encode_line("end", state, f"{time.time():.6f}")


def encode_arguments_line(parameters: Mapping[str, Scalar]) -> bytes:
    return append_log.encode_line("arguments", json.dumps(parameters))


def append_line(scope: str, run_id: str, line: bytes) -> None:
    """Append `line` to the file of a run that executes in a child process, and ignore any `OSError`."""
    with suppress(OSError), atomic_files.open_private_file(get_run_path(scope, run_id), "a") as file:
        atomic_files.write_all(file, line)


def _is_partial_run_request(request: RunRequest) -> bool:
    """Return whether `request` may be one of several that form a run, like the cells of a Run All."""
    return request.is_cell_execution or request.collects_remote_only


class HistoryWriter:
    """A listener that records the runs of `scope`, and never raises an exception.

    Text is redacted with `secrets`, which may grow while the writer exists.
    """

    EVENT_TYPES = StatusChanged, NodeFinished, RunStarted, RunFinished, ScopeChanged

    def __init__(
        self,
        scope: str,
        secrets: SecretSet | None = None,
        get_parameters: Callable[[], Mapping[str, object]] = dict,
    ) -> None:
        self._get_parameters = get_parameters
        self._recorded_parameters: dict[str, Scalar] = {}
        self._scope = scope
        self._secrets = SecretSet() if secrets is None else secrets
        self._run_depth = 0  # A task may start a nested run, which is recorded as part of the outer run.
        self._is_recording = False
        self._path = ""
        self._start_line = b""
        self._file: FileIO | None = None
        self._write_buffer = bytearray()
        self._recorded_tasks: set[str] = set()
        self._running_tasks: set[str] = set()
        # Until this `time.monotonic()` value, a new request may be recorded as part of the previous run. The
        # deadline is infinite while a task runs in a worker.
        self._merge_deadline = 0.0
        self._has_updates = False  # If this is False, the current request has nothing to record.
        self._run_state = "success"
        # Consecutive tasks usually have the same object as their reason, which is then formatted once.
        self._last_reason_text: _ReasonText | None = None

    def __call__(self, event: Event) -> None:
        # Only tasks are recorded. `is_task_name` excludes plain cells, whose keys are never valid task names.
        if type(event) is StatusChanged:
            if event.status.state is TaskState.RUNNING and self._is_new_task_start(event.key):
                self._running_tasks.add(event.key)
                start_line = append_log.encode_line(
                    "task", event.key, TaskState.RUNNING, f"{time.time():.6f}", "0", ""
                )
                self._append_and_flush(start_line)  # This also flushes the previous task's line.
        elif type(event) is NodeFinished:
            if self._is_recording and is_task_name(event.key):
                self._running_tasks.discard(event.key)
                self._record_task_status(event.key, event.status)
                if event.status.seconds > FLUSH_THRESHOLD_SECONDS:
                    self._append_and_flush(b"")
        elif type(event) is RunStarted:
            self._run_depth += 1
            if self._run_depth == 1 and event.request.mode is RunMode.RUN:
                self._start_run(event.request)
        elif type(event) is RunFinished:
            self._run_depth = max(0, self._run_depth - 1)
            if self._is_recording and not self._run_depth:
                self._finish_run(event.request, event.report)
        elif type(event) is ScopeChanged:
            self._scope = event.scope
            # The next request starts a new run file under the new scope. The exception is a run that still
            # has a task in a worker, which keeps its file under the previous scope.
            if self._merge_deadline != math.inf:
                self._merge_deadline = 0

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()

    __del__ = close

    def _is_new_task_start(self, key: str) -> bool:
        return self._is_recording and key not in self._running_tasks and is_task_name(key)

    def _continues_previous_run(self, request: RunRequest) -> bool:
        if self._merge_deadline == math.inf:
            return True
        if not _is_partial_run_request(request) or time.monotonic() >= self._merge_deadline:
            return False
        return request.collects_remote_only or self._recorded_tasks.isdisjoint(request.targets)

    def _start_run(self, request: RunRequest) -> None:
        if not self._continues_previous_run(request):
            scheduled_run_id = request.origin in CHILD_PROCESS_ORIGINS and os.environ.get(
                RUN_ID_ENVIRONMENT_VARIABLE
            )
            self._path = get_run_path(self._scope, os.path.basename(scheduled_run_id or generate_run_id()))
            self.close()
            self._recorded_tasks.clear()
            self._recorded_parameters = {}
            self._running_tasks.clear()
            self._run_state = "success"
            self._start_line = encode_start_line(request.origin, request.logical_date)
        self._is_recording = True
        self._write_buffer = bytearray(self._start_line)
        self._has_updates = not _is_partial_run_request(request)
        if self._has_updates:
            self._append_and_flush(b"")

    def _record_task_status(self, name: str, status: TaskStatus) -> None:
        if summary := status.summary:
            self._write_buffer += append_log.encode_line(
                "result",
                name,
                summary.code_digest,
                summary.execution_id,
                summary.cache_key,
                self._format_reason(summary.not_stored_reason) if summary.not_stored_reason else "",
                "" if summary.scalar is None else encode_result(name, summary.scalar, self._secrets),
            )
        reason = self._format_reason(status.reason) if status.reason else ""
        times = f"{status.started_at:.6f}", f"{status.seconds:.6f}"
        self._write_buffer += append_log.encode_line("task", name, status.state, *times, reason)
        self._recorded_tasks.add(name)
        self._has_updates = True

    def _format_reason(self, reason: Reason) -> str:
        formatted = self._last_reason_text
        if not formatted or formatted.reason is not reason:
            text = format_reason(reason)
            formatted = _ReasonText(reason, text, redact_literals(text, is_source=False) != text)
            self._last_reason_text = formatted
        if formatted.has_secret_literal or self._secrets:
            return self._secrets.redact_text_and_literals(formatted.text)[:MAX_REASON_LENGTH]
        return formatted.text[:MAX_REASON_LENGTH]

    def _record_parameters(self) -> None:
        if (values := self._get_parameters()) and (
            parameters := select_parameters(values, self._secrets)
        ) != self._recorded_parameters:
            self._recorded_parameters = parameters
            self._write_buffer += append_log.encode_line("parameters", json.dumps(parameters))

    def _finish_run(self, request: RunRequest, report: RunReport) -> None:
        self._is_recording = False
        for name, status in report.statuses.items():
            # When one cell is executed, `report` also lists its ancestors that were already up to date. Those
            # ancestors are not recorded.
            if name not in self._recorded_tasks and (
                not _is_partial_run_request(request) or name in request.targets
            ):
                self._record_task_status(name, status)
        if self._has_updates:
            self._record_parameters()
        if not report.is_successful:
            self._run_state = "interrupted" if report.interrupted else "failed"
        if report.unfinished_tasks:
            self._merge_deadline = math.inf
            if self._has_updates:
                self._append_and_flush(b"")
        elif self._has_updates or self._merge_deadline == math.inf:
            self._append_and_flush(encode_end_line(self._run_state))
            self._merge_deadline = (
                time.monotonic() + MAX_CELL_GAP_SECONDS
                if _is_partial_run_request(request) and self._run_state == "success"
                else 0
            )
        # After a single cell, the run file stays open, because the next cell may continue the run.
        if not _is_partial_run_request(request):
            self.close()

    def _append_and_flush(self, line: bytes) -> None:
        self._write_buffer += line
        try:
            self._file = self._file or atomic_files.open_private_file(self._path, "a")
            atomic_files.write_all(self._file, self._write_buffer)
        except OSError:
            return  # `_write_buffer` is kept, so the next call retries the write.
        self._write_buffer = bytearray()
