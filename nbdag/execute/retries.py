"""Implement `retries=`. Every attempt starts from the inputs and process state of the first attempt."""

import time

from nbdag.core.interrupts import InterruptibleBlock, raise_if_interrupted
from nbdag.core.reasons.execution import RetryInputsMutated
from nbdag.execute.job import Job
from nbdag.execute.result import ExecutionResult
from nbdag.execute.run import run_job
from nbdag.execute.tracebacks import strip_internal_frames
from nbdag.observe.process_state import ProcessState, apply_setting, get_setting_resource
from nbdag.observe.resources import ResourceType
from nbdag.store.store import Store


async def run_with_retries(job: Job, store: Store) -> ExecutionResult:
    """Run `job` until an attempt succeeds or its retries are exhausted, and return the last result."""
    options = job.node.options
    if not options.retries:
        return await run_job(job, store.has_blob)
    initial_state = ProcessState()
    has_failed_rollback = False
    result = await run_job(job, store.has_blob)
    while isinstance(result.error, Exception) and result.attempt_count <= options.retries:
        try:
            with InterruptibleBlock():
                time.sleep(options.retry_delay)
            raise_if_interrupted()
        except KeyboardInterrupt as interrupt:
            result.error = strip_internal_frames(interrupt)
            break
        if result.mutation and not result.mutation.undo(store.read_blobs):
            has_failed_rollback = True
        _reset_namespace(job, result)
        _reset_process_state(initial_state)
        previous_attempt_count = result.attempt_count
        result = await run_job(job, store.has_blob)
        result.attempt_count += previous_attempt_count
    if has_failed_rollback:
        result.record.uncacheable_reason = RetryInputsMutated()
    return result


def _reset_namespace(job: Job, failed_result: ExecutionResult) -> None:
    for name in failed_result.values:
        job.namespace.pop(name, None)
    job.namespace.update(
        (name, snapshot.value) for name, snapshot in job.inputs.items() if name.isidentifier()
    )


def _reset_process_state(initial_state: ProcessState) -> None:
    for key, value in initial_state.find_changed_settings(ProcessState()).items():
        # Random generators are not reset, because the retry would draw the same numbers and fail in the same
        # way.
        if get_setting_resource(key).resource_type is not ResourceType.RANDOM_STATE:
            apply_setting(key, value)
