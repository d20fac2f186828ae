"""Carry out a scheduler's instructions until its run ends."""

from collections.abc import Callable, Collection
from copy import replace

from nbdag.core.events import NodeFinished, RunFinished, RunStarted
from nbdag.core.interrupts import raise_if_interrupted
from nbdag.core.locks import release_leaked_locks
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.requests import RunMode, RunReport, RunRequest, VerificationResult
from nbdag.core.states import TaskState, TaskStatus
from nbdag.engine.concurrency.concurrency_policy import ConcurrencyPolicy
from nbdag.engine.concurrency.remote_executions import RemoteExecution, RemoteExecutionManager
from nbdag.engine.execution.node_execution import NodeExecution
from nbdag.engine.execution.remote_dispatch import JobDispatcher
from nbdag.engine.execution.sequence_restore import SequenceRestorer
from nbdag.engine.execution.task_execution import TaskExecution
from nbdag.engine.execution.triggers import SkipDecision, decide_skip
from nbdag.engine.result_cache import ResultCache
from nbdag.engine.scheduling.messages import (
    CheckConflicts,
    ExecuteNode,
    Instruction,
    MarkWouldRun,
    NoConflict,
    PollRemote,
    RemotePolled,
    SchedulerEvent,
)
from nbdag.engine.scheduling.run_plan import RunPlan
from nbdag.engine.scheduling.scheduler import Scheduler
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.step_results import CacheMiss, Deferred, Finished, MissingDependencies, StepResult
from nbdag.execute.tracebacks import strip_internal_frames

INTERRUPTED_DECISION = SkipDecision(TaskState.CANCELLED, reasons.Interrupted())


class RunLoop:
    """Performs the side effects of one run, by carrying out each instruction of its `Scheduler`."""

    def __init__(
        self,
        request: RunRequest,
        plan: RunPlan,
        *,
        scheduler: Scheduler,
        state: EngineState,
        cache: ResultCache,
        policy: ConcurrencyPolicy,
        remote_executions: RemoteExecutionManager,
        create_node_execution: Callable[[str, bool], NodeExecution],
        install_final_versions: Callable[[Collection[str]], None],
        tasks_to_accept: Collection[str],
        sequence_restorer: SequenceRestorer | None,
    ) -> None:
        """Create the loop for one run of `request`.

        `create_node_execution` takes a node key, and whether the node's outputs are displayed directly
        instead of being emitted as events. `install_final_versions` is called at the end with the names that
        the run wrote.
        """
        self._request = request
        self._plan = plan
        self._scheduler = scheduler
        self._state = state
        self._graph = state.graph
        self._cache = cache
        self._policy = policy
        self._remote_executions = remote_executions
        self._dispatcher = JobDispatcher(request, policy, remote_executions)
        self._create_node_execution = create_node_execution
        self._install_final_versions = install_final_versions
        self._tasks_to_accept = tasks_to_accept
        # Parallel runs, verification and previews need the full fingerprint of every input.
        self._allows_samples = (
            request.mode is RunMode.RUN
            and request.worker_count in (None, 1)
            and request.dask_scheduler is None
        )
        self._sequence_restorer = sequence_restorer
        self._written_names: set[str] = set()
        self._verification_results: list[VerificationResult] = []

    async def run(self) -> RunReport:
        self._state.set_batch_mode(self._request.is_batch_run, self._request.is_from_batch_client)
        self._state.emit_event(RunStarted(self._request))
        try:
            instruction = self._scheduler.start()
            while instruction:
                if type(instruction) is ExecuteNode:
                    event: SchedulerEvent = await self._execute_node(instruction.key)
                else:
                    event = self._apply_instruction(instruction)
                instruction = self._scheduler.handle_event(event)
        except KeyboardInterrupt as interrupt:
            if not (key := self._scheduler.handle_interrupt(strip_internal_frames(interrupt))):
                raise
            self._state.set_status(key, TaskStatus(TaskState.CANCELLED, reasons.Interrupted()))
        finally:
            release_leaked_locks()
            report = self._finish_run()
        return report

    def _apply_instruction(self, instruction: Instruction) -> SchedulerEvent:
        match instruction:
            case PollRemote(max_index, wait):
                self._remote_executions.process_messages(wait)
                return RemotePolled(self._policy.find_collectable_task(max_index))
            case CheckConflicts(key):
                raise_if_interrupted()
                return Deferred() if self._policy.has_conflict(key, runs_remotely=False) else NoConflict()
            case MarkWouldRun(key, reason):
                self._mark_would_run(key, reason, is_first_run=not self._cache.find_newest_result(key))
                return CacheMiss(reason)
        raise TypeError(f"{instruction!r} is not a synchronous instruction")

    async def _execute_node(self, key: str) -> StepResult:
        raise_if_interrupted()
        request = self._request
        remote = self._remote_executions.active.get(key)
        if self._graph.nodes[key].options.script:
            from nbdag.engine.scheduling.script_reload import reload_script_if_changed

            reload_script_if_changed(self._state, key)
        is_executed_cell = request.is_cell_execution and key in request.targets
        if restorer := self._sequence_restorer:
            if finished := self._restore_in_sequence(restorer, key, is_executed_cell):
                return finished
            if restorer.lazy_restores and (failed_keys := restorer.complete_restores()):
                return MissingDependencies(set(failed_keys))
        execution = self._create_node_execution(key, request.displays_all_outputs or is_executed_cell)
        try:
            result = await self._take_step(execution, remote, is_executed_cell)
            if type(result) is Finished:
                self._publish_finished_node(execution, result)
            elif type(result) is CacheMiss:
                self._mark_would_run(key, result.reason, isinstance(result.reason, reasons.FirstRun))
                self._state.set_preview_differences(key, execution.differences)
            return result
        finally:
            execution.close()
            if remote and self._remote_executions.active.get(key) is remote:
                self._remote_executions.remove_execution(key)

    async def _take_step(
        self, execution: NodeExecution, remote: RemoteExecution | None, is_executed_cell: bool
    ) -> StepResult:
        key = execution.key
        if decision := self._decide_skip(key, remote):
            return execution.commit_skip(decision, was_submitted=remote is not None)
        if missing := execution.resolve_inputs(
            self._scheduler.is_resolved, self._allows_samples and not remote
        ):
            return missing
        self._policy.invalidate_access_set(key)
        self._add_notes(execution, is_executed_cell)
        if not execution.node.is_task:
            if self._policy.has_conflict(key, runs_remotely=False):
                return Deferred()
            return await execution.replay_plain_cell()
        task = TaskExecution(execution, self._state, self._cache, self._policy, self._dispatcher)
        force_reason = remote.force_reason if remote else self._scheduler.get_force_reason(key)
        return await task.execute_task(self._request.mode, force_reason, key in self._tasks_to_accept, remote)

    def _restore_in_sequence(
        self, restorer: SequenceRestorer, key: str, is_executed_cell: bool
    ) -> Finished | None:
        request = self._request
        if (
            not self._allows_samples
            or self._remote_executions.active
            or self._scheduler.get_force_reason(key)
        ):
            return None
        if not (hit := restorer.find_candidate(key, request.allows_lazy_restores)) or self._decide_skip(
            key, None
        ):
            return None
        execution = self._create_node_execution(key, request.displays_all_outputs or is_executed_cell)
        try:
            self._add_notes(execution, is_executed_cell)
            if finished := restorer.restore_candidate(
                execution, hit, self._scheduler.is_resolved, request.allows_lazy_restores
            ):
                self._publish_finished_node(execution, finished)
            return finished
        finally:
            execution.close()

    def _add_notes(self, execution: NodeExecution, is_executed_cell: bool) -> None:
        if ignored_failures := self._scheduler.get_ignored_failures():
            for parent in self._graph.get_parents(execution.key):
                if parent in ignored_failures:
                    execution.add_note(reasons.RanAfterFailure(self._graph.nodes[parent].label))
        if is_executed_cell and (replayed := self._scheduler.report.replayed_cells):
            execution.add_note(
                reasons.ReplayedCells(tuple(self._graph.nodes[cell].label for cell in replayed))
            )

    def _decide_skip(self, key: str, remote: RemoteExecution | None) -> SkipDecision | None:
        if remote and remote.is_cancelled:
            return INTERRUPTED_DECISION
        if remote and remote.code_digest != self._state.bodies[key].digest and key not in self._plan.targets:
            return SkipDecision(TaskState.STALE, reasons.CodeChangedWhileRunning())
        if key in self._state.pinned_tasks or not self._may_be_skipped(key):
            return None
        if failed_key := self._scheduler.find_blocking_failure(key):
            label = self._graph.nodes[failed_key].label
            return SkipDecision(TaskState.BLOCKED, reasons.UpstreamFailure(label, TaskState.FAILED.value))
        return decide_skip(self._state, key, self._scheduler.get_ignored_failures())

    def _may_be_skipped(self, key: str) -> bool:
        """Return False if no failure, trigger rule or branch can skip `key`.

        This check is cheaper than `decide_skip`, which looks at every parent.
        """
        options = self._graph.nodes[key].options
        if self._scheduler.report.errors or self._scheduler.get_ignored_failures():
            return True
        if options.trigger or self._state.has_skipped_nodes:
            return True
        for dependency in options.deps:
            if dependency in self._state.outdated_keys or self._graph.nodes[dependency].options.branch:
                return True
        return False

    def _mark_would_run(self, key: str, reason: Reason, is_first_run: bool) -> None:
        state = TaskState.PENDING if is_first_run else TaskState.STALE
        self._state.set_status(
            key, replace(self._state.get_status(key), state=state, reason=reason, notes=())
        )

    def _publish_finished_node(self, execution: NodeExecution, finished: Finished) -> None:
        self._written_names.update(self._state.node_results[execution.key].versions)
        self._verification_results += execution.verification_results
        self._state.emit_event(NodeFinished(execution.key, finished.status))

    def _cancel_remote_tasks(self) -> None:
        for key in self._graph.sort_keys(self._remote_executions.active):
            execution = self._create_node_execution(key, False)
            finished = execution.commit_skip(INTERRUPTED_DECISION, was_submitted=True)
            self._publish_finished_node(execution, finished)
            self._scheduler.record_finished_node(key, finished)
            self._remote_executions.remove_execution(key)

    def _finish_run(self) -> RunReport:
        request, report = self._request, self._scheduler.report
        if report.interrupted:
            self._cancel_remote_tasks()
        # A task that the run did not reach is listed as cancelled in `report`, but keeps its status in the
        # engine's state.
        self._scheduler.finish_run()
        for key in report.errors:
            if self._state.get_status(key).state is TaskState.FAILED:
                self._state.block_descendants(key)
        self._remote_executions.set_unreported_failures(self._scheduler.unreported_failures)
        report.verification_results = self._verification_results
        report.unfinished_tasks = list(self._remote_executions.active)
        if (
            not request.is_cell_execution
            or report.unfinished_tasks
            or self._scheduler.count_resolved_nodes() > 1
        ):
            self._install_final_versions(self._written_names)
        if not request.is_cell_execution:
            self._cache.flush()
        self._report_deferred_interrupt(report)
        self._state.emit_event(RunFinished(request, report))
        return report

    def _report_deferred_interrupt(self, report: RunReport) -> None:
        """Attribute an interrupt that arrived after the last node's body to a node that keeps its status."""
        if not report.interrupted and (keys := report.statuses or report.replayed_cells):
            try:
                raise_if_interrupted()
            except KeyboardInterrupt as interrupt:
                report.interrupted = True
                report.errors.setdefault(next(reversed(keys)), strip_internal_frames(interrupt))
