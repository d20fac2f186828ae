"""Executes one run of a job in a new process, with a log file and a history record even after a crash."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from io import FileIO

import psutil

from nbdag.core import atomic_files
from nbdag.history import reader, writer
from nbdag.schedule import dates
from nbdag.schedule.cron import CronSchedule
from nbdag.schedule.job import ScheduledJob
from nbdag.schedule.output_filter import open_output_filter
from nbdag.store import directories

GRACE_PERIOD_SECONDS = 10  # An interrupted run has this long to clean up before it is killed.
STDERR_DESCRIPTOR = 2


class RunProcess:
    """One run of `job`. A background thread calls `on_finished` with the run's history record."""

    def __init__(
        self,
        job: ScheduledJob,
        cron: CronSchedule,
        tick: int,
        origin: str,
        on_finished: Callable[[reader.Run], None],
    ) -> None:
        self.run_id = writer.generate_run_id()
        self.finished_event = threading.Event()
        self._job = job
        self._origin = origin
        self._on_finished = on_finished
        self._logical_date = cron.to_datetime(tick)
        self._interval_start = cron.to_datetime(cron.get_previous_tick(tick))
        self._start_lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stop_requested = False

    def start(self) -> None:
        # The process is spawned on a new thread, where no signal handler runs. On the main thread, Ctrl-C
        # between the spawn and the assignment of `_process` would leave a process that `stop` cannot kill.
        threading.Thread(target=self._run_and_record, name="nbdag-run", daemon=True).start()

    def stop(self) -> None:
        """Interrupt the run, then kill its process tree after the grace period or a second interrupt."""
        with self._start_lock:
            self._is_stop_requested = True
        if self._process is None or self.finished_event.is_set():
            return
        process_tree: list[psutil.Process] = []
        try:
            with suppress(psutil.Error):
                process = psutil.Process(self._process.pid)
                process_tree = [process, *process.children(recursive=True)]
            self._process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
            self.finished_event.wait(GRACE_PERIOD_SECONDS)
        finally:
            for tree_process in process_tree:
                with suppress(psutil.Error):
                    tree_process.kill()
            self.finished_event.wait(GRACE_PERIOD_SECONDS)

    def _run_and_record(self) -> None:
        try:
            writer.append_line(
                self._job.scope, self.run_id, writer.encode_start_line(self._origin, self._logical_date)
            )
            exit_code = self._run_with_log()
            if exit_code == 0:
                state = "success"
            elif self._is_stop_requested or exit_code == 128 + signal.SIGINT:
                state = "interrupted"
            else:
                state = "failed"
            writer.append_line(self._job.scope, self.run_id, writer.encode_end_line(state))
            self._on_finished(
                self._read_run()
                or reader.Run(self.run_id, state, self._origin, 0, None, self._logical_date, None, {})
            )
        finally:
            self.finished_event.set()

    def _read_run(self) -> reader.Run | None:
        """Return the run's history record, or None if the record could not be written."""
        with suppress(OSError):
            return reader.read_run(self._job.scope, self.run_id)
        return None

    def _open_log(self) -> FileIO:
        """Open the run's log. On a full disk, return stderr, so that a failure still shows its cause."""
        if self._read_run():
            with suppress(OSError):
                log_path = reader.get_log_path(self._job.scope, self.run_id)
                return atomic_files.open_private_file(str(log_path), "a")
        return FileIO(STDERR_DESCRIPTOR, "w", closefd=False)

    def _run_with_log(self) -> int | None:
        with self._open_log() as log:
            try:
                with open_output_filter(log.fileno(), self._job.secrets, is_log=True) as output_descriptor:
                    exit_code = self._spawn_and_wait(output_descriptor)
                failure_message = (
                    f"the process was ended by signal {-exit_code}" if exit_code and exit_code < 0 else ""
                )
            except OSError as error:
                exit_code, failure_message = None, f"the run could not be started: {error}"
            if failure_message:
                with suppress(OSError):
                    log.write(f"\nnbdag: {failure_message}\n".encode(errors="replace"))
        return exit_code

    def _spawn_and_wait(self, output_descriptor: int) -> int | None:
        job = self._job
        tick_environment = dates.build_tick_environment(
            self._origin, self._interval_start, self._logical_date
        )
        stdio_environment = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
        with self._start_lock:
            if self._is_stop_requested:
                return None
            process = self._process = subprocess.Popen(
                job.command,
                cwd=job.cwd,
                env={
                    **os.environ,
                    **directories.get_child_environment(),
                    **tick_environment,
                    **stdio_environment,
                    writer.RUN_ID_ENVIRONMENT_VARIABLE: self.run_id,
                },
                stdin=subprocess.PIPE,
                stdout=output_descriptor,
                stderr=subprocess.STDOUT,
                # The child gets its own session. Otherwise Ctrl-C would interrupt it twice: once from the
                # terminal, and once through `stop`.
                start_new_session=True,
            )
        process.communicate(job.stdin)
        return process.returncode
