"""Submit a task's jobs to a runner, and apply their responses as if the jobs had run in this process."""

from collections.abc import Mapping
from copy import replace
from typing import TYPE_CHECKING

from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.requests import RunRequest
from nbdag.core.states import TaskStatus
from nbdag.engine.concurrency.concurrency_policy import ConcurrencyPolicy
from nbdag.engine.concurrency.remote_executions import RemoteExecution, RemoteExecutionManager, RemoteJob
from nbdag.engine.execution.node_execution import NodeExecution
from nbdag.engine.step_results import Deferred, MissingDependencies, Submitted
from nbdag.execute.job import Job
from nbdag.execute.restore import RestoreError, restore_record
from nbdag.execute.result import ExecutionResult
from nbdag.execute.run import make_failed_result
from nbdag.execute.tracebacks import fix_traceback_first_lines
from nbdag.observe import observations
from nbdag.observe.process_state import apply_setting
from nbdag.serialization.payloads import deserialize_values

if TYPE_CHECKING:
    from nbdag.runners.protocol import Runner, WorkerResponse


class JobDispatcher:
    def __init__(
        self, request: RunRequest, policy: ConcurrencyPolicy, remote_executions: RemoteExecutionManager
    ) -> None:
        self._request = request
        self._policy = policy
        self._remote_executions = remote_executions

    def submit_jobs(
        self,
        execution: NodeExecution,
        runner: Runner,
        shared_job: Job,
        jobs_by_cache_key: Mapping[str, Job],
        status: TaskStatus,
        force_reason: Reason | None,
    ) -> Submitted | Deferred | None:
        """Submit the jobs in `jobs_by_cache_key` to `runner`. Return None if they must run in this process.

        For an ordinary task, the only job is `shared_job`. For a `map=` task, there is one job for each item,
        and `shared_job` holds the inputs that all items share.
        """
        from nbdag.runners.job_serialization import DispatchError, add_map_item, serialize_job

        key, options, manager = execution.key, execution.node.options, self._remote_executions
        if self._policy.has_conflict(key, runs_remotely=True):
            return Deferred()
        remote_jobs = {}
        try:
            shared = serialize_job(
                shared_job, manager.blob_directories, manager.worker_shell_factory, runner.is_local
            )
            for cache_key, job in jobs_by_cache_key.items():
                serialized_job = add_map_item(shared, job, options.map[0]) if options.map else shared
                remote_jobs[cache_key] = RemoteJob(cache_key, job, serialized_job)
        except DispatchError as error:
            self._policy.require_local_execution(key, error.reason)
            return None
        execution.mark_started()
        is_detached = self._request.detaches_parallel_tasks and options.parallel
        is_out_of_order = bool(self._policy.list_unfinished_predecessors(key))
        manager.start_execution(
            RemoteExecution(
                key=key,
                code_digest=execution.job.body.digest,
                status=status,
                force_reason=force_reason,
                access_set=self._policy.get_access_set(key),
                runner=runner,
                remote_jobs=remote_jobs,
                sink=execution.emit_output if is_detached else execution.job.sink,
                is_map=bool(options.map),
                started_out_of_order=is_out_of_order,
                predecessors_finished=not is_out_of_order,
            )
        )
        return Submitted()

    def begin_local_execution(self, execution: NodeExecution, status: TaskStatus) -> Deferred | None:
        """Publish the running `status`, unless the node conflicts with an unfinished predecessor."""
        if self._policy.has_conflict(execution.key, runs_remotely=False):
            return Deferred()
        if reason := self._policy.get_local_execution_reason(execution.key):
            execution.add_note(reasons.NotInWorker(reason))
        execution.mark_started()
        # Pure arithmetic finishes before the status could be drawn.
        if status.progress or not execution.job.is_pure_arithmetic:
            execution.publish_status(status)
        return None

    def collect_result(
        self, execution: NodeExecution, remote: RemoteExecution, job: Job, cache_key: str
    ) -> ExecutionResult | MissingDependencies | None:
        """Apply the worker's response for `cache_key`.

        Return None if there is no valid response, in which case the caller runs `job`.
        """
        if not (remote_job := remote.remote_jobs.get(cache_key)) or not (response := remote_job.response):
            return None
        if response.error:
            execution.mark_remote()
            return replace(make_failed_result(job, response.error), attempt_count=response.attempt_count)
        if not (reason := response.local_execution_reason or _find_rejection_reason(remote, response)):
            try:
                return self._restore_response(execution, remote, job, response)
            except RestoreError as error:
                reason = error.reason
        # A second submission can succeed only if the response was rejected because the job started before an
        # earlier node had finished. In every other case, the task must run in this process.
        if response.local_execution_reason or not remote.started_out_of_order:
            self._policy.require_local_execution(execution.key, reason)
        return None

    def _restore_response(
        self, execution: NodeExecution, remote: RemoteExecution, job: Job, response: WorkerResponse
    ) -> ExecutionResult | MissingDependencies:
        record, read_blobs = response.record, self._remote_executions.read_blobs
        assert record
        if missing := execution.load_inputs(
            list(job.inputs) if response.serialized_error else record.aliased_inputs
        ):
            return missing
        execution.capture_process_state()
        undisplayed_record = (
            record if remote.is_map else replace(record, cell_outputs=remote.buffered_outputs)
        )
        result = restore_record(job, undisplayed_record, read_blobs)
        result.record = record
        result.attempt_count = response.attempt_count
        for setting, value in response.changed_settings.items():
            apply_setting(setting, value)
        if response.serialized_error:
            try:
                values = deserialize_values(
                    [response.serialized_error], read_blobs, job.inputs, job.user_namespace
                )
                (raised,) = values.values()
                result.error = fix_traceback_first_lines(raised)
            except Exception as error:
                # Unpickling fails if, for example, the exception's class cannot be called with its `args`.
                raise RestoreError(reasons.WorkerErrorNotLoadable(type(error).__name__)) from error
        execution.mark_remote()
        return result


def _find_rejection_reason(remote: RemoteExecution, response: WorkerResponse) -> Reason | None:
    """Return why `response` is invalid, such as a change to a file that the job read, or None."""
    if not (record := response.record):
        return reasons.FileChangedAfterRead()
    # A response is rejected if a file that the job read has changed since. For a local worker, that check
    # would reject every task that appends to a file, because such a task changes a file that it read. A local
    # worker's files are therefore checked only if another job may have written them concurrently.
    # `passed_write_barrier` means that the job waited for its predecessors before it wrote a file.
    ran_concurrently = remote.started_out_of_order or (remote.is_map and not record.external_effects)
    may_have_raced = ran_concurrently and not response.passed_write_barrier
    has_untracked_writes = record.uncacheable_reason and observations.list_written_files(record.observations)
    include_files = not remote.runner.is_local or (may_have_raced and not has_untracked_writes)
    return next(observations.find_changes(record.observations, include_files=include_files), None)
