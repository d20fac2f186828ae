"""Joins the writes of a task that prints at a high rate, because forwarding one write takes microseconds."""

import _thread
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from io import TextIOWrapper
from types import SimpleNamespace
from typing import Any

from nbdag.core.locks import create_lock
from nbdag.core.patches import PatchSet

FLUSH_INTERVAL_SECONDS = 0.02
MIN_WRITES_PER_INTERVAL = 100  # At a lower rate, batching ends.
MAX_BATCHED_WRITES = 512
MAX_BATCHED_BYTES = 1 << 16  # A batch of this size stays in the processor's cache, and fits in a pipe.
# These audit events close every batch, which writes its pending text. After such an event, another process
# may write to the same stream, or this process may no longer exist.
FLUSHING_EVENTS = frozenset(
    {"os.exec", "os.fork", "os.forkpty", "os.kill", "os.posix_spawn", "os.system", "subprocess.Popen"}
)
THREAD_START_EVENTS = frozenset({"_thread.start_new_thread", "_thread.start_joinable_thread"})

_open_batches: set[StreamBatch] = set()


class StreamBatch:
    """Collects the text for `stream`, and passes the text to `send` in order and within the flush interval.

    `self.write` is the C method of a `TextIOWrapper`, so it buffers text without running Python code. "Direct
    writing" means that `stream.write` is replaced by `self.write`, which is done only while no other thread
    can print.
    """

    def __init__(self, stream_name: str, stream: Any, send: Callable[[str], None], write_size: int) -> None:
        """`write_size` is the expected number of characters in one write."""
        self.stream_name: str | None = stream_name  # This is None once the batch is closed.
        self._stream = stream
        self._send = send
        self._write_size = write_size
        self._sent_byte_count = 0
        self._lock = create_lock()
        self._buffer = _create_text_buffer(
            self._send_bytes, min(write_size * MAX_BATCHED_WRITES, MAX_BATCHED_BYTES)
        )
        self.write = self._buffer.write
        self._direct_write_patch = PatchSet()
        self._patches = PatchSet()
        # The pending text must be written before the stream's `flush`, `os._exit` or `os.abort` runs. These
        # functions are patched because they raise no audit event.
        for owner, name in (stream, "flush"), (os, "_exit"), (os, "abort"):
            self._patches.set_attribute(owner, name, self._wrap_with_flush(getattr(owner, name)))
        _install_audit_hook()
        # `_thread` is used because the observers would attribute a `threading.Thread` to the running task.
        _thread.start_new_thread(copy_context().run, (self._flush_periodically,))
        _open_batches.add(self)

    def begin_direct_writing(self) -> None:
        """Replace `stream.write`, unless another thread may print text that does not belong to this batch."""
        other_threads = set(threading.enumerate()) - {threading.current_thread()}
        with self._lock:
            if self.stream_name and all(thread.name.startswith("nbdag-") for thread in other_threads):
                self._direct_write_patch.set_attribute(self._stream, "write", self.write)

    def end_direct_writing(self) -> None:
        with self._lock:
            self._direct_write_patch.restore()

    def flush(self) -> None:
        with self._lock:
            self._buffer.flush()

    def close(self) -> None:
        _open_batches.discard(self)
        with self._lock:
            self._direct_write_patch.restore()
            self._patches.restore()
            try:
                self._buffer.reconfigure(write_through=True)
                self._buffer.flush()
            finally:
                # An object such as a `csv.writer` may have kept a reference to `self.write`, so any later
                # text is passed straight to `self._stream`.
                self.stream_name, self._send = None, lambda text: self._stream.write(text)

    def _send_bytes(self, data: bytes) -> None:
        with self._lock:
            self._sent_byte_count += len(data)
            # Direct writing is suspended, so that the prints of an event listener are not added to the batch.
            is_direct = bool(self._direct_write_patch) and self._stream.write is self.write
            if is_direct:
                self._direct_write_patch.restore()
            self._send(data.decode(errors="surrogatepass"))
            if is_direct and self.stream_name:
                self._direct_write_patch.set_attribute(self._stream, "write", self.write)

    def _wrap_with_flush(self, function: Callable[..., object]) -> Callable[..., object]:
        def flush_and_call(*arguments: object) -> object:
            self.flush()
            return function(*arguments)

        return flush_and_call

    def _flush_periodically(self) -> None:
        # After an error such as a closed pipe, the task's next write is not batched and raises that error.
        with suppress(Exception):
            while self.stream_name:
                previous_count = self._sent_byte_count
                time.sleep(FLUSH_INTERVAL_SECONDS)
                self.flush()
                if self._sent_byte_count - previous_count < MIN_WRITES_PER_INTERVAL * self._write_size:
                    break
        with suppress(Exception):
            self.close()


def _create_text_buffer(receive: Callable[[bytes], None], size_bytes: int) -> TextIOWrapper:
    """Return a text stream that passes its text to `receive` as UTF-8, about `size_bytes` at a time."""
    destination: Any = SimpleNamespace(
        write=receive,
        closed=False,
        writable=lambda: True,
        **dict.fromkeys(("readable", "seekable", "flush", "close"), lambda: False),
    )
    buffer = TextIOWrapper(destination, "utf-8", "surrogatepass", newline="\n")
    buffer._CHUNK_SIZE = size_bytes  # type: ignore[attr-defined]  # private API: io:TextIOWrapper._CHUNK_SIZE
    return buffer


@cache
def _install_audit_hook() -> None:
    def handle_event(event: str, _arguments: object) -> None:
        if not _open_batches:
            return
        if event in FLUSHING_EVENTS:
            for batch in list(_open_batches):
                batch.close()
        elif event in THREAD_START_EVENTS:
            for batch in list(_open_batches):
                batch.end_direct_writing()

    sys.addaudithook(handle_event)
