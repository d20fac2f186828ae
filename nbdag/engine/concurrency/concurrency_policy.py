"""Decide where a task runs, and whether a node may proceed while its predecessors are unfinished.

A node's predecessors are all nodes before it in execution order. A result that arrives before theirs is
committed only if running the nodes in order would have given the same result.
"""

from typing import TYPE_CHECKING, Protocol

from nbdag.core.reasons.base import Reason
from nbdag.core.requests import RunMode, RunRequest
from nbdag.engine.concurrency.conflict_detection import AccessSet, estimate_access_set, has_access_conflict
from nbdag.engine.concurrency.remote_executions import RemoteExecution, RemoteExecutionManager
from nbdag.engine.concurrency.runner_provider import RunnerProvider
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.versioned_namespace import VersionedNamespace
from nbdag.execute.job import Job
from nbdag.execute.record import ExecutionRecord
from nbdag.observe import observations

if TYPE_CHECKING:
    from nbdag.runners.protocol import Runner

MIN_REMOTE_TASK_SECONDS = 0.02  # submitting a shorter task costs more time than it saves


class RunProgress(Protocol):
    """The queries that the policy makes of the scheduler."""

    def list_unfinished_predecessors(self, key: str) -> list[str]: ...

    def has_independent_task(self, key: str) -> bool: ...


class ConcurrencyPolicy:
    def __init__(
        self,
        request: RunRequest,
        progress: RunProgress,
        state: EngineState,
        variables: VersionedNamespace,
        remote_executions: RemoteExecutionManager,
        runners: RunnerProvider,
    ) -> None:
        self._request = request
        self._progress = progress
        self._state = state
        self._variables = variables
        self._remote_executions = remote_executions
        self._runners = runners
        self._local_execution_reasons: dict[str, Reason] = {}
        self._access_sets: dict[str, AccessSet] = {}

    def list_unfinished_predecessors(self, key: str) -> list[str]:
        return self._progress.list_unfinished_predecessors(key)

    def require_local_execution(self, key: str, reason: Reason) -> None:
        self._local_execution_reasons[key] = reason

    def get_local_execution_reason(self, key: str) -> Reason | None:
        return self._local_execution_reasons.get(key)

    def select_runner(self, job: Job) -> Runner | None:
        """Return the runner for `job`, or None if the job runs in this process."""
        request, options, key = self._request, job.node.options, job.node.key
        if request.runs_in_process or request.mode is not RunMode.RUN or key in self._local_execution_reasons:
            return None
        # A task that may write files is not sent to Dask, since the files would stay on the worker's host.
        if request.dask_scheduler is not None and not self.get_access_set(key).writes_files:
            return self._runners.get_cluster_runner(request.dask_scheduler)
        needs_worker = options.parallel or (options.timeout and not options.bash)
        if needs_worker or (not job.is_pure_arithmetic and self._benefits_from_worker(job)):
            return self._runners.get_local_runner(request.worker_count)
        return None

    def get_access_set(self, key: str) -> AccessSet:
        if execution := self._remote_executions.active.get(key):
            return execution.access_set
        if key not in self._access_sets:
            variables = self._variables
            self._access_sets[key] = estimate_access_set(
                self._state, key, variables.namespace, variables.user_namespace
            )
        return self._access_sets[key]

    def invalidate_access_set(self, key: str) -> None:
        """Discard the estimate for `key`, so that the next estimate uses the node's resolved inputs."""
        self._access_sets.pop(key, None)

    def has_conflict(self, key: str, runs_remotely: bool) -> bool:
        """Return whether `key` is likely to interfere with one of its unfinished predecessors."""
        for other in self._progress.list_unfinished_predecessors(key):
            both_remote = runs_remotely and (
                other in self._remote_executions.active or self._may_run_remotely(other)
            )
            if has_access_conflict(self.get_access_set(other), self.get_access_set(key), both_remote):
                return True
        return False

    def can_commit_record(self, key: str, record: ExecutionRecord) -> bool:
        """Return whether `record` and the unfinished predecessors of `key` cannot affect each other."""
        if not (predecessors := self._progress.list_unfinished_predecessors(key)):
            return True
        observed = record.observations
        if record.mutated_input_digests or observations.uses_random_state(observed):
            return False
        if observations.list_written_settings(observed):
            return False
        access_sets = list(map(self.get_access_set, predecessors))
        if observed and any(access_set.changes_settings for access_set in access_sets):
            return False
        if observations.list_written_files(observed):
            return not any(access_set.uses_files for access_set in access_sets)
        return not (observations.uses_files(observed) and any(other.writes_files for other in access_sets))

    def find_collectable_task(self, max_index: float) -> str | None:
        """Return the first remote task at or before `max_index` whose result can be committed.

        `max_index` is an index in execution order. A worker waits before it writes a file while its task has
        unfinished predecessors, so this method also lets the worker of each task whose predecessors have all
        finished go on writing.
        """
        graph = self._state.graph
        for key in graph.sort_keys(self._remote_executions.active):
            if graph.index_by_key[key] > max_index:
                break
            execution = self._remote_executions.active[key]
            if is_first := not self._progress.list_unfinished_predecessors(key):
                self._remote_executions.release_write_barrier(execution)
            if execution.is_cancelled:
                return key
            if execution.is_finished and (is_first or self._can_collect_out_of_order(execution)):
                return key
        return None

    def _can_collect_out_of_order(self, execution: RemoteExecution) -> bool:
        response = next(iter(execution.remote_jobs.values())).response
        if execution.is_map or not response or not response.record:
            return False
        if response.serialized_error or response.changed_settings:
            return False
        would_display_outputs = execution.buffered_outputs and not execution.sink
        return not would_display_outputs and self.can_commit_record(execution.key, response.record)

    def _may_run_remotely(self, key: str) -> bool:
        node = self._state.graph.nodes[key]
        if not node.is_task or key in self._local_execution_reasons:
            return False
        request = self._request
        return (request.worker_count or 1) > 1 or request.dask_scheduler is not None or node.options.parallel

    def _benefits_from_worker(self, job: Job) -> bool:
        worker_count, key = self._request.worker_count, job.node.key
        if job.node.options.map:
            return worker_count != 1
        if (worker_count or 1) == 1 or 0 < self._state.get_status(
            key
        ).execution_seconds < MIN_REMOTE_TASK_SECONDS:
            return False
        return bool(self._remote_executions.active) or self._progress.has_independent_task(key)
