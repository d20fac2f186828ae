"""Capture and replay the text that a body prints. The kernel's subclass adds rich display outputs."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from nbdag.core.cell_outputs import CellOutput, make_stream_output
from nbdag.core.limits import MAX_CAPTURED_CHARACTERS
from nbdag.core.locks import create_lock
from nbdag.core.patches import PatchSet
from nbdag.core.reasons import execution
from nbdag.core.reasons.base import Reason
from nbdag.execute.foreign_threads import is_foreign_thread

if TYPE_CHECKING:
    from nbdag.execute.stream_batching import StreamBatch

DEFAULT_INTERACTIVITY = "last_expr"
MAX_UNBATCHED_WRITES_PER_SECOND = 10_000
# The rate is checked after `MAX_UNBATCHED_WRITES_PER_SECOND` writes, or as soon as at least
# `MIN_UNBATCHED_WRITES` writes hold `MAX_UNBATCHED_CHARACTERS` in total.
MAX_UNBATCHED_CHARACTERS = 1_000_000
MIN_UNBATCHED_WRITES = 1000

OutputSink = Callable[[CellOutput], None]


class OutputCapture:
    """The cell outputs of one body. A `sink` receives the outputs instead of the front end."""

    def __init__(self, sink: OutputSink | None) -> None:
        self.sink = sink
        self.thread_id = threading.get_ident()
        self.earlier_threads: Sequence[threading.Thread] = ()  # These threads existed before the body began.
        self.character_count = 0
        self.uncacheable_reason: Reason | None = None  # why the outputs cannot be replayed
        self.batch: StreamBatch | None = None
        self._outputs: list[CellOutput] = []
        self._write_count = 0
        self._first_write_time = 0.0
        self._initial_character_count = 0  # This is `character_count` at `_first_write_time`.

    def add_output(self, output: CellOutput) -> None:
        if self.batch:
            self.batch.flush()
        self._record_output(output)

    def _record_output(self, output: CellOutput) -> None:
        self.character_count += len(output.get("text", ""))
        if self.character_count > MAX_CAPTURED_CHARACTERS:
            self.uncacheable_reason = execution.OutputLimitExceeded(MAX_CAPTURED_CHARACTERS)
        else:
            self._outputs.append(output)
        if self.sink:
            self.sink(output)

    def write_stream(self, name: str, text: str) -> None:
        """Record `text` as written to the stream `name`. `get_outputs` joins consecutive writes."""
        last_output = self._outputs[-1] if self._outputs else {}
        if self.sink:
            self.add_output(make_stream_output(name, text))
            self._batch_if_writes_are_frequent(name)
        elif last_output.get("name") == name and self.character_count < MAX_CAPTURED_CHARACTERS:
            self.character_count += len(text)
            last_output.setdefault("later_chunks", []).append(text)
        else:
            self.add_output(make_stream_output(name, text))

    def close_batch(self) -> None:
        if self.batch:
            self.batch.close()

    def _batch_if_writes_are_frequent(self, name: str) -> None:
        """Start to batch the stream `name` if the sink receives writes at too high a rate."""
        self._write_count += 1
        if self._write_count == 1:
            self._first_write_time, self._initial_character_count = time.monotonic(), self.character_count
        character_count = self.character_count - self._initial_character_count
        if self._write_count >= MAX_UNBATCHED_WRITES_PER_SECOND or (
            character_count >= MAX_UNBATCHED_CHARACTERS and self._write_count >= MIN_UNBATCHED_WRITES
        ):
            write_count, self._write_count = self._write_count, 0
            max_seconds = write_count / MAX_UNBATCHED_WRITES_PER_SECOND
            if time.monotonic() - self._first_write_time < max_seconds and name in _patched_streams:
                self._open_batch(name, character_count // write_count + 1)

    def _open_batch(self, name: str, write_size: int) -> None:
        from nbdag.execute.stream_batching import StreamBatch  # deferred for start-up time

        self.close_batch()
        stream, write = _patched_streams[name]
        self.batch = StreamBatch(
            name, stream, lambda text: self._record_output(make_stream_output(name, text)), write_size
        )
        # `begin_direct_writing` replaces `stream.write` with the batch's own `write`. The replacement would
        # bypass any wrapper that the task has put around `stream.write`, and any other active capture.
        if stream.write is write and _active_captures == [self] and self.thread_id == threading.get_ident():
            self.batch.begin_direct_writing()

    @property
    def has_pending_clear(self) -> bool:
        return bool(self._outputs and self._outputs[-1].get("wait"))

    def drop_pending_clear(self) -> list[CellOutput]:
        """Discard a trailing `clear_output(wait=True)`, and return the outputs that are still visible."""
        while self.has_pending_clear:
            self._outputs.pop()
        outputs = self.get_outputs()
        clear_indexes = [index for index, output in enumerate(outputs) if "wait" in output]
        return outputs[clear_indexes[-1] + 1 :] if clear_indexes else outputs

    def get_outputs(self) -> list[CellOutput]:
        """Return the outputs, with consecutive writes to the same stream joined."""
        self.close_batch()
        if not self._outputs:
            return []
        groups: list[CellOutput] = []
        for output in self._outputs:
            chunks = [output.get("text"), *output.get("later_chunks", ())]
            if "name" not in output:
                groups.append(output)
            elif groups and groups[-1].get("name") == output["name"]:
                groups[-1]["text"] += chunks
            else:
                groups.append(output | {"text": chunks})
        return [
            make_stream_output(group["name"], "".join(group["text"])) if "name" in group else group
            for group in groups
        ]


class _SuspendedCapture(OutputCapture):
    """Takes the place of a task's capture on one thread, so that no task records that thread's output."""


_active_captures: list[OutputCapture] = []
_capture_patches = PatchSet()
_capture_lock = create_lock()
# While a capture is active, this maps a stream's name to the stream and its patched `write` method.
_patched_streams: dict[str, tuple[Any, Callable[[str], int]]] = {}


def _push_capture(capture: OutputCapture) -> None:
    # The batch of the outermost capture may have replaced `stream.write`, which would bypass `capture`.
    for other in _active_captures[:1]:
        if other.batch:
            other.batch.end_direct_writing()
    _active_captures.append(capture)


def get_active_capture() -> OutputCapture | None:
    """Return this thread's innermost capture, or the newest capture for a thread that a task started."""
    thread_id = threading.get_ident()
    captures = _active_captures[::-1]
    for capture in captures:
        if capture.thread_id == thread_id:
            return capture
    body_capture = next((capture for capture in captures if not isinstance(capture, _SuspendedCapture)), None)
    return body_capture if body_capture and not is_foreign_thread(body_capture.earlier_threads) else None


@contextmanager
def suspend_capture() -> Iterator[None]:
    """Exclude the output of the `with` block, such as an event listener's prints, from a task's capture."""
    capture = _SuspendedCapture(None)
    _push_capture(capture)
    try:
        yield
    finally:
        _active_captures.remove(capture)


def disable_capture() -> None:
    """Exclude all later output of this thread from the active captures. A forked child process calls this."""
    _active_captures.append(_SuspendedCapture(None))


class OutputDisplay:
    """Captures and replays stdout and stderr. This base class displays nothing else."""

    @property
    def interactivity(self) -> str:
        """The value of IPython's `ast_node_interactivity`, which selects the values that a cell displays."""
        return DEFAULT_INTERACTIVITY

    @contextmanager
    def capture_outputs(self, sink: OutputSink | None) -> Iterator[OutputCapture]:
        capture = OutputCapture(sink and _wrap_uncaptured_sink(sink))
        capture.earlier_threads = threading.enumerate()
        with _capture_lock:
            if not _capture_patches:
                self.install_capture_hooks()
            _push_capture(capture)
        try:
            yield capture
            self.drain_pending_output()
        finally:
            try:
                capture.close_batch()
            finally:
                with _capture_lock:
                    _active_captures.remove(capture)
                    if not _active_captures:
                        _capture_patches.restore()
                        _patched_streams.clear()

    def install_capture_hooks(self) -> None:
        """Patch the `write` method of `sys.stdout` and `sys.stderr`.

        The stream objects are not replaced, because log handlers keep references to the original streams.
        """
        stream_names = ("stdout",) if sys.stdout is sys.stderr else ("stdout", "stderr")
        for name in stream_names:
            with suppress(AttributeError, TypeError):  # the stream may be None, or reject new attributes
                stream = getattr(sys, name)
                self.patch_attribute(stream, "write", write := _wrap_stream_write(name, stream.write))
                _patched_streams[name] = stream, write

    def drain_pending_output(self) -> None:
        """Wait for the text that subprocesses have written but that has not reached the streams."""

    def patch_attribute(self, owner: object, name: str, replacement: object) -> None:
        """Patch `owner` until the last active capture ends."""
        _capture_patches.set_attribute(owner, name, replacement)

    def replay_outputs(self, outputs: Sequence[CellOutput], result: object) -> None:
        for output in outputs:
            if "name" in output:
                getattr(sys, output["name"]).write(output["text"])

    def display_result(self, value: object) -> None:
        """Display the value of a cell's last expression."""

    def replace_result(self, placeholder: object, value: object) -> None:
        """Put `value` in the output history wherever `replay_outputs` has put `placeholder`."""

    def end_cell(self) -> None:
        """Flush the outputs that are deferred to the end of a cell, such as figures."""


def _wrap_uncaptured_sink(sink: OutputSink) -> OutputSink:
    def send_output(output: CellOutput) -> None:
        # This inlines `suspend_capture`, whose context manager would add 20% to the cost of each print.
        _active_captures.append(capture := _SuspendedCapture(None))
        try:
            sink(output)
        finally:
            _active_captures.remove(capture)

    return send_output


def _wrap_stream_write(name: str, write: Callable[[str], int]) -> Callable[[str], int]:
    def write_and_capture(text: str) -> int:
        # This fast path appends `text` to the open `StreamBatch`, which exists only while a task prints at a
        # high rate.
        for newest in _active_captures[-1:]:
            batch = newest.batch
            if batch and batch.stream_name == name and newest.thread_id == threading.get_ident():
                return batch.write(text)
        capture = get_active_capture()
        written_count = len(text) if capture and capture.sink else write(text)
        if capture and text:
            capture.write_stream(name, text)
        return written_count

    return write_and_capture
