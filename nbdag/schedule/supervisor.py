"""Starts, logs and awaits the runs of one schedule or backfill, and stops them on exit."""

import signal
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from nbdag.core.errors import NbdagError
from nbdag.history.reader import Run
from nbdag.schedule.cron import CronSchedule
from nbdag.schedule.job import ScheduledJob
from nbdag.schedule.locks import ScheduleLocks
from nbdag.schedule.run_process import RunProcess
from nbdag.schedule.signals import handle_signals

LogFunction = Callable[[str], object]


class TerminationInterrupt(KeyboardInterrupt):
    """The process received SIGTERM."""


def print_line(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the schedule
        print(text, flush=True)


class RunSupervisor:
    def __init__(
        self,
        job: ScheduledJob,
        cron: CronSchedule,
        origin: str,
        log: LogFunction,
        max_retained_runs: int | None = None,
    ) -> None:
        self.finished_runs: deque[Run] = deque(maxlen=max_retained_runs)
        self._job = job
        self._cron = cron
        self._origin = origin
        self._log = log
        self._processes: list[RunProcess] = []

    @contextmanager
    def supervise_runs(self) -> Iterator[ScheduleLocks]:
        """Raise exceptions for SIGINT and SIGTERM, and stop every active run when the block exits."""
        # A shell starts a background job with SIGINT ignored. Without a SIGINT handler here, each run's
        # process would inherit that setting, and ignore the SIGINT that `RunProcess.stop` sends.
        with handle_signals(_raise_interrupt, signal.SIGTERM, signal.SIGINT), ExitStack() as stack:
            try:
                self._locks = ScheduleLocks(self._job, self._cron)
                yield self._locks
                self.wait_for_runs()
            except OSError as error:
                raise NbdagError(f"the schedule's state cannot be stored: {error}") from error
            finally:
                for run_process in self._processes:
                    stack.callback(run_process.stop)

    def start_run(self, tick: int) -> None:
        run_process = RunProcess(
            self._job.refresh() if self._job.refresh else self._job,
            self._cron,
            tick,
            self._origin,
            self._on_run_finished,
        )
        self._processes = [
            *(process for process in self._processes if not process.finished_event.is_set()),
            run_process,
        ]
        with suppress(OSError):
            self._locks.record_active_run(run_process.run_id)
        self._log(f"{self._cron.to_datetime(tick).isoformat()} · started")
        run_process.start()

    def wait_for_runs(self) -> None:
        for run_process in self._processes:
            # On Windows, a wait without a timeout cannot be interrupted.
            while not run_process.finished_event.wait(1):
                pass

    def _on_run_finished(self, run: Run) -> None:
        self.finished_runs.append(run)
        date = run.logical_date.isoformat() if run.logical_date else run.id
        self._log(f"{date} · {run.state}" + (f" · log in {run.log}" if run.log else ""))
        if run.state == "failed" and self._job.report_failure:
            self._job.report_failure(run)


def _raise_interrupt(signal_number: int, _: object) -> None:
    raise TerminationInterrupt if signal_number == signal.SIGTERM else KeyboardInterrupt
