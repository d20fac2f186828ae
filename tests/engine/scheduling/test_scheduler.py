"""The scheduler's transitions, driven by events with no process, store or clock."""

import ast
import math

import pytest

from nbdag.analysis.def_use import analyze_def_use
from nbdag.core.node import Node
from nbdag.core.reasons.scheduling import FirstRun, ParentWouldRun
from nbdag.core.requests import RunRequest
from nbdag.core.states import TaskState, TaskStatus
from nbdag.engine.scheduling.messages import ExecuteNode, MarkWouldRun, PollRemote, RemotePolled
from nbdag.engine.scheduling.run_plan import RunPlan
from nbdag.engine.scheduling.scheduler import MAX_INPUT_RESOLUTION_ATTEMPTS, NodePhase, Scheduler
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.step_results import CacheMiss, Finished, MissingDependencies, Submitted

SOURCES = {"parent": "x = 1", "child": "y = x", "other": "z = 1"}
RAN = Finished(TaskStatus(TaskState.RAN))


@pytest.fixture
def state():
    state = EngineState()
    for key, source in SOURCES.items():
        node = Node(key, analyze_def_use(ast.parse(source)))
        state.graph.put_node(node)
        state.register_body(node, None)
    return state


def create_scheduler(state, keys=tuple(SOURCES), remote_keys=(), **request):
    return Scheduler(state, RunRequest(**request), RunPlan(set(keys), set(), {}), remote_keys, {})


def test_missing_dependency_runs_before_node_is_retried(state):
    scheduler = create_scheduler(state, ["child"])
    assert scheduler.start() == ExecuteNode("child")
    assert scheduler.handle_event(MissingDependencies({"parent"})) == ExecuteNode("parent")
    assert scheduler.handle_event(RAN) == ExecuteNode("child")
    assert scheduler.handle_event(RAN) is None


def test_unresolvable_inputs_raise_error(state):
    scheduler = create_scheduler(state, ["other"])
    scheduler.start()
    for _ in range(MAX_INPUT_RESOLUTION_ATTEMPTS):
        scheduler.handle_event(MissingDependencies(set()))
    with pytest.raises(RuntimeError, match="inputs of 'other'"):
        scheduler.handle_event(MissingDependencies(set()))


def test_independent_task_overtakes_remote_task_and_is_requeued_if_stale(state):
    scheduler = create_scheduler(state)
    scheduler.start()
    assert scheduler.handle_event(Submitted()) == PollRemote(1, wait=False)
    assert scheduler.handle_event(RemotePolled(None)) == PollRemote(2, wait=False)
    assert scheduler.get_phase("child") is NodePhase.DEFERRED
    assert scheduler.handle_event(RemotePolled(None)) == ExecuteNode("other")
    scheduler.handle_event(RAN)
    assert scheduler.get_phase("other") is NodePhase.RESOLVED_OUT_OF_ORDER
    assert scheduler.handle_event(RemotePolled(None)) == PollRemote(math.inf, wait=True)
    assert scheduler.handle_event(RemotePolled("parent")) == ExecuteNode("parent")
    state.set_status("other", TaskStatus(TaskState.STALE))
    assert scheduler.handle_event(RAN) == ExecuteNode("child")
    assert scheduler.handle_event(RAN) == ExecuteNode("other")


def test_preview_miss_propagates_to_child(state):
    scheduler = create_scheduler(state)
    scheduler.start()
    assert scheduler.handle_event(CacheMiss(FirstRun())) == MarkWouldRun("child", ParentWouldRun("parent"))


def test_cell_execution_ignores_earlier_failure(state):
    state.set_status("parent", TaskStatus(TaskState.FAILED))
    scheduler = create_scheduler(state, ["parent", "child"], is_cell_execution=True)
    assert scheduler.start() == ExecuteNode("child")
    assert scheduler.get_phase("parent") is NodePhase.FAILURE_IGNORED


def test_unrelated_remote_failure_is_left_unreported(state):
    scheduler = create_scheduler(state, ["other"], ["parent"], is_cell_execution=True)
    scheduler.start()
    scheduler.handle_event(RemotePolled("parent"))
    error = ValueError()
    assert scheduler.handle_event(Finished(TaskStatus(TaskState.FAILED), error)) == ExecuteNode("other")
    assert (scheduler.report.errors, scheduler.unreported_failures) == ({}, {"parent": error})


def test_interrupt_cancels_unreached_tasks(state):
    scheduler = create_scheduler(state)
    scheduler.start()
    assert scheduler.handle_interrupt(KeyboardInterrupt()) == "parent"
    scheduler.finish_run()
    states = {task: status.state for task, status in scheduler.report.statuses.items()}
    assert states == dict.fromkeys(["parent", "child", "other"], TaskState.CANCELLED)
