"""Compute which nodes a request includes, and which tasks bypass the cache."""

from collections.abc import Iterable, Set

from nbdag.core.graph import Graph
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.requests import RunMode, RunRequest
from nbdag.core.states import TaskState
from nbdag.engine.execution.external_invalidation import ExternalChangeMonitor
from nbdag.engine.scheduling.run_plan import RunPlan
from nbdag.engine.scheduling.setup_cells import is_implicit_dependency
from nbdag.engine.state.engine_state import EngineState


def build_collection_plan(graph: Graph, request: RunRequest, detached_tasks: Set[str]) -> RunPlan:
    """Plan a run that starts no task, and covers `request.targets` and their ancestors in `detached_tasks`.

    `detached_tasks` are the tasks that an earlier run left in a worker, and that are still uncollected or
    have an unreported failure.
    """
    return RunPlan((graph.find_ancestors(request.targets) & detached_tasks) | set(request.targets), set(), {})


def build_run_plan(
    state: EngineState, request: RunRequest, external_monitor: ExternalChangeMonitor, is_notebook: bool
) -> RunPlan:
    """Mark the tasks whose files, scripts or other external inputs have changed as stale, and plan the run.

    If `is_notebook` is false, the nodes are functions, which keep no values between runs. Every run then
    executes or restores all ancestors of its targets.
    """
    if request.refreshed_keys:
        return RunPlan(set(request.refreshed_keys), set(), {})
    graph = state.graph
    for key in state.script_tasks & graph.nodes.keys():
        from nbdag.engine.scheduling.script_reload import reload_script_if_changed

        reload_script_if_changed(state, key)
    index_by_key = graph.index_by_key
    force_reasons = _get_force_reasons(graph, request)
    targets = {*request.targets, *force_reasons}
    if not targets or (request.includes_plain_cells and not request.targets):
        targets.update(graph.task_names)
    last_target = max(targets, key=index_by_key.__getitem__, default=None)
    if is_notebook and last_target:
        external_monitor.invalidate_changed_tasks(last_target)
        external_monitor.invalidate_changed_versions(targets)

    keys = set(targets)
    includes_plain_cells = request.includes_plain_cells or not is_notebook
    if includes_plain_cells:
        is_whole_notebook = request.includes_plain_cells and not request.targets
        end_index = index_by_key[last_target] if last_target and not is_whole_notebook else len(index_by_key)
        keys.update(key for key in graph.execution_order[:end_index] if not graph.nodes[key].is_task)

    targets_ancestors = request.force or not is_notebook or request.mode is RunMode.VERIFY
    last_index = index_by_key[last_target] if last_target else 0
    outdated_predecessors = state.list_outdated_keys_before(last_index)
    if outdated_predecessors or targets_ancestors or not request.is_cell_execution:
        if is_notebook:
            # Before a task has run, the graph has no edge that shows whether the task will draw random
            # numbers or read a library's options. Every outdated earlier node that may change such state is
            # therefore included.
            keys.update(key for key in outdated_predecessors if is_implicit_dependency(state, key))
        keys |= graph.find_ancestors(keys - state.pinned_tasks)
        # A task that was never executed is omitted, because the user may have skipped it to avoid its writes.
        other_tasks = [
            key
            for key in outdated_predecessors
            if key not in keys and key in state.node_results and graph.nodes[key].is_task
        ]
        if is_notebook and other_tasks and not _are_ignored_failures(state, request, outdated_predecessors):
            from nbdag.engine.scheduling.possible_writers import find_possible_writers

            keys |= (writer_keys := find_possible_writers(state, other_tasks, keys - state.pinned_tasks))
            keys |= graph.find_ancestors(writer_keys - state.pinned_tasks)
    graph.validate_dependencies(keys)
    if targets_ancestors:
        targets.update(key for key in keys if graph.nodes[key].is_task or not is_notebook)
    if request.force:
        force_reasons = dict.fromkeys(targets, reasons.Forced())
    return RunPlan(keys, targets, force_reasons, includes_plain_cells)


def _are_ignored_failures(state: EngineState, request: RunRequest, keys: Iterable[str]) -> bool:
    """Return whether all of `keys` have failed and would not run again, even if the plan included them."""
    return all(
        request.ignores_earlier_failure(key) and state.get_status(key).state is TaskState.FAILED
        for key in keys
    )


def _get_force_reasons(graph: Graph, request: RunRequest) -> dict[str, Reason]:
    force_reasons: dict[str, Reason] = {task: reasons.RerunRequested() for task in request.rerun_tasks}
    if request.start_task:
        descendants = graph.find_descendants([request.start_task])
        if request.targets:
            descendants &= graph.find_ancestors(request.targets)
        reason = reasons.RerunFrom(request.start_task)
        force_reasons.update((key, reason) for key in descendants if graph.nodes[key].is_task)
    return force_reasons
