"""Deserializes a job in a worker, runs the job, and serializes its result."""

import logging
from collections.abc import Callable
from functools import partial

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.interrupts import defer_interrupts, was_interrupted
from nbdag.core.reasons import dispatch
from nbdag.execute.body import run_synchronously
from nbdag.execute.job import Job
from nbdag.execute.output_capture import OutputDisplay
from nbdag.execute.result import ExecutionResult
from nbdag.execute.run import run_job
from nbdag.observe.process_state import ProcessState
from nbdag.runners import blob_spool, state_transfer
from nbdag.runners.job_serialization import BODY_NAME, DispatchError
from nbdag.runners.protocol import SerializedJob, WorkerResponse
from nbdag.runners.write_barrier import ReadConflictError, WriteBarrier
from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.payloads import SerializationError, SerializedValue, deserialize_values
from nbdag.serialization.snapshot import Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.store import StoreError

ERROR_NAME = "<error>"

logger = logging.getLogger(__name__)


def execute_serialized_job(
    serialized_job: SerializedJob,
    emit_output: Callable[[CellOutput], None],
    on_start: Callable[[], None],
    write_barrier: WriteBarrier,
) -> WorkerResponse:
    """Run `serialized_job`. `on_start` is called after deserialization, to start the task's timeout."""
    namespace: Namespace = {}
    initial_namespace: Namespace = {}
    try:
        try:
            if serialized_job.worker_shell_factory:
                display, namespace = serialized_job.worker_shell_factory()
            else:
                display = OutputDisplay()
            initial_namespace = dict(namespace)
            has_working_directory = state_transfer.apply_process_state(serialized_job.process_state)
            job = _deserialize_job(serialized_job, namespace, display, emit_output)
        except DispatchError as error:
            return WorkerResponse(local_execution_reason=error.reason)
        except Exception as error:  # loading runs the values' own code, which may raise anything
            return WorkerResponse(
                local_execution_reason=dispatch.JobDeserializationFailed(type(error).__name__, str(error))
            )
        previous_state = ProcessState()
        on_start()
        with write_barrier, defer_interrupts():
            # `run_job` backs up each input buffer for which its argument `has_blob` returns False. A worker
            # never rolls back a mutation and needs no backups, so the lambda always returns True.
            result = run_synchronously(run_job(job, lambda _: True))
            if was_interrupted():
                return WorkerResponse(error=KeyboardInterrupt())
        if isinstance(result.error, ReadConflictError):
            return WorkerResponse(has_read_conflict=True)
        if not has_working_directory and isinstance(result.error, OSError):
            return WorkerResponse(local_execution_reason=dispatch.WorkerLacksFiles())
        return _build_response(
            job,
            result,
            serialized_job,
            WorkerResponse(
                changed_settings=state_transfer.get_changed_settings(previous_state),
                passed_write_barrier=write_barrier.has_waited,
            ),
        )
    finally:
        namespace.clear()
        namespace.update(initial_namespace)
        thread_digest_cache.clear()


def _deserialize_job(
    serialized_job: SerializedJob,
    namespace: Namespace,
    display: OutputDisplay,
    emit_output: Callable[[CellOutput], None],
) -> Job:
    user_namespace = namespace if serialized_job.worker_shell_factory else None
    inputs: dict[str, Snapshot] = {}
    body = None
    for layer in serialized_job.layers:
        # Discard what imports print: the kernel displayed that when it imported the same modules.
        with display.capture_outputs(lambda _: None):
            values = deserialize_values(
                [layer],
                partial(blob_spool.read_spooled_blobs, serialized_job.blob_directories),
                inputs,
                user_namespace,
            )
        body = values.pop(BODY_NAME, body)
        namespace.update((name, value) for name, value in values.items() if name.isidentifier())
        inputs |= {name: take_snapshot(value, user_namespace) for name, value in values.items()}
    for name, digest in serialized_job.input_digests.items():
        if inputs[name].digest != digest:
            # The digests differ if, for example, the input comes from a module that was edited after the
            # kernel imported it, because the worker has imported the edited version.
            raise DispatchError(dispatch.InputDiffersInWorker(name))
    assert body
    job = Job(
        serialized_job.node,
        body,
        namespace,
        user_namespace,
        display,
        emit_output,
        inputs,
        serialized_job.ordering_run_ids,
        is_remote=True,
    )
    job.update_purity()
    return job


def _build_response(
    job: Job, result: ExecutionResult, serialized_job: SerializedJob, response: WorkerResponse
) -> WorkerResponse:
    response.record = result.record
    if result.error:
        response.serialized_error = _serialize_error(job, result.error)
    elif result.serialization_failure:
        return WorkerResponse(
            local_execution_reason=dispatch.OutputNotTransferable(result.serialization_failure)
        )
    try:
        blob_spool.write_missing_blobs(serialized_job.blob_directories, result.blobs)
    except StoreError as error:
        return WorkerResponse(local_execution_reason=error.reason)
    return response


def _serialize_error(job: Job, error: BaseException) -> SerializedValue:
    """Serialize `error` with its traceback, or a `RuntimeError` with the same text if that fails."""
    from tblib import pickling_support

    from nbdag.serialization.reference_pickler import serialize_with_references

    fallback_error = RuntimeError(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__)
    pickling_support.install(error, fallback_error)
    try:
        serialized_error, buffers = serialize_with_references(
            {ERROR_NAME: Snapshot(error, "")}, job.inputs, job.user_namespace
        )
        if not buffers:
            return serialized_error
    except SerializationError:
        logger.debug("the error of task %s cannot be serialized", job.node.key, exc_info=True)
    return serialize_with_references({ERROR_NAME: Snapshot(fallback_error, "")}, {}, None)[0]
