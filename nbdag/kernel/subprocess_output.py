"""Attributes the output of subprocesses and of native code to the node that caused it.

ipykernel replaces descriptors 1 and 2 with pipes, which a thread copies to `sys.stdout` and `sys.stderr`.
That thread may still be copying when the node ends, and the prints of a forked process bypass the pipes.
"""

import os
import select
import sys
import threading
from functools import partial
from typing import Any

from nbdag.core.io_counters import count_read_bytes
from nbdag.core.patches import PatchSet
from nbdag.execute.output_capture import disable_capture, get_active_capture

# `_wait_for_barrier` writes this marker to a pipe and waits until ipykernel's thread has copied the marker,
# and so all earlier text. A single byte cannot be split between two reads, and terminals ignore ASCII SYN.
BARRIER_CHARACTER = "\x16"
# This timeout is reached only if the node has redirected descriptor 1 or 2 away from ipykernel's pipe, so
# that the marker never arrives.
BARRIER_TIMEOUT_SECONDS = 2


class SubprocessOutputDrain:
    def __init__(self) -> None:
        # Each descriptor maps to the number of bytes that its thread had read after the latest barrier.
        self._byte_counts: dict[int, int | None] = {}

    def drain_pipes(self) -> None:
        """Return once the text that was written to the pipes has been passed to the streams."""
        if not (streams := _get_piped_streams()):
            return
        # private API: ipykernel.iostream:OutStream()._fid
        unread_pipes = select.select([stream._fid for stream in streams.values()], [], [], 0)[0]
        for descriptor, stream in streams.items():
            # An empty pipe is no proof that all text has arrived, because ipykernel's thread may have read
            # text and not yet copied it. In that case, the thread's `byte_count` has changed.
            byte_count = count_read_bytes(thread_id := stream.watch_fd_thread.native_id)
            if (
                stream._fid in unread_pipes
                or byte_count is None
                or byte_count != self._byte_counts.get(descriptor, 0)
            ):
                _wait_for_barrier(descriptor, stream)
                self._byte_counts[descriptor] = count_read_bytes(thread_id)


def _get_piped_streams() -> dict[int, Any]:
    streams = {1: sys.stdout, 2: sys.stderr}
    return {
        descriptor: stream for descriptor, stream in streams.items() if hasattr(stream, "watch_fd_thread")
    }


def _wait_for_barrier(descriptor: int, stream: Any) -> None:
    has_arrived = threading.Event()
    write = stream.write

    def write_until_barrier(text: str) -> int:
        if threading.current_thread() is stream.watch_fd_thread and BARRIER_CHARACTER in text:
            preceding_text, _, following_text = text.rpartition(BARRIER_CHARACTER)
            if remaining_text := preceding_text + following_text:
                write(remaining_text)
            has_arrived.set()
        else:
            write(text)
        return len(text)

    with PatchSet() as patches:
        patches.set_attribute(stream, "write", write_until_barrier)
        os.write(descriptor, BARRIER_CHARACTER.encode())
        has_arrived.wait(BARRIER_TIMEOUT_SECONDS)


def _write_to_descriptor(descriptor: int, text: str) -> int:
    with open(descriptor, "wb", closefd=False) as pipe:
        pipe.write(text.encode(errors="replace"))
    return len(text)


def _redirect_forked_process() -> None:
    """Make a process that a node forked print to descriptors 1 and 2, which are ipykernel's pipes.

    Otherwise the text would go to the child's own copy of the `OutputCapture`, which the kernel never reads.
    """
    if get_active_capture() and hasattr(sys.stdout, "pub_thread"):
        disable_capture()
        for descriptor, stream in _get_piped_streams().items():
            PatchSet().set_attribute(stream, "write", partial(_write_to_descriptor, descriptor))


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_redirect_forked_process)
