"""The on-disk state that all scheduler processes of one job share.

The run lock keeps two runs of the job from overlapping. A scheduler claims a tick (a time at which the cron
expression fires) by recording it as the last tick, so that no other scheduler runs that tick.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock

from nbdag.core import atomic_files
from nbdag.history import reader
from nbdag.history.writer import HOSTNAME
from nbdag.schedule.cron import CronSchedule
from nbdag.schedule.job import ScheduledJob
from nbdag.store import append_log, documents
from nbdag.store.directories import get_data_directory, hash_to_filename

ORPHAN_POLL_INTERVAL_SECONDS = 0.5


def _get_state_directory(scope: str, variant: str) -> str:
    return os.path.join(get_data_directory(), "schedules", hash_to_filename(f"{scope}\0{variant}"))


class ScheduleLocks:
    def __init__(self, job: ScheduledJob, cron: CronSchedule) -> None:
        self._scope = job.scope
        self._variant = job.variant
        self._directory = _get_state_directory(job.scope, job.variant)
        self._format1_directory = _get_state_directory(
            job.scope, job.variant if job.format1_variant is None else job.format1_variant
        )
        self._last_tick_file_name = hash_to_filename(f"{cron.expression}\0{cron.timezone}")
        atomic_files.make_private_directory(self._directory)

    def get_last_claimed_tick(self, default: int) -> int:
        """Return the last claimed tick. A new schedule records and returns `default`."""
        with self._create_lock("ticks"):
            if (last_tick := self._read_value(self._last_tick_file_name)) is None:
                format1_tick = self._read_value(self._last_tick_file_name, self._format1_directory)
                self._write_value(
                    self._last_tick_file_name,
                    last_tick := format1_tick or self._read_original_notebook_tick() or str(default),
                )
            return int(last_tick)

    def claim_tick(self, tick: int) -> bool:
        """Return True to exactly one caller per `tick`. That caller must start the run."""
        with self._create_lock("ticks"):
            if is_unclaimed := tick > int(self._read_value(self._last_tick_file_name) or 0):
                self._write_value(self._last_tick_file_name, str(tick))
            return is_unclaimed

    @contextmanager
    def hold_run_lock(self) -> Iterator[None]:
        """Wait until no other run of the job is active, and exclude others until the block exits."""
        run_lock = self._create_lock("running")
        try:
            # A process must hold the "next" lock to acquire `run_lock`, so a process that is already waiting
            # gets `run_lock` first. Otherwise a backfill could reacquire `run_lock` for each of its ticks
            # while a schedule waits.
            with self._create_lock("next"):
                run_lock.acquire()
            while self._is_orphan_running():
                time.sleep(ORPHAN_POLL_INTERVAL_SECONDS)
            yield
        finally:
            run_lock.release()

    def record_active_run(self, run_id: str) -> None:
        """Record `run_id` as the job's active run.

        If this scheduler is killed, its run lock is released while the run's process continues. The next
        scheduler reads the recorded id, and waits for that orphaned run to finish.
        """
        self._write_value("run", run_id)

    def _is_orphan_running(self) -> bool:
        run_id = self._read_value("run")
        run = reader.read_run(self._scope, run_id) if run_id else None
        return run is not None and run.state == "running" and run.host == HOSTNAME

    def _read_original_notebook_tick(self) -> str | None:
        """If this job's notebook was copied from another notebook, return the original's last tick."""
        if not (origin_scope := documents.find_origin_scope(self._scope)):
            return None
        return self._read_value(self._last_tick_file_name, _get_state_directory(origin_scope, self._variant))

    def _create_lock(self, name: str) -> FileLock:
        return FileLock(os.path.join(self._directory, f"{name}.lock"), mode=0o600)

    def _read_value(self, name: str, directory: str | None = None) -> str | None:
        try:
            lines, _ = append_log.read_lines(os.path.join(directory or self._directory, name))
        except FileNotFoundError:
            return None
        return lines[0][0] if lines else None

    def _write_value(self, name: str, value: str) -> None:
        atomic_files.write_atomically(
            os.path.join(self._directory, name), append_log.encode_line(value), sync=True
        )
