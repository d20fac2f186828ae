"""Controls one worker process from the kernel. Workers are spawned, because a forked kernel can deadlock."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nbdag.execute import child_processes
from nbdag.execute.timeout import make_timeout_error
from nbdag.runners import worker
from nbdag.runners.protocol import Submission, WorkerDiedError, WorkerResponse
from nbdag.runners.state_transfer import THREAD_LIMIT_VARIABLES
from nbdag.runners.worker import BARRIER_WAIT_MESSAGE, STARTED_MESSAGE

PACKAGE_PARENT_DIRECTORY = str(Path(worker.__file__).parents[worker.__name__.count(".")])
WORKER_BOOTSTRAP_CODE = (
    f"import sys; sys.path.append(sys.argv.pop()); from {worker.__name__} import main; main()"
)


class WorkerHandle:
    def __init__(self, thread_count: int, spool_directory: str) -> None:
        self.thread_count = thread_count
        self.idle_since = 0.0
        self._has_timed_out = False
        self._timer: threading.Timer | None = None
        environment = dict.fromkeys(THREAD_LIMIT_VARIABLES, str(thread_count)) | os.environ
        command = [
            sys.executable,
            "-P",
            "-c",
            WORKER_BOOTSTRAP_CODE,
            spool_directory,
            PACKAGE_PARENT_DIRECTORY,
        ]
        self._popen = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )
        child_processes.worker_pids.add(self._popen.pid)

    @property
    def is_alive(self) -> bool:
        return self._popen.poll() is None

    def run_submission(
        self, submission: Submission, wait_for_predecessors: Callable[[], None]
    ) -> WorkerResponse:
        """Run `submission`, and block until the worker responds or exits.

        Time spent in `wait_for_predecessors` does not count towards the task's timeout.
        """
        assert self._popen.stdout
        remaining_seconds = timeout = submission.serialized_job.node.options.timeout
        try:
            self._send_message((submission.serialized_job, submission.predecessors_finished.is_set()))
            while not isinstance(message := pickle.load(self._popen.stdout), WorkerResponse):
                if message == BARRIER_WAIT_MESSAGE:
                    remaining_seconds = self._stop_timeout_timer()
                    wait_for_predecessors()
                    self._send_message(None)
                if message not in (STARTED_MESSAGE, BARRIER_WAIT_MESSAGE):
                    submission.post_message(message)
                elif remaining_seconds:
                    self._start_timeout_timer(remaining_seconds)
        except EOFError, OSError, pickle.UnpicklingError:
            self.close()
            if timeout and self._has_timed_out:
                return WorkerResponse(error=make_timeout_error(timeout))
            return WorkerResponse(error=self._make_exit_error())
        finally:
            self._stop_timeout_timer()
        return message

    def kill(self) -> None:
        if self.is_alive:
            child_processes.kill_process_trees([self._popen.pid])

    def close(self) -> None:
        with suppress(OSError), self._popen:  # `Popen.__exit__` closes the pipes and reaps the process
            self.kill()
        child_processes.worker_pids.discard(self._popen.pid)

    def _send_message(self, message: object) -> None:
        assert self._popen.stdin
        self._popen.stdin.write(pickle.dumps(message, 5))
        self._popen.stdin.flush()

    def _start_timeout_timer(self, seconds: float) -> None:
        def handle_timeout() -> None:
            self._has_timed_out = True
            self.kill()

        self._deadline = time.monotonic() + seconds
        self._timer = threading.Timer(seconds, handle_timeout)
        self._timer.name = "nbdag-timeout"
        self._timer.daemon = True
        self._timer.start()

    def _stop_timeout_timer(self) -> float | None:
        """Cancel the timer, and return the remaining seconds, or None if no timer was running."""
        timer, self._timer = self._timer, None
        if not timer:
            return None
        timer.cancel()
        return max(self._deadline - time.monotonic(), 0.001)

    def _make_exit_error(self) -> BaseException:
        exit_code = self._popen.wait()
        if exit_code == -signal.SIGINT:
            return KeyboardInterrupt()
        if exit_code >= 0:
            return WorkerDiedError(f"the task's worker process exited with status {exit_code}")
        signal_name = signal.Signals(-exit_code).name
        hint = (
            ", as happens when memory runs out"
            if signal_name == "SIGKILL"
            else f" ({signal.strsignal(-exit_code)})"
        )
        return WorkerDiedError(f"the task's worker process was killed by {signal_name}{hint}")
