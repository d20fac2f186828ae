"""The main loop of a worker process, which exchanges pickles with the kernel over stdin and stdout.

For each job the kernel sends `(serialized_job, predecessors_finished)`. The worker sends `STARTED_MESSAGE`,
cell outputs, at most one `BARRIER_WAIT_MESSAGE`, and a `WorkerResponse`. After `BARRIER_WAIT_MESSAGE`
the worker blocks until the kernel sends any pickle.
"""

import io
import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from typing import IO, Any

from nbdag.core.cell_outputs import CellOutput, make_stream_output
from nbdag.execute import child_processes
from nbdag.runners.worker_execution import execute_serialized_job
from nbdag.runners.write_barrier import WriteBarrier

STARTED_MESSAGE = "started"
BARRIER_WAIT_MESSAGE = "barrier_wait"
STREAM_DESCRIPTORS = {"stdout": 1, "stderr": 2}


class Worker:
    def __init__(self, spool_directory: str) -> None:
        self.spool_directory = spool_directory
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.response_pipe = open(os.dup(1), "wb")  # noqa: SIM115 - open for as long as the process lives
        self.lock = threading.Lock()
        threading.Thread(target=self._read_requests, args=[open(os.dup(0), "rb")], name="nbdag-in").start()  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in STREAM_DESCRIPTORS.values():
            os.dup2(_open_temporary_descriptor(), descriptor)

    def serve_requests(self) -> None:
        while True:
            serialized_job, predecessors_finished = self.requests.get()
            write_barrier = WriteBarrier(None if predecessors_finished else self._wait_for_predecessors)
            response = execute_serialized_job(
                serialized_job, self._send_message, lambda: self._send_message(STARTED_MESSAGE), write_barrier
            )
            for output in _drain_native_output():
                self._send_message(output)
                if response.record:
                    response.record.cell_outputs = [*response.record.cell_outputs, output]
            self._send_message(response)

    def _wait_for_predecessors(self) -> None:
        self._send_message(BARRIER_WAIT_MESSAGE)
        self.requests.get()

    def _send_message(self, message: object) -> None:
        with self.lock:
            self.response_pipe.write(pickle.dumps(message, 5))
            self.response_pipe.flush()

    def _read_requests(self, pipe: IO[bytes]) -> None:
        """Queue the requests from `pipe`. End of file means that the kernel has exited, so exit too."""
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                self.requests.put(pickle.load(pipe))
        import shutil

        shutil.rmtree(self.spool_directory, ignore_errors=True)
        child_processes.kill_process_trees(child_processes.get_child_pids())
        os._exit(0)


def main() -> None:
    # Jupyter sends SIGINT to the kernel's process group, which includes this worker. Unlike Python's handler,
    # `SIG_DFL` ends the process even while native code runs.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Worker(sys.argv.pop()).serve_requests()


def _open_temporary_descriptor() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("output")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _drain_native_output() -> list[CellOutput]:
    """Return what native code and child processes wrote to stdout and stderr since the previous call."""
    outputs = []
    for name, descriptor in STREAM_DESCRIPTORS.items():
        getattr(sys, name).flush()
        with io.FileIO(descriptor, "r+", closefd=False) as file:
            if file.tell():
                file.seek(0)
                outputs.append(make_stream_output(name, file.readall().decode(errors="replace")))
                file.truncate(file.seek(0))
    return outputs
