"""Decide from the states of its parents whether a node runs, is skipped or is blocked."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct

from nbdag.core.errors import format_suggestion
from nbdag.core.graph import Graph
from nbdag.core.options import TriggerRule
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.states import FAILURE_STATES, SUCCESS_STATES, TaskState
from nbdag.core.trigger_rules import evaluate_trigger_rule
from nbdag.engine.state.engine_state import EngineState
from nbdag.execute.body import RESULT_NAME


class SkipDecision(Struct, frozen=True):
    state: TaskState
    reason: Reason
    branches: frozenset[str] = frozenset()  # the branch tasks that caused the skip


def decide_skip(state: EngineState, key: str, ignored_failures: Collection[str]) -> SkipDecision | None:
    """Return why node `key` is skipped or blocked, or None if it runs.

    A parent in `ignored_failures` does not block the node.
    """
    graph, node = state.graph, state.graph.nodes[key]
    parents = graph.get_parents(key)
    for dependency in node.options.deps:
        is_branch = (
            graph.nodes[dependency].options.branch and state.get_status(dependency).state in SUCCESS_STATES
        )
        if is_branch and not _depends_on_selected_task(graph, key, get_selected_tasks(state, dependency)):
            return SkipDecision(
                TaskState.SKIPPED, reasons.NotSelectedByBranch(dependency), frozenset({dependency})
            )
    if node.options.trigger:
        parents = graph.find_task_parents(key)
        return _apply_trigger_rule(
            node.options.trigger, {parent: state.get_status(parent).state for parent in parents}
        )
    skipped_parents = []
    for parent in parents:
        status = state.get_status(parent)
        if status.state in FAILURE_STATES and parent not in ignored_failures:
            if status.state is TaskState.BLOCKED:
                return SkipDecision(TaskState.BLOCKED, status.reason)
            return SkipDecision(
                TaskState.BLOCKED, reasons.UpstreamFailure(graph.nodes[parent].label, status.state.value)
            )
        if status.state is TaskState.SKIPPED:
            skipped_parents.append(parent)
    for parent in skipped_parents:
        branches = state.node_results[parent].skipping_branches
        if parent in node.options.deps:
            ancestors = graph.find_ancestors_excluding(key, skipped_parents)
            if all(ancestors.isdisjoint(get_selected_tasks(state, branch)) for branch in branches):
                return SkipDecision(TaskState.SKIPPED, reasons.ParentSkipped(parent), branches)
            if not node.source and graph.nodes[parent].options.outputs is None:
                # The node is a function, whose parameter gets its default value if the parent was skipped.
                continue
        for name in parents[parent]:
            if name.isidentifier() and not state.find_visible_version(name, key)[1]:
                return SkipDecision(TaskState.SKIPPED, reasons.InputNotBound(name, parent), branches)
    return None


def _depends_on_selected_task(graph: Graph, key: str, selected_tasks: Collection[str]) -> bool:
    """Return whether `key` is in `selected_tasks`, or depends on one of them through a chain of `deps=`."""
    pending = [key]
    visited = {key}
    while pending:
        unvisited = {
            dependency for dependency in graph.nodes[pending.pop()].options.deps if dependency in graph.nodes
        } - visited
        visited |= unvisited
        pending += unvisited
    return not visited.isdisjoint(selected_tasks)


def get_selected_tasks(state: EngineState, branch: str) -> list[str]:
    version = state.node_results[branch].versions.get(RESULT_NAME) if branch in state.node_results else None
    return [name for name in _parse_branch_result(version and version.value) if name in state.graph.nodes]


def validate_branch_result(graph: Graph, branch: str, result: object) -> Exception | None:
    """Return an error unless `result` is None or names only tasks that list `branch` in `deps=`."""
    if not isinstance(result, str | list | tuple | set | frozenset | None):
        return TypeError(f"the branch {branch!r} must end with a task's name, a list of them or None")
    for name in _parse_branch_result(result):
        # An unknown name may be a later task whose cell this process has not executed yet.
        if not isinstance(name, str) or (
            name in graph.nodes and name not in graph.get_declared_dependents(branch)
        ):
            return ValueError(f"the branch {branch!r} chose {name!r}, which does not have deps={branch}")
        if name not in graph.nodes and graph.get_declared_dependents(branch):
            hint = format_suggestion(name, graph.get_declared_dependents(branch))
            return ValueError(f"the branch {branch!r} chose {name!r}, which is not a task.{hint}")
    return None


def _parse_branch_result(result: object) -> list[str]:
    if isinstance(result, str):
        return [result]
    return list(result) if isinstance(result, list | tuple | set | frozenset) else []


def _apply_trigger_rule(rule: TriggerRule, states: dict[str, TaskState]) -> SkipDecision | None:
    counts = Counter(states.values())
    succeeded = counts[TaskState.RAN] + counts[TaskState.CACHED]
    failed = counts[TaskState.FAILED]
    blocked = counts[TaskState.BLOCKED] + counts[TaskState.CANCELLED]
    action = evaluate_trigger_rule(
        rule, succeeded, failed, blocked, len(states) - succeeded - failed - blocked
    )
    if action == "run":
        return None
    return SkipDecision(
        TaskState.BLOCKED if action == "block" else TaskState.SKIPPED, reasons.TriggerRuleNotMet(rule.value)
    )
