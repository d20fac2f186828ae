"""Implements `--on-failure`: a shell command that receives a failed run as JSON on stdin."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from nbdag.cli.formatting import serialize_run
from nbdag.core.errors import NbdagError
from nbdag.core.run_history import Run
from nbdag.execute.child_processes import kill_process_trees
from nbdag.history.reader import iter_runs_backwards
from nbdag.history.writer import HOSTNAME

TIMEOUT_SECONDS = 60  # a command that hangs must not block a schedule
STDERR_DESCRIPTOR = 2


@dataclass(frozen=True, slots=True)
class FailureCommand:
    """The `--on-failure` command.

    `command_line` runs in the working directory and the environment that this process had when the object was
    created, because the notebook's code may change both.
    """

    command_line: str
    show_error: Callable[[str], object]
    working_directory: str = field(default_factory=os.getcwd)
    environment: dict[str, str] = field(default_factory=os.environ.copy, repr=False)

    def report_run(self, run: Run) -> None:
        """Run the command for `run`. A failure of the command is shown, and never raised."""
        try:
            exit_code = self._run_with_input(json.dumps(serialize_run(run), indent=2) + "\n")
        except subprocess.TimeoutExpired:
            self.show_error(f"the --on-failure command was killed after {TIMEOUT_SECONDS} s")
        except OSError as error:
            self.show_error(f"the --on-failure command could not be started: {error}")
        else:
            if exit_code:
                self.show_error(f"the --on-failure command exited with status {exit_code}")

    def _run_with_input(self, text: str) -> int:
        # The command's stdout is redirected to stderr, because `nbdag run --json` prints only JSON on stdout.
        with subprocess.Popen(
            self.command_line,
            shell=True,
            cwd=self.working_directory,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=STDERR_DESCRIPTOR,
        ) as process:
            try:
                process.communicate(text.encode(), TIMEOUT_SECONDS)
            except BaseException:
                kill_process_trees([process.pid])
                raise
        return process.returncode


def find_failed_run(scope: str, started_at: float, process_id: int) -> Run:
    """Return the run that process `process_id` began at or after `started_at`, with the state "failed".

    If the history of `scope` has no such run, return a `Run` that has no id and no tasks.
    """
    with suppress(NbdagError):
        for run in iter_runs_backwards(scope):
            if run.started < started_at:
                break
            if (run.host, run.process_id) == (HOSTNAME, process_id):
                return replace(run, state="failed")
    return Run("", "failed", "cli", started_at, time.time(), None, None, {})
