"""Decide which node a run handles next. The scheduler performs no I/O and changes no engine state.

`start` returns the first instruction. The caller carries it out and passes the answer to `handle_event`,
which returns the next instruction, or None at the end of the run.

A step is one instruction for a node, together with its answer. Nodes leave the queue in execution order, and
each is in exactly one `NodePhase`:

    QUEUED -> EXECUTING -> RESOLVED, RESOLVED_OUT_OF_ORDER or WOULD_RUN
                        -> QUEUED, behind dependencies that only the node's inputs revealed
                        -> DEFERRED -> QUEUED, whenever a remote task is collected
                        -> REMOTE, until a second step collects the result
           -> RESOLVED, FAILURE_IGNORED or DEFERRED, without a step
"""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping, Set
from enum import IntEnum, auto
from typing import Protocol

from nbdag.core.graph import Graph
from nbdag.core.interrupts import is_cancellation
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.requests import RunReport, RunRequest
from nbdag.core.states import TaskState, TaskStatus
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
from nbdag.engine.step_results import CacheMiss, Deferred, Finished, MissingDependencies, Submitted

MAX_INPUT_RESOLUTION_ATTEMPTS = 50
MAX_DEFERRED_NODES = 64  # Once this many nodes are deferred, no queued node may start before them.


class NodePhase(IntEnum):
    """A node's scheduling state within one run."""

    QUEUED = auto()
    EXECUTING = auto()
    DEFERRED = auto()  # The node waits for an unfinished predecessor.
    REMOTE = auto()  # This run or an earlier one submitted the task to a runner.
    RESOLVED = auto()  # This run has nothing more to do for the node.
    # The node finished before a predecessor, whose result may still make the node stale.
    RESOLVED_OUT_OF_ORDER = auto()
    WOULD_RUN = auto()  # A preview cannot restore the task, so the states of its descendants are unknown.
    # The node failed but blocks no other node, because it is in the request's `expected_failures`, or because
    # the user executed a later cell after the failure.
    FAILURE_IGNORED = auto()


ALL_PHASES = tuple(NodePhase)
PENDING_PHASES = frozenset({NodePhase.QUEUED, NodePhase.DEFERRED, NodePhase.REMOTE})
RESOLVED_PHASES = frozenset(NodePhase) - PENDING_PHASES - {NodePhase.EXECUTING}


class NodeStatuses(Protocol):
    """The scheduler's read-only view of the engine's state."""

    @property
    def graph(self) -> Graph: ...

    @property
    def outdated_keys(self) -> Set[str]: ...

    def get_status(self, key: str) -> TaskStatus: ...


class Scheduler:
    """The scheduling state of one run, and the report that the run accumulates."""

    def __init__(
        self,
        statuses: NodeStatuses,
        request: RunRequest,
        plan: RunPlan,
        remote_keys: Iterable[str],
        unreported_failures: Mapping[str, BaseException],
    ) -> None:
        """Queue the nodes of `plan`.

        `remote_keys` are the tasks that an earlier run submitted to a runner and did not collect.
        `unreported_failures` holds the errors of such tasks that no cell has raised yet.
        """
        self.report = RunReport()
        self.unreported_failures = dict(unreported_failures)
        self._statuses = statuses
        self._graph = statuses.graph
        self._request = request
        self._plan = plan
        self._is_for_one_cell = request.is_cell_execution or request.collects_remote_only
        self._force_reasons = dict(plan.force_reasons)
        self._phases: dict[str, NodePhase] = {}
        # An index over `_phases`, which only `_set_phase` changes. The inner dicts are ordered sets.
        self._keys_by_phase: dict[NodePhase, dict[str, None]] = {phase: {} for phase in ALL_PHASES}
        self._queue: list[tuple[int, str]] = []  # a heap of the queued nodes
        self._current_key: str | None = None  # This is the node whose instruction the caller is carrying out.
        self._is_queue_blocked = False  # If this is True, no queued node may start before the deferred nodes.
        self._blocking_failure_key: str | None = None
        self._resolution_attempts: dict[str, int] = {}
        for key in remote_keys:
            self._set_phase(key, NodePhase.REMOTE)
        self._enqueue_nodes(plan.keys)

    def start(self) -> Instruction | None:
        return self._select_instruction()

    def handle_event(self, event: SchedulerEvent) -> Instruction | None:
        """Apply the answer to the previous instruction, and return the next instruction."""
        if isinstance(event, RemotePolled):
            return self._handle_poll(event.collectable_key)
        key = self._current_key
        assert key is not None
        match event:
            case Finished():
                self.record_finished_node(key, event)
            case MissingDependencies():
                self._requeue_after_dependencies(key, event.keys)
            case Deferred():
                self._defer_node(key, blocks_queue=self._is_barrier(key))
            case Submitted():
                self._set_phase(key, NodePhase.REMOTE)
            case CacheMiss():
                self._set_phase(key, NodePhase.WOULD_RUN)
                if self._graph.nodes[key].is_task:
                    self.report.statuses[key] = self._statuses.get_status(key)
            case NoConflict():
                # The node is a plain cell that the shell is about to execute, so the run has no phase for it.
                del self._keys_by_phase[self._phases.pop(key)][key]
        self._current_key = None
        return self._select_instruction()

    def handle_interrupt(self, interrupt: BaseException) -> str | None:
        """End the run. Return the key of the node to which `interrupt` is attributed, or None."""
        self.report.interrupted = True
        key = self._current_key or next(iter(self._keys_by_phase[NodePhase.REMOTE]), None)
        if not key and self._queue and self._graph.nodes[self._queue[0][1]].is_task:
            key = self._queue[0][1]
        if key:
            self.report.errors.setdefault(key, interrupt)
            if self._graph.nodes[key].is_task:
                self.report.statuses.setdefault(key, TaskStatus(TaskState.CANCELLED, reasons.Interrupted()))
        return key

    def record_finished_node(self, key: str, finished: Finished) -> None:
        """Add the node to the report, and requeue the nodes that its result made stale."""
        report = self.report
        state = finished.status.state
        was_remote = self._phases.get(key) is NodePhase.REMOTE
        self._force_reasons.pop(key, None)
        self.unreported_failures.pop(key, None)
        if self._graph.nodes[key].is_task:
            report.statuses[key] = finished.status
        elif state is not TaskState.SKIPPED and state is not TaskState.BLOCKED:
            report.replayed_cells.append(key)
        if finished.error or state is TaskState.CANCELLED:
            report.interrupted |= state is TaskState.CANCELLED or is_cancellation(finished.error)
            if key in self._request.expected_failures and not report.interrupted:
                self._requeue_stale_out_of_order_nodes()
                self._set_phase(key, NodePhase.FAILURE_IGNORED)
                return
            self._record_failure(key, finished.error or KeyboardInterrupt(), was_remote)
        self._requeue_stale_out_of_order_nodes()
        self._resolve_node(key, has_finished=True)
        if was_remote and state is TaskState.STALE and key in self._plan.keys:
            self._enqueue_nodes([key])  # the task was edited while it ran, and this run needs its result

    def finish_run(self) -> None:
        """Add the tasks that the run did not reach to the report, as cancelled."""
        if unreached := [*self._keys_by_phase[NodePhase.QUEUED], *self._keys_by_phase[NodePhase.DEFERRED]]:
            for key in self._graph.sort_keys(unreached):
                is_due = key in self._plan.targets or key in self._statuses.outdated_keys
                if is_due and self._graph.nodes[key].is_task:
                    self.report.statuses[key] = TaskStatus(TaskState.CANCELLED, reasons.RunInterrupted())

    def get_phase(self, key: str) -> NodePhase | None:
        """Return None for a node that is no part of the run."""
        return self._phases.get(key)

    def is_resolved(self, key: str) -> bool:
        return self._phases.get(key) in RESOLVED_PHASES

    def count_resolved_nodes(self) -> int:
        return sum(map(RESOLVED_PHASES.__contains__, self._phases.values()))

    def get_ignored_failures(self) -> Collection[str]:
        return self._keys_by_phase[NodePhase.FAILURE_IGNORED]

    def get_force_reason(self, key: str) -> Reason | None:
        return self._force_reasons.get(key)

    def find_blocking_failure(self, key: str) -> str | None:
        """Return the key of a failed node before `key` that blocks all later nodes, or None.

        Such a node is a failed plain cell, if the plan has `stops_at_failed_plain_cell`, or a cell whose
        writes are unknown because of a syntax error.
        """
        failed_key = self._blocking_failure_key
        if failed_key and self._graph.index_by_key[key] > self._graph.index_by_key[failed_key]:
            return failed_key
        return None

    def list_unfinished_predecessors(self, key: str) -> list[str]:
        """Return the remote and deferred nodes that precede `key` in execution order."""
        if not (remote_keys := self._keys_by_phase[NodePhase.REMOTE]):
            return []
        index_by_key = self._graph.index_by_key
        return [
            other
            for other in (*remote_keys, *self._keys_by_phase[NodePhase.DEFERRED])
            if index_by_key[other] < index_by_key[key]
        ]

    def has_independent_task(self, key: str) -> bool:
        """Return whether a task near the head of the queue could run at the same time as `key`."""
        dependents = {key}
        for _, other in heapq.nsmallest(MAX_DEFERRED_NODES, self._queue):
            if not dependents.isdisjoint(self._graph.get_parents(other)):
                dependents.add(other)
            elif self._graph.nodes[other].is_task and (
                self._is_unreached_target(other)
                or (self._is_outdated(other) and not self._is_ignorable_failure(other))
            ):
                return True
        return False

    def _set_phase(self, key: str, phase: NodePhase) -> None:
        if previous_phase := self._phases.get(key):
            del self._keys_by_phase[previous_phase][key]
        self._phases[key] = phase
        self._keys_by_phase[phase][key] = None

    def _enqueue_nodes(self, keys: Iterable[str]) -> None:
        for key in keys:
            if self._phases.get(key) not in PENDING_PHASES:
                self._push_node(key)

    def _push_node(self, key: str) -> None:
        self._set_phase(key, NodePhase.QUEUED)
        heapq.heappush(self._queue, (self._graph.index_by_key[key], key))

    def _defer_node(self, key: str, blocks_queue: bool) -> None:
        self._set_phase(key, NodePhase.DEFERRED)
        if blocks_queue or len(self._keys_by_phase[NodePhase.DEFERRED]) >= MAX_DEFERRED_NODES:
            self._is_queue_blocked = True

    def _resolve_node(self, key: str, has_finished: bool) -> None:
        is_out_of_order = has_finished and self.list_unfinished_predecessors(key)
        self._set_phase(key, NodePhase.RESOLVED_OUT_OF_ORDER if is_out_of_order else NodePhase.RESOLVED)

    def _select_instruction(self) -> Instruction | None:
        if self.report.interrupted:
            return None
        if self._keys_by_phase[NodePhase.REMOTE]:
            return self._make_poll_instruction(wait=False)
        while self._queue:
            if instruction := self._dequeue_node():
                return instruction
        return None

    def _make_poll_instruction(self, wait: bool) -> PollRemote:
        return PollRemote(self._queue[0][0] if self._queue else math.inf, wait)

    def _handle_poll(self, collectable_key: str | None) -> Instruction | None:
        deferred_keys = self._keys_by_phase[NodePhase.DEFERRED]
        if collectable_key is not None:
            self._is_queue_blocked = False
            for key in list(deferred_keys):
                self._push_node(key)
            self._current_key = collectable_key
            return ExecuteNode(collectable_key)
        if self._queue and not self._is_queue_blocked:
            return self._dequeue_node() or self._make_poll_instruction(wait=False)
        if deferred_keys or any(map(self._must_wait_for_task, self._keys_by_phase[NodePhase.REMOTE])):
            return self._make_poll_instruction(wait=True)
        return None

    def _must_wait_for_task(self, key: str) -> bool:
        if self._request.detaches_parallel_tasks and self._graph.nodes[key].options.parallel:
            return False
        return key in self._plan.keys or not self._is_for_one_cell

    def _dequeue_node(self) -> Instruction | None:
        """Remove the first queued node, and return its instruction if it needs one."""
        key = heapq.heappop(self._queue)[1]
        unfinished = self.list_unfinished_predecessors(key)
        if unfinished and not self._graph.get_parents(key).keys().isdisjoint(unfinished):
            is_plain_cell = not self._graph.nodes[key].is_task
            self._defer_node(key, blocks_queue=is_plain_cell and key in self._statuses.outdated_keys)
            return None
        if self._is_executed_by_caller(key):
            self._begin_step(key)
            return CheckConflicts(key)
        if not self._is_unreached_target(key):
            if (error := self.unreported_failures.pop(key, None)) and self._is_for_one_cell:
                self.report.errors[key] = error
            if self._is_ignorable_failure(key):
                self._set_phase(key, NodePhase.FAILURE_IGNORED)
                return None
            if not self._is_outdated(key):
                self._resolve_node(key, has_finished=bool(unfinished) and self._has_finished(key))
                return None
        self._begin_step(key)
        if would_run_keys := self._keys_by_phase[NodePhase.WOULD_RUN]:
            for parent in self._graph.get_parents(key):
                if parent in would_run_keys:
                    return MarkWouldRun(key, reasons.ParentWouldRun(self._graph.nodes[parent].label))
        return ExecuteNode(key)

    def _begin_step(self, key: str) -> None:
        self._current_key = key
        self._set_phase(key, NodePhase.EXECUTING)

    def _is_executed_by_caller(self, key: str) -> bool:
        return self._request.collects_remote_only and key in self._request.targets

    def _is_barrier(self, key: str) -> bool:
        """Return whether no later node may start before node `key`.

        That holds for a plain cell, which may be a check such as an assertion that is meant to stop later
        cells.
        """
        return not self._graph.nodes[key].is_task or self._is_executed_by_caller(key)

    def _has_finished(self, key: str) -> bool:
        return key in self.report.statuses or key in self.report.replayed_cells

    def _is_unreached_target(self, key: str) -> bool:
        return key in self._plan.targets and not self._has_finished(key)

    def _is_outdated(self, key: str) -> bool:
        return key in self._statuses.outdated_keys and key not in self.report.errors

    def _is_ignorable_failure(self, key: str) -> bool:
        return (
            self._request.ignores_earlier_failure(key)
            and self._statuses.get_status(key).state is TaskState.FAILED
            and key not in self.report.errors
        )

    def _requeue_after_dependencies(self, key: str, dependencies: Set[str]) -> None:
        self._resolution_attempts[key] = self._resolution_attempts.get(key, 0) + 1
        if self._resolution_attempts[key] > MAX_INPUT_RESOLUTION_ATTEMPTS:
            raise RuntimeError(f"the inputs of {key!r} could not be brought up to date")
        if dependencies.isdisjoint(self.list_unfinished_predecessors(key)):
            self._push_node(key)
            self._enqueue_nodes(self._graph.find_ancestors([*dependencies, key]))
            self._enqueue_nodes(self._list_writers_affected_by_rebuild(key, dependencies))
        else:
            self._defer_node(key, blocks_queue=True)

    def _list_writers_affected_by_rebuild(self, key: str, dependencies: Set[str]) -> list[str]:
        """Return the nodes before `key` that may hold or have mutated objects that `dependencies` recreate.

        For example, a dependency recreates `df`, to which another cell above `key` had added a column. That
        cell must be executed again even if `key` does not depend on it, because the nodes after `key` expect
        the column.
        """
        graph, get_status = self._graph, self._statuses.get_status
        rebuilt_keys = [
            other for other in dependencies if type(get_status(other).reason) is reasons.ValueNeededAgain
        ]
        return [
            other
            for other in graph.find_descendants(rebuilt_keys)
            if graph.index_by_key[other] < graph.index_by_key[key]
            and type(get_status(other).reason) is reasons.ParentOutdated
            and graph.get_writes(other)
        ]

    def _record_failure(self, key: str, error: BaseException, was_remote: bool) -> None:
        if was_remote and self._is_for_one_cell and key not in self._plan.keys:
            self.unreported_failures[key] = error  # the executing cell does not depend on this task
        else:
            self.report.errors[key] = error
        node = self._graph.nodes[key]
        is_guard = not node.is_task and self._plan.stops_at_failed_plain_cell
        if is_guard or (isinstance(error, SyntaxError) and not node.def_use.writes):
            self._blocking_failure_key = key

    def _requeue_stale_out_of_order_nodes(self) -> None:
        for key in list(self._keys_by_phase[NodePhase.RESOLVED_OUT_OF_ORDER]):
            if self._statuses.get_status(key).state is TaskState.STALE:
                self.report.statuses.pop(key, None)
                self._push_node(key)
