"""Runs a notebook in a new process, which executes `cli.notebook_child_process`."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nbdag.core.errors import NbdagError
from nbdag.history import writer
from nbdag.results.stored_values import StoredValue
from nbdag.store import directories

# This variable lists the chain of `run_notebook` calls that led to this process, so that a cycle of notebooks
# is detected.
CALLERS_ENVIRONMENT_VARIABLE = "NBDAG_CALLERS"
GRACE_PERIOD_SECONDS = 10  # An interrupted run has this long to clean up before it is killed.


class ChildRequest(NamedTuple):
    path: Path
    origin: str
    tasks: tuple[str, ...]
    parameters: Mapping[str, object]
    returns_value: bool = False  # If True, `tasks` has one task, whose value the response contains.
    output: str | None = None
    is_preview: bool = False  # If True, the child only checks whether `tasks` are cached, and runs no task.
    # The concurrent runs of one sweep lock cache keys in this directory, so that they compute a result once.
    lock_directory: str | None = None


class FileWrite(NamedTuple):
    path: str
    task: str
    execution_id: str
    # This is the cache key of the task's result if this run stored it, and otherwise empty.
    new_cache_key: str


class ChildResponse(NamedTuple):
    error: str = ""  # why the run did not succeed
    stored_value: StoredValue | None = None
    blobs: Mapping[str, bytes] = {}  # These are the blobs of `stored_value` that the store lacks.
    accessed_paths: tuple[str, ...] = ()
    file_writes: tuple[FileWrite, ...] = ()


class NotebookProcess:
    """A child process that runs a notebook, started by the constructor.

    The request and the response go through pipes, so neither is written to disk.
    """

    def __init__(self, request: ChildRequest, run_id: str, captures_output: bool) -> None:
        """The run's prints go to `self.output` if `captures_output`, and else to this process's stderr."""
        try:
            self._request_bytes = pickle.dumps(request)
        except Exception as error:  # pickling runs the parameters' own code
            raise NbdagError(f"the parameters cannot be sent to another process: {error}.") from None
        environment = {
            **os.environ,
            **directories.get_child_environment(),
            writer.RUN_ID_ENVIRONMENT_VARIABLE: run_id,
        }
        if request.returns_value:
            callers = os.environ.get(CALLERS_ENVIRONMENT_VARIABLE, "").split()
            if (callee := directories.hash_to_filename(f"{request.path}{request.tasks}")) in callers:
                raise NbdagError("it calls `run_notebook` on itself, directly or through other notebooks.")
            environment[CALLERS_ENVIRONMENT_VARIABLE] = " ".join([*callers, callee])
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nbdag.cli.notebook_child_process"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if captures_output else None,
            # The child gets its own process group. Otherwise Ctrl-C would interrupt it twice: once from the
            # terminal, and once through `stop`.
            process_group=0,
        )
        self.output = ""

    def wait_for_response(self) -> ChildResponse:
        try:
            response_bytes, output = self._process.communicate(self._request_bytes)
        except BaseException:
            self.stop()
            raise
        self.output = (output or b"").decode(errors="replace")
        if self._process.returncode or not response_bytes:
            return ChildResponse(f"its process ended with the exit code {self._process.returncode}")
        response: ChildResponse = pickle.loads(response_bytes)
        return response

    def stop(self) -> None:
        """Interrupt the run, and kill its process after the grace period or a second interrupt."""
        self._process.send_signal(signal.SIGTERM)
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_PERIOD_SECONDS)
        finally:
            self._process.kill()
