"""Starts the child process that runs `transfer_process.py`, and sends requests to it with timeouts."""

import json
import os
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

from nbdag.core.interrupts import InterruptibleBlock
from nbdag.core.reasons import remote as reasons
from nbdag.core.secrets.literals import redact_literals
from nbdag.store.directories import SIGNING_KEY_VARIABLE, read_startup_environment
from nbdag.store.errors import StoreError

PROGRAM_PATH = os.path.join(os.path.dirname(__file__), "transfer_process.py")
MAX_STARTUP_SECONDS = 30
# The start-up time of the process is deducted from the timeout of the first request, but at least this
# fraction of that timeout remains.
MIN_TIMEOUT_SHARE_AFTER_STARTUP = 0.6
MAX_MESSAGE_CHARACTERS = 200


class RemoteTimeoutError(StoreError):
    """The transfer process did not answer in time. The request is still pending."""


class RemoteConnection:
    """A connection to the transfer process, on which at most one request is pending.

    The methods raise `StoreError`, or any exception that `on_progress` raises.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._process: subprocess.Popen[bytes] | None = None
        self._messages: SimpleQueue[Any] = SimpleQueue()
        # `_started_at` is the `time.monotonic()` at which the transfer process was started. The first message
        # from the process, sent after it has imported its fsspec back end, resets the field to None.
        self._started_at: float | None = None
        self.has_pending_request = False

    def call(
        self, *request: object, timeout_seconds: float, on_progress: Callable[[int], None] | None = None
    ) -> Any:
        self.send_request(*request)
        return self.receive_result(timeout_seconds, on_progress)

    def send_request(self, *request: object) -> None:
        """Send the name of a method of `RemoteFileSystem` and its arguments.

        If an earlier request is still pending, the transfer process is killed and restarted first.
        """
        if self.has_pending_request or (self._process and self._process.poll() is not None):
            self.close()
        try:
            lines = [request] if self._process else [self._url, request]
            process = self._process = self._process or self._start_process()
            self.has_pending_request = True
            assert process.stdin
            process.stdin.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
            process.stdin.flush()
        except OSError as error:
            raise StoreError(reasons.RemoteUnavailable(str(error))) from error

    def receive_result(self, timeout_seconds: float, on_progress: Callable[[int], None] | None = None) -> Any:
        """Return the pending request's result. `timeout_seconds` limits the time between two messages."""
        remaining_seconds = MAX_STARTUP_SECONDS if self._started_at and timeout_seconds else timeout_seconds
        while True:
            try:
                with InterruptibleBlock():
                    message_type, value = self._messages.get(timeout=remaining_seconds)
            except Empty:
                raise RemoteTimeoutError(reasons.RemoteTimedOut()) from None
            remaining_seconds = timeout_seconds
            if self._started_at:
                remaining_seconds = max(
                    timeout_seconds - (time.monotonic() - self._started_at),
                    timeout_seconds * MIN_TIMEOUT_SHARE_AFTER_STARTUP,
                )
                self._started_at = None
            if message_type != "progress":
                break
            if on_progress:
                on_progress(value)
        self.has_pending_request = False
        match message_type:
            case "result":
                return value
            case "missing":
                raise StoreError(reasons.RemoteObjectMissing())
            case "corrupt":
                raise StoreError(reasons.RemoteChunkCorrupt())
        message = redact_literals(" ".join(value.split()), is_source=False)
        raise StoreError(reasons.RemoteUnavailable(message[:MAX_MESSAGE_CHARACTERS]))

    def close(self) -> None:
        if self._process:
            self._stop_process()
        self._process = None
        self.has_pending_request = False

    def _start_process(self) -> subprocess.Popen[bytes]:
        self._started_at = time.monotonic()
        environment = read_startup_environment() | {SIGNING_KEY_VARIABLE: ""}
        process = subprocess.Popen(
            [sys.executable, "-P", PROGRAM_PATH],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # The new session keeps an interrupt of the notebook from killing the process.
            start_new_session=True,
        )
        self._stop_process = weakref.finalize(self, _kill_process, process, os.getpid())
        self._messages = SimpleQueue()
        threading.Thread(
            target=_read_messages, args=(process.stdout, self._messages), name="nbdag-remote", daemon=True
        ).start()
        return process


def _read_messages(stream: IO[bytes], messages: SimpleQueue[Any]) -> None:
    with stream, suppress(ValueError):  # a killed process leaves a partial line
        for line in stream:
            messages.put(json.loads(line))
    messages.put(["error", "the transfer process ended"])


def _kill_process(process: subprocess.Popen[bytes], parent_pid: int) -> None:
    # A forked child inherits this finalizer, and must not kill its parent's transfer process.
    if os.getpid() == parent_pid:
        process.kill()
        process.wait()
        assert process.stdin
        with suppress(OSError):
            process.stdin.close()
