"""Runs jobs on a Dask cluster, without assuming a shared file system.

Dask schedules the jobs and transfers the blobs. Each Dask worker passes its jobs to a `ProcessPool` of
its own, so that a task is observed, timed out and retried exactly as on this machine.
"""

import queue
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.errors import NbdagError
from nbdag.core.interrupts import InterruptibleBlock
from nbdag.runners import blob_spool
from nbdag.runners.process_pool import get_process_pool
from nbdag.runners.protocol import SerializedJob, Submission, WorkerDiedError, WorkerResponse

CONNECT_TIMEOUT_SECONDS = 10

_runners_by_scheduler: dict[object, DaskRunner] = {}


def get_dask_runner(scheduler: Any) -> DaskRunner:
    """Return the runner for `scheduler`, an address or a `distributed.Client`. Reconnect if closed."""
    if scheduler not in _runners_by_scheduler or _runners_by_scheduler[scheduler].client.status == "closed":
        _runners_by_scheduler[scheduler] = _connect_to_scheduler(scheduler)
    return _runners_by_scheduler[scheduler]


def _connect_to_scheduler(scheduler: Any) -> DaskRunner:
    try:
        from distributed import Client
    except ImportError:
        raise NbdagError(
            'running on Dask needs an extra. In nbdag\'s directory: pip install ".[dask]"'
        ) from None
    if isinstance(scheduler, Client):
        return DaskRunner(scheduler)
    try:
        return DaskRunner(Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False))
    except (OSError, ValueError, TypeError) as error:
        raise NbdagError(f"no Dask scheduler answers at {scheduler!r}: {error}") from None


class DaskRunner:
    is_local = False

    def __init__(self, client: Any) -> None:
        self.client = client
        self._futures: dict[Submission, Any] = {}
        self._blob_futures: dict[str, Any] = {}  # Each digest maps to the Dask future of that blob.

    def submit_jobs(self, submissions: Sequence[Submission]) -> None:
        if not self._futures:
            # None of this runner's jobs is running, so the uploaded blobs that `submissions` do not need are
            # released.
            needed_digests = {
                digest
                for submission in submissions
                for digest in _list_blob_digests(submission.serialized_job)
            }
            self._blob_futures = {
                digest: future for digest, future in self._blob_futures.items() if digest in needed_digests
            }
        for submission in submissions:
            self._submit_job(submission, self._upload_blobs(submission.serialized_job))

    def cancel_jobs(self, submissions: Collection[Submission]) -> None:
        futures = [future for submission in submissions if (future := self._futures.pop(submission, None))]
        if futures and self.client.status == "running":
            self.client.cancel(futures)
            self.client.run(_cancel_on_dask_worker, [future.key for future in futures], on_error="ignore")

    def _upload_blobs(self, serialized_job: SerializedJob) -> dict[str, Any]:
        """Return a future for each blob of `serialized_job`, uploading only those that the cluster lacks."""
        for digest in _list_blob_digests(serialized_job):
            if digest not in self._blob_futures or self._blob_futures[digest].status not in (
                "finished",
                "pending",
            ):
                (view,) = blob_spool.read_spooled_blobs(serialized_job.blob_directories, [digest])
                self._blob_futures[digest] = self._scatter_blob(bytes(view))
        return {digest: self._blob_futures[digest] for digest in _list_blob_digests(serialized_job)}

    def _scatter_blob(self, content: bytes) -> Any:
        with InterruptibleBlock():
            if not self.client.nthreads():
                # `scatter` needs a worker, and an adaptive cluster starts one only for a pending task.
                placeholder = self.client.submit(int, pure=False)
                placeholder.result()
            return self.client.scatter(content, hash=False)

    def _submit_job(self, submission: Submission, blobs: dict[str, Any]) -> None:
        key = f"{submission.serialized_job.node.key}-{uuid4().hex}"
        # Dask traverses the arguments of `submit` for references to other Dask tasks. The job is bound with
        # `partial` instead of being an argument, so that Dask does not traverse the job.
        run_job = partial(_run_on_dask_worker, submission.serialized_job, key)
        future = self.client.submit(run_job, blobs, key=key, priority=-submission.priority[0])
        self._futures[submission] = future
        future.add_done_callback(partial(self._handle_finished_future, submission))

    def _handle_finished_future(self, submission: Submission, future: Any) -> None:
        if self._futures.get(submission, self) is not future:
            return
        try:
            # Dask cancels the future if a worker that held one of its input blobs was lost.
            if future.status == "cancelled" and self.client.status == "running":
                self._submit_job(submission, self._upload_blobs(submission.serialized_job))
                return
            response, outputs, new_blobs = future.result()
            blob_spool.open_blob_store(submission.serialized_job.blob_directories[0]).write_blobs(
                {digest: memoryview(data) for digest, data in new_blobs.items()}
            )
            self._blob_futures |= {
                digest: self.client.submit(_get_result_blob, future, digest) for digest in new_blobs
            }
        except BaseException as error:
            # Every error must become a response, because the engine blocks until the submission has one.
            response = WorkerResponse(error=WorkerDiedError(f"Dask could not run the task: {error}"))
            outputs = []
        self._futures.pop(submission, None)
        for message in (*outputs, response):
            submission.post_message(message)


def _list_blob_digests(serialized_job: SerializedJob) -> list[str]:
    return [digest for layer in serialized_job.layers for digest in layer.blob_digests]


# The rest of this module runs on a Dask worker.
_active_submissions: dict[str, Submission] = {}


def _run_on_dask_worker(
    serialized_job: SerializedJob, key: str, blobs: dict[str, bytes]
) -> tuple[WorkerResponse, list[CellOutput], dict[str, bytes]]:
    """Run `serialized_job`, and return its response, its cell outputs and the blobs that it created."""
    import tempfile

    from distributed import get_worker

    messages: queue.SimpleQueue[CellOutput | WorkerResponse] = queue.SimpleQueue()
    outputs = []
    get_process_pool().set_max_workers(get_worker().state.nthreads)
    with tempfile.TemporaryDirectory(dir=get_worker().local_directory) as directory:
        blob_spool.open_blob_store(directory).write_blobs(
            {digest: memoryview(data) for digest, data in blobs.items()}
        )
        _active_submissions[key] = submission = Submission(
            serialized_job._replace(blob_directories=[directory]), priority=(0, 0), post_message=messages.put
        )
        submission.predecessors_finished.set()
        get_process_pool().submit_jobs([submission])
        while not isinstance(response := messages.get(), WorkerResponse):
            outputs.append(response)
        del _active_submissions[key]
        serialized_values = response.record.serialized_values if response.record else ()
        new_digests = list(
            {digest for serialized_value in serialized_values for digest in serialized_value.blob_digests}
            - blobs.keys()
        )
        views = blob_spool.read_spooled_blobs([directory], new_digests)
        return response, outputs, dict(zip(new_digests, map(bytes, views), strict=True))


def _get_result_blob(result: tuple[WorkerResponse, list[CellOutput], dict[str, bytes]], digest: str) -> bytes:
    return result[2][digest]


def _cancel_on_dask_worker(keys: list[str]) -> None:
    get_process_pool().cancel_jobs([_active_submissions[key] for key in keys if key in _active_submissions])
