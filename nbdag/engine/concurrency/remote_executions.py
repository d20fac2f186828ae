"""Track the tasks that were submitted to a runner. A `parallel` task may outlast the run that submitted it.

Runners post messages to a queue from their own threads. All other code here runs on the engine's thread.
"""

import os
import queue
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec import Struct, field

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.interrupts import InterruptibleBlock
from nbdag.core.reasons.base import Reason
from nbdag.core.states import TaskStatus
from nbdag.engine.concurrency.conflict_detection import AccessSet
from nbdag.engine.concurrency.runner_provider import RunnerProvider
from nbdag.engine.result_cache import ResultCache
from nbdag.engine.state.engine_state import EngineState
from nbdag.execute.job import Job
from nbdag.execute.output_capture import OutputSink
from nbdag.store.store import CacheEntry, StoreError

if TYPE_CHECKING:
    from nbdag.runners.protocol import Runner, SerializedJob, Submission, WorkerResponse, WorkerShellFactory

type RunnerMessage = tuple[RemoteExecution, RemoteJob, CellOutput | WorkerResponse]

MAP_SAMPLING_THRESHOLD_ITEMS = 64
# A `map=` task with more than `MAP_SAMPLING_THRESHOLD_ITEMS` uncached items first submits only this many, to
# measure whether workers save time.
MAP_SAMPLE_ITEM_COUNT = 8
DISPATCH_OVERHEAD_SECONDS = 0.002
PROGRESS_INTERVAL_SECONDS = 0.1
POLL_TIMEOUT_SECONDS = 0.2  # on Windows, a wait with no timeout cannot be interrupted


class RemoteJob(Struct, eq=False):
    """A job that is submitted to a runner: either a whole task, or one item of a `map=` task."""

    cache_key: str
    job: Job
    serialized_job: SerializedJob
    response: WorkerResponse | None = None
    entry: CacheEntry | None = None
    submission: Submission | None = None


class RemoteExecution(Struct, eq=False):
    key: str
    code_digest: str
    status: TaskStatus  # the status to publish while the task runs
    force_reason: Reason | None
    access_set: AccessSet
    runner: Runner
    remote_jobs: dict[str, RemoteJob]
    sink: OutputSink | None  # None if the outputs are displayed directly
    is_map: bool
    started_out_of_order: bool  # a predecessor was unfinished at submission
    predecessors_finished: bool = False
    is_cancelled: bool = False
    buffered_outputs: list[CellOutput] = field(default_factory=list)
    # These jobs are in order of submission. Jobs that have a response are removed from the front only, so the
    # first element is the oldest job that has no response.
    submitted_jobs: deque[RemoteJob] = field(default_factory=deque)
    unsubmitted_jobs: list[RemoteJob] = field(default_factory=list)
    response_count: int = 0
    progress_reported_at: float = 0

    @property
    def is_finished(self) -> bool:
        return self.is_cancelled or not self.submitted_jobs


class RemoteExecutionManager:
    def __init__(
        self,
        state: EngineState,
        cache: ResultCache,
        runners: RunnerProvider,
        worker_shell_factory: WorkerShellFactory | None,
    ) -> None:
        self._state = state
        self._cache = cache
        self._runners = runners
        self.worker_shell_factory = worker_shell_factory
        self.active: dict[str, RemoteExecution] = {}
        # These are the errors of tasks that failed after their cells had returned.
        self.unreported_failures: dict[str, BaseException] = {}
        self._message_callback: Callable[[], None] = lambda: None
        self._message_queue: queue.SimpleQueue[RunnerMessage] = queue.SimpleQueue()

    @cached_property
    def blob_directories(self) -> list[str]:
        """The directories that hold the buffers of jobs and responses.

        The first is a temporary spool directory, to which workers write. The second is the store's blob
        directory.
        """
        spool_directory = os.path.join(self._runners.get_spool_directory(), os.urandom(4).hex())
        return [spool_directory, self._cache.store.blobs.directory]

    def set_message_callback(self, callback: Callable[[], None]) -> None:
        self._message_callback = callback

    def set_unreported_failures(self, errors_by_task: Mapping[str, BaseException]) -> None:
        self.unreported_failures = dict(errors_by_task)

    def discard_task(self, key: str) -> None:
        self.remove_execution(key)
        self.unreported_failures.pop(key, None)

    def read_blobs(self, digests: Sequence[str]) -> list[memoryview]:
        from nbdag.runners import blob_spool

        return blob_spool.read_spooled_blobs(self.blob_directories, digests)

    def start_execution(self, execution: RemoteExecution) -> None:
        self.active[execution.key] = execution
        remote_jobs = list(execution.remote_jobs.values())
        is_sampled = (
            len(remote_jobs) > MAP_SAMPLING_THRESHOLD_ITEMS and not remote_jobs[0].job.node.options.timeout
        )
        execution.unsubmitted_jobs = remote_jobs[MAP_SAMPLE_ITEM_COUNT:] if is_sampled else []
        self._state.set_status(execution.key, execution.status)
        self._submit_jobs(execution, remote_jobs[: len(remote_jobs) - len(execution.unsubmitted_jobs)])

    def release_write_barrier(self, execution: RemoteExecution) -> None:
        """Let `execution`, whose predecessors have finished, write files and display its stream output."""
        execution.predecessors_finished = True
        if execution.submitted_jobs and execution.submitted_jobs[0].submission:
            execution.submitted_jobs[0].submission.predecessors_finished.set()
        display = next(iter(execution.remote_jobs.values())).job.output_display
        outputs = execution.buffered_outputs
        # Outputs of other types are displayed when the result is committed.
        while outputs and outputs[0]["output_type"] == "stream":
            display.replay_outputs([outputs.pop(0)], None)

    def process_messages(self, wait: bool) -> None:
        with suppress(queue.Empty):
            with InterruptibleBlock():
                message = self._message_queue.get(wait, timeout=POLL_TIMEOUT_SECONDS)
            for _ in range(self._message_queue.qsize()):
                self._handle_message(*message)
                message = self._message_queue.get_nowait()
            self._handle_message(*message)

    def cancel_execution(self, execution: RemoteExecution) -> None:
        execution.is_cancelled = True
        execution.runner.cancel_jobs(
            [
                remote_job.submission
                for remote_job in execution.submitted_jobs
                if remote_job.submission and not remote_job.response
            ]
        )

    def remove_execution(self, key: str) -> None:
        if execution := self.active.pop(key, None):
            if execution.submitted_jobs:
                self.cancel_execution(execution)
            if not self.active:
                from nbdag.runners import blob_spool

                blob_spool.clear_spool_directory(self.blob_directories[0])

    def _submit_jobs(self, execution: RemoteExecution, remote_jobs: list[RemoteJob]) -> None:
        from nbdag.runners.protocol import Submission  # deferred for start-up time

        node_index = self._state.graph.index_by_key[execution.key]
        submissions = []
        for item_index, remote_job in enumerate(
            remote_jobs, execution.response_count + len(execution.submitted_jobs)
        ):
            remote_job.submission = Submission(
                remote_job.serialized_job,
                (node_index, item_index),
                partial(self._enqueue_message, execution, remote_job),
            )
            submissions.append(remote_job.submission)
        execution.submitted_jobs += remote_jobs
        if execution.predecessors_finished:
            self.release_write_barrier(execution)
        execution.runner.submit_jobs(submissions)

    def _enqueue_message(
        self, execution: RemoteExecution, remote_job: RemoteJob, message: CellOutput | WorkerResponse
    ) -> None:
        self._message_queue.put((execution, remote_job, message))
        self._message_callback()

    def _handle_message(
        self, execution: RemoteExecution, remote_job: RemoteJob, message: CellOutput | WorkerResponse
    ) -> None:
        from nbdag.runners.protocol import WorkerResponse  # deferred for start-up time

        if self.active.get(execution.key) is not execution:
            return
        if isinstance(message, WorkerResponse):
            self._handle_response(execution, remote_job, message)
        elif execution.is_map:
            pass  # the outputs of map items are replayed in order from their records
        elif execution.sink:
            execution.sink(message)
        else:
            execution.buffered_outputs.append(message)
        if execution.predecessors_finished:
            self.release_write_barrier(execution)

    def _handle_response(
        self, execution: RemoteExecution, remote_job: RemoteJob, response: WorkerResponse
    ) -> None:
        remote_job.response = response
        execution.response_count += 1
        if isinstance(response.error, KeyboardInterrupt):
            self.cancel_execution(execution)
        if response.record and not response.serialized_error:
            self._store_job_record(remote_job, execution.is_map)
        while execution.submitted_jobs and execution.submitted_jobs[0].response:
            execution.submitted_jobs.popleft()
        has_sample = execution.response_count >= MAP_SAMPLE_ITEM_COUNT // 2
        if execution.unsubmitted_jobs and has_sample and not execution.is_cancelled:
            self._submit_remaining_jobs_if_slow(execution)
        if (
            execution.status.progress
            and time.monotonic() - execution.progress_reported_at > PROGRESS_INTERVAL_SECONDS
        ):
            execution.progress_reported_at = time.monotonic()
            cached_count, item_count = execution.status.progress
            progress = cached_count + execution.response_count, item_count
            self._state.set_status(execution.key, replace(execution.status, progress=progress))

    def _submit_remaining_jobs_if_slow(self, execution: RemoteExecution) -> None:
        """Submit `execution.unsubmitted_jobs` if at least half of the items that have responded were slow.

        An item is slow if it took longer than `DISPATCH_OVERHEAD_SECONDS`. If fewer items were slow, the
        unsubmitted items run in this process when the task's result is collected.
        """
        remaining_jobs = execution.unsubmitted_jobs
        execution.unsubmitted_jobs = []
        records = [
            remote_job.response.record for remote_job in execution.remote_jobs.values() if remote_job.response
        ]
        slow_count = sum(
            not record or record.duration_seconds > DISPATCH_OVERHEAD_SECONDS for record in records
        )
        if slow_count >= execution.response_count / 2:
            self._submit_jobs(execution, remaining_jobs)

    def _store_job_record(self, remote_job: RemoteJob, is_map_item: bool) -> None:
        """Store the record of `remote_job` on arrival, so that cancelling the run does not discard it."""
        assert remote_job.response and remote_job.response.record
        record = remote_job.response.record
        payloads = () if record.uncacheable_reason else record.serialized_values
        digests = [digest for payload in payloads for digest in payload.blob_digests]
        with suppress(StoreError):
            blobs = dict(zip(digests, self.read_blobs(digests), strict=True))
            remote_job.entry = self._cache.store_record(
                remote_job.job, remote_job.cache_key, record, blobs, is_map_item
            )
