"""A pool of local worker processes, which start on first use and stop after an idle timeout."""

import heapq
import os
import threading
import time
from collections.abc import Collection, Sequence
from functools import cache, cached_property, partial

from nbdag.core.locks import create_lock
from nbdag.core.reasons.dispatch import WorkerStartFailed
from nbdag.runners import blob_spool
from nbdag.runners.protocol import Submission, WorkerResponse
from nbdag.runners.worker_handle import WorkerHandle

IDLE_TIMEOUT_SECONDS = 300


def count_available_cpus() -> int:
    return os.process_cpu_count() or 1


@cache
def get_process_pool() -> ProcessPool:
    """Return the pool that all Dags of this process share."""
    return ProcessPool()


class ProcessPool:
    """Runs at most one submission at a time in each worker process, so that a crash affects no other."""

    is_local = True

    def __init__(self) -> None:
        self.set_max_workers(None)
        self._lock = create_lock()
        self._queue: list[tuple[tuple[int, int], int, Submission]] = []
        self._running_submissions: dict[Submission, WorkerHandle | None] = {}
        # These submissions are about to change an existing file, and are waiting at their `WriteBarrier`
        # until the preceding tasks have finished.
        self._blocked_submissions: set[Submission] = set()
        self._idle_workers: list[WorkerHandle] = []
        self._idle_timer: threading.Timer | None = None

    @cached_property
    def spool_directory(self) -> str:
        return blob_spool.create_spool_directory()

    def set_max_workers(self, worker_count: int | None) -> None:
        """Limit concurrency to `worker_count`. None means the number of CPUs, and at least two."""
        self.max_workers = worker_count or max(count_available_cpus(), 2)

    def submit_jobs(self, submissions: Sequence[Submission]) -> None:
        with self._lock:
            for submission in submissions:
                heapq.heappush(self._queue, (submission.priority, id(submission), submission))
            self._dispatch_queued_jobs()

    def cancel_jobs(self, submissions: Collection[Submission]) -> None:
        with self._lock:
            for submission in submissions:
                submission.is_cancelled = True
                if worker := self._running_submissions.get(submission):
                    worker.kill()
                submission.predecessors_finished.set()

    def stop_idle_workers(self, min_idle_seconds: float = 0) -> None:
        """Stop the workers that have been idle for at least `min_idle_seconds`."""
        with self._lock:
            self._idle_timer = None
            for worker in list(self._idle_workers):
                if time.monotonic() - worker.idle_since >= min_idle_seconds:
                    self._idle_workers.remove(worker)
                    worker.close()
            self._schedule_idle_shutdown()

    def _dispatch_queued_jobs(self) -> None:
        while self._queue and (len(self._running_submissions) < self.max_workers or self._is_deadlocked()):
            if not (submission := heapq.heappop(self._queue)[2]).is_cancelled:
                self._running_submissions[submission] = None
                threading.Thread(
                    target=self._run_with_retries, args=[submission], name="nbdag-slot", daemon=True
                ).start()

    def _is_deadlocked(self) -> bool:
        """Return whether every running job is blocked, waiting for a preceding job that is still queued."""
        return all(
            submission in self._blocked_submissions and self._queue[0][0] < submission.priority
            for submission in self._running_submissions
        )

    def _run_with_retries(self, submission: Submission) -> None:
        options = submission.serialized_job.node.options
        try:
            for attempt in range(1, options.retries + 2):
                response = self._run_attempt(submission)
                response.attempt_count = attempt
                has_failed = response.serialized_error or isinstance(response.error, Exception)
                if (
                    not has_failed
                    or attempt > options.retries
                    or not _wait_before_retry(submission, options.retry_delay)
                ):
                    break
        except Exception as error:
            # Every error must become a response, because the engine blocks until the submission has one.
            response = WorkerResponse(local_execution_reason=WorkerStartFailed(str(error)))
        with self._lock:
            del self._running_submissions[submission]
            self._dispatch_queued_jobs()
        submission.post_message(response)

    def _run_attempt(self, submission: Submission) -> WorkerResponse:
        thread_count = max(count_available_cpus() // self.max_workers, 1)
        with self._lock:
            if submission.is_cancelled:
                return WorkerResponse(error=KeyboardInterrupt())
            worker = self._idle_workers.pop() if self._idle_workers else None
            if worker and (not worker.is_alive or worker.thread_count != thread_count):
                worker.close()
                worker = None
            worker = worker or WorkerHandle(thread_count, self.spool_directory)
            self._running_submissions[submission] = worker
        response = worker.run_submission(submission, partial(self._wait_for_predecessors, submission))
        with self._lock:
            self._running_submissions[submission] = None
            # A worker that sent the job back to the kernel (`local_execution_reason`) is closed too, because
            # the cause may be that the worker imported a module before the user edited it.
            if (
                response.error
                or response.local_execution_reason
                or submission.is_cancelled
                or len(self._idle_workers) >= self.max_workers
            ):
                worker.close()
            else:
                worker.idle_since = time.monotonic()
                self._idle_workers.append(worker)
                self._schedule_idle_shutdown()
        return response

    def _wait_for_predecessors(self, submission: Submission) -> None:
        with self._lock:
            self._blocked_submissions.add(submission)
            self._dispatch_queued_jobs()
        submission.predecessors_finished.wait()
        with self._lock:
            self._blocked_submissions.remove(submission)

    def _schedule_idle_shutdown(self) -> None:
        if self._idle_workers and not self._idle_timer:
            self._idle_timer = threading.Timer(
                IDLE_TIMEOUT_SECONDS / 2, self.stop_idle_workers, [IDLE_TIMEOUT_SECONDS]
            )
            self._idle_timer.name = "nbdag-reaper"
            self._idle_timer.daemon = True
            self._idle_timer.start()


def _wait_before_retry(submission: Submission, seconds: float) -> bool:
    """Sleep for `seconds`, or until `submission` is cancelled. Return False if it was cancelled."""
    deadline = time.monotonic() + seconds
    while not submission.is_cancelled and (remaining_seconds := deadline - time.monotonic()) > 0:
        time.sleep(min(remaining_seconds, 0.1))
    return not submission.is_cancelled
