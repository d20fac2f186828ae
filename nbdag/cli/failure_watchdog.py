"""Starts the `--on-failure` command of `nbdag run` from a second process, which outlives a crash of the run.

This second process is the watchdog. The run's process writes JSON lines to the watchdog's stdin, with the
command and the fields that identify the run in the history. The watchdog starts the command when its stdin is
closed, which also happens if the run dies of a segmentation fault or an out-of-memory kill. A run that
succeeds or is interrupted kills the watchdog first, so the command is not started.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil

from nbdag.cli.failure_command import STDERR_DESCRIPTOR, FailureCommand, find_failed_run

EXIT_TIMEOUT_SECONDS = 1  # This is how long the watchdog waits for a crashed run's process to disappear.


class FailureWatchdog:
    """The handle of the watchdog process. Create it before the notebook changes the process's environment."""

    def __init__(self, command_line: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=STDERR_DESCRIPTOR,
            start_new_session=True,  # Ctrl-C and a kill of the run's process group do not reach the watchdog.
            bufsize=0,
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        if sys.platform != "win32":  # A forked child would otherwise keep the pipe open after a crash.
            os.register_at_fork(after_in_child=self._pipe.close)
        self._send_fields(command_line=command_line, started_at=time.time(), process_id=os.getpid(), scope="")

    def set_scope(self, scope: str) -> None:
        self._send_fields(scope=scope)

    def finish(self, has_failed: bool) -> None:
        """End the watchdog. If `has_failed` is true, wait until the watchdog has run the command."""
        if has_failed:
            self._send_fields(has_crashed=False)
        else:
            self._process.kill()
        self._process.communicate()

    def _send_fields(self, **fields: object) -> None:
        with suppress(BrokenPipeError):  # The notebook's code may have killed this process's children.
            self._pipe.write(f"{json.dumps(fields)}\n".encode())


def main() -> None:
    fields = {name: value for line in sys.stdin for name, value in json.loads(line).items()}
    if fields.get("has_crashed", True):
        # Wait for the crashed process to exit, because the history reports its task as running until then.
        with suppress(psutil.Error):
            psutil.Process(fields["process_id"]).wait(EXIT_TIMEOUT_SECONDS)
    run = find_failed_run(fields["scope"], fields["started_at"], fields["process_id"])
    FailureCommand(fields["command_line"], partial(print, file=sys.stderr)).report_run(run)


if __name__ == "__main__":
    main()
