"""The ordered rules that make a result stale. The first rule that applies gives the reason.

The rules decide only what is displayed and which nodes a run visits. Fingerprints decide what is reused.
"""

from collections.abc import Mapping
from typing import Protocol

from nbdag.core.graph import Graph
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.states import TaskState, TaskStatus
from nbdag.engine.state.node_state import NodeResult, VariableVersion
from nbdag.execute.body import NodeBody

UNEXECUTED_STATES = frozenset({TaskState.STALE, TaskState.PENDING, TaskState.CANCELLED, TaskState.BLOCKED})


class StateView(Protocol):
    """The part of the engine's state that the rules read."""

    @property
    def graph(self) -> Graph: ...

    @property
    def bodies(self) -> Mapping[str, NodeBody]: ...

    @property
    def node_results(self) -> Mapping[str, NodeResult]: ...

    def get_status(self, key: str) -> TaskStatus: ...

    def find_visible_version(self, name: str, key: str) -> tuple[str | None, VariableVersion | None]: ...


def check_code_changed(state: StateView, result: NodeResult) -> Reason | None:
    node = state.graph.nodes[result.node.key]
    if node is not result.node and state.bodies[node.key].digest != result.code_digest:
        return reasons.CodeChanged()
    return reasons.HeaderChanged() if node.options != result.node.options else None


def check_invalidated(state: StateView, result: NodeResult) -> Reason | None:
    return result.invalidation_reason


def check_input_changed(state: StateView, result: NodeResult) -> Reason | None:
    key = result.node.key
    for name in state.graph.get_reads(key):
        current = state.find_visible_version(name, key)[1]
        previous = result.input_versions.get(name)
        if not current and not previous:
            continue
        if not current or not previous:
            return reasons.InputChanged(name)
        if current.serial != previous.serial:
            if current.digest is None or current.digest != previous.digest:
                return reasons.InputChanged(name)
            if previous.is_aliased:
                return reasons.InputRecreated(name)
    return None


def check_parent_reran(state: StateView, result: NodeResult) -> Reason | None:
    for parent, run_id in result.ordering_run_ids.items():
        parent_result = state.node_results.get(parent)
        if parent_result is None or parent_result.run_id != run_id:
            return reasons.ParentRan(parent)
    return None


def check_parent_stale(state: StateView, result: NodeResult) -> Reason | None:
    for parent in state.graph.get_parents(result.node.key):
        if (parent_state := state.get_status(parent).state) in UNEXECUTED_STATES:
            return reasons.ParentOutdated(state.graph.nodes[parent].label, parent_state.value)
    return None


STALENESS_RULES = (
    check_code_changed,
    check_invalidated,
    check_input_changed,
    check_parent_reran,
    check_parent_stale,
)


def find_staleness_reason(state: StateView, result: NodeResult) -> Reason | None:
    for rule in STALENESS_RULES:
        if reason := rule(state, result):
            return reason
    return None
