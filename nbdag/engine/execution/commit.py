"""Commit a node's result to the engine's state, the namespace and the undo log."""

from collections.abc import Collection, Mapping
from copy import replace
from typing import Any

from nbdag.core.graph import Graph, ReadWriteSet
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.secrets import SecretSet
from nbdag.core.states import SUCCESS_STATES, TaskState
from nbdag.engine.execution.reconfiguration import invalidate_reconfigured_tasks
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue, VariableVersion
from nbdag.engine.state.undo_log import UndoLog
from nbdag.engine.state.versioned_namespace import VersionedNamespace
from nbdag.engine.step_results import Finished
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.observe.process_state import ProcessState, SettingKey, detect_setting_changes
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.memory_regions import get_memory_region
from nbdag.serialization.sampling import take_affordable_snapshot
from nbdag.serialization.snapshot import is_small_scalar


def add_setting_versions(
    state: EngineState,
    result: NodeResult,
    initial_process_state: ProcessState,
    final_process_state: ProcessState,
) -> dict[SettingKey, Any]:
    """Add a version to `result` for each setting that has changed. Return the settings' previous values."""
    previous_settings, digests = detect_setting_changes(initial_process_state, final_process_state)
    for resource, digest in digests.items():
        result.versions[state.register_resource(resource)] = VariableVersion(UnboundValue, digest)
    return previous_settings


def commit_node_result(
    state: EngineState,
    variables: VersionedNamespace,
    undo_log: UndoLog | None,
    result: NodeResult,
    *,
    reads: tuple[str, ...],
    previous_settings: Mapping[SettingKey, Any],
    invalidated_keys: Collection[str],
) -> Finished:
    """Commit `result`, and refresh the statuses of its readers and of `invalidated_keys`."""
    key = result.node.key
    previous_result = state.node_results.get(key)
    previous_writes = state.graph.get_writes(key)
    if result.mutation:
        _add_alias_versions(state, variables, result)
        state.sequence.mark_mutation(result)
        if state.are_predecessors_final(key):
            result.mutation.discard_undo_data()
    _collect_secrets(state.secrets, result)
    read_write_set = _build_read_write_set(state.graph, result, reads)
    state.set_result(result, read_write_set)
    if variables.user_namespace is not None and not state.is_suppressing_events:
        state.sequence.append_result(result, previous_result, state.graph.index_by_key)
    variables.publish_versions(result, previous_result)
    if undo_log:
        undo_log.record_changes(result, previous_settings)
    status = result.status
    if reconfigured_keys := invalidate_reconfigured_tasks(state, key):
        invalidated_keys = [*invalidated_keys, *reconfigured_keys]
    may_have_executed_readers = len(state.node_results) > state.graph.index_by_key[key] + 1
    if may_have_executed_readers:
        from nbdag.engine.execution import indirect_readers  # deferred for start-up time

        invalidated_keys = [
            *invalidated_keys,
            *indirect_readers.invalidate_indirect_readers(state, result, variables.namespace),
            *indirect_readers.invalidate_container_readers(state, variables, result, previous_result),
        ]
    if may_have_executed_readers or previous_result or invalidated_keys:
        stale_count = state.propagate_result(
            key, {*previous_writes, *read_write_set.writes}, invalidated_keys
        )
        if stale_count and variables.user_namespace is not None and status.state in SUCCESS_STATES:
            status = replace(status, notes=(*status.notes, reasons.TasksBecameStale(stale_count)))
    state.set_status(key, status)
    return Finished(state.get_status(key), result.error)


def _collect_secrets(secrets: SecretSet, result: NodeResult) -> None:
    """Add the secrets that the node bound, since a later task may output a value derived from a secret."""
    if not result.node.is_task:
        secrets.add_source(result.node.source)
    if result.status.state is not TaskState.CACHED:
        # Restored values are not searched, because a result that holds a secret is never stored.
        for name, version in result.versions.items():
            secrets.add_variable(name, version.value)


def _build_read_write_set(graph: Graph, result: NodeResult, reads: tuple[str, ...]) -> ReadWriteSet:
    writes = tuple(filter(RESULT_NAME.__ne__, result.versions))
    if result.status.state in SUCCESS_STATES:
        return ReadWriteSet(reads, writes)
    # A node that failed or was skipped keeps the reads and writes that it would have made on success, so that
    # its edges stay in the graph.
    if result.status.state is TaskState.SKIPPED:
        expected = graph.get_read_write_set(result.node.key)
    else:
        expected = graph.infer_read_write_set(result.node)
    unbound = tuple(name for name in expected.writes if name not in result.versions)
    return ReadWriteSet(tuple(dict.fromkeys(reads + expected.reads)), writes + unbound, frozenset(unbound))


def _add_alias_versions(state: EngineState, variables: VersionedNamespace, result: NodeResult) -> None:
    """Add a version to `result` for every name whose value contains an object that the node mutated."""
    assert result.mutation
    for name, live_version in list(variables.live_versions.items()):
        if is_small_scalar(live_version.reference) or name in result.versions:
            continue
        if result.error and name in result.mutation.original_inputs:
            continue  # The failed task was only assumed to mutate this input, so later readers get no edge.
        version = state.find_visible_version(name, result.node.key)[1]
        if not version or (value := version.value) is UnboundValue or value is ReleasedValue:
            continue
        regions = [get_memory_region(value)] if is_array(value) else []
        if result.mutation.overlaps_objects(version.object_ids | {get_object_id(value)}, regions):
            alias = VariableVersion(value, is_mutation=True, object_ids=version.object_ids)
            alias.has_untracked_objects = version.has_untracked_objects
            if version.is_cheap_to_fingerprint:
                alias.update_from_snapshot(take_affordable_snapshot(value, variables.user_namespace))
            result.versions[name] = alias
            variables.bind_value(name, value)
