"""Stop keeping a value alive once a later node has rebound or deleted its name.

A node that needs the value again restores it from the store, loads it from a spill file, or recomputes it. A
value stays in memory only if a task uses it, it is neither stored nor spilled, and recomputing it would have
a side effect or give another value.
"""

from collections.abc import Iterator

from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue, VariableVersion
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.storage_cost import STORAGE_COST_MARGIN_SECONDS, WRITE_BYTES_PER_SECOND, is_repeatable
from nbdag.serialization.array_predicates import is_array, is_array_or_frame
from nbdag.serialization.memory_regions import get_memory_region, regions_overlap
from nbdag.serialization.snapshot import Namespace
from nbdag.serialization.snapshot_cache import evict_released_values, take_snapshot
from nbdag.store.directories import get_cache_directory


def release_superseded_versions(
    state: EngineState, namespace: Namespace, user_namespace: Namespace | None, name: str, result: NodeResult
) -> None:
    """Release the object that `name` had before `result` rebound it, and the undo data of its mutations."""
    key = result.node.key
    if not any(state.graph.iter_writers(name, key)):  # Most names are bound only once.
        return
    history = list(iter_object_versions(state, name, key))
    if not history or not history[0][1].is_releasable:
        return
    value = history[0][1].value
    is_final = state.are_predecessors_final(key)
    if not is_final and not _ensure_recoverable(history, namespace, user_namespace):
        return
    is_mutated = history[0][1].is_mutation
    for writer, version in history:
        # An unmutated object keeps a weak reference, so that it can be reused while another variable holds
        # it. A mutated object does not, because its earlier states cannot be recovered once the undo data is
        # freed.
        version.release_value(keeps_weak_reference=not is_mutated)
        if is_final:
            _release_result_alias(state, namespace, writer, value)
    if is_mutated and _drop_weak_references(state, value):
        for writer, _ in history:
            mutated_versions = [other for other in writer.versions.values() if other.is_mutation]
            if mutated_versions and all(other.value is ReleasedValue for other in mutated_versions):
                writer.discard_mutation()
    digests = {digest for writer, _ in history if writer.entry for digest in writer.entry.blob_digests}
    evict_released_values(namespace, digests, result.entry.blob_digests if result.entry else ())


def _drop_weak_references(state: EngineState, value: object) -> bool:
    """Drop the weak references to `value`, and return True.

    If a version holds a strong reference, the undo data of `value` is still needed, so change nothing and
    return False.
    """
    versions = [
        version
        for result in state.node_results.values()
        for version in result.versions.values()
        if version.value is value
    ]
    if any(version.reference is value for version in versions):
        return False
    for version in versions:
        version.release_value(keeps_weak_reference=False)
    return True


def iter_object_versions(
    state: EngineState, name: str, key: str
) -> Iterator[tuple[NodeResult, VariableVersion]]:
    """Yield the versions of `name` before node `key`, newest first, each with the result that made it.

    The iteration passes through mutations, and ends at the version that assigned the object to `name`.
    """
    for writer in state.graph.iter_writers(name, key):
        if (result := state.node_results.get(writer)) and (version := result.versions.get(name)):
            yield result, version
            if not version.is_mutation:
                return


def list_using_results(state: EngineState, name: str, key: str) -> list[NodeResult]:
    """Return the result that created the value of `name` before node `key`, and those that then read `name`.

    Return an empty list unless the execution sequence determines that value.
    """
    if not (history := list(iter_object_versions(state, name, key))):
        return []
    creator, version = history[-1]
    if not state.sequence.determines_version(version):
        return []
    later_results = (result for result in state.node_results.values() if result.serial > creator.serial)
    return [creator, *(result for result in later_results if name in result.input_versions)]


def _ensure_recoverable(
    history: list[tuple[NodeResult, VariableVersion]], namespace: Namespace, user_namespace: Namespace | None
) -> bool:
    """Return whether each version in `history` that a task uses can be restored or recomputed.

    The newest version is written to a spill file if it is the only one that the store lacks.
    """
    unstored = [
        (result, version)
        for result, version in history
        if version.is_used_by_task and not (result.entry or version.load_value)
    ]
    if not unstored:
        return True
    records = [result.record for result, _ in unstored if result.record and not result.error]
    can_recompute = len(records) == len(unstored) and all(map(is_repeatable, records))
    if unstored != history[:1]:
        return can_recompute
    version = history[0][1]
    write_seconds = version.size_bytes / WRITE_BYTES_PER_SECOND
    if can_recompute and write_seconds > records[0].duration_seconds + STORAGE_COST_MARGIN_SECONDS:
        return True
    return _spill_version(version, namespace, user_namespace) or can_recompute


def _spill_version(version: VariableVersion, namespace: Namespace, user_namespace: Namespace | None) -> bool:
    """Write the value of `version` to a temporary file, and return whether that succeeded.

    The value is written only if it is an unchanged array or DataFrame that shares no object or memory with
    other values, because a copy that is loaded from the file would not share them.
    """
    value = version.value
    if not is_array_or_frame(value) or (is_array(value) and value.base is not None):
        return False
    from nbdag.engine.state.spill_files import spill_value  # deferred for start-up time
    from nbdag.execute.read_only_arrays import is_flat_array_or_dataframe

    snapshot = take_snapshot(value, user_namespace)
    if (
        snapshot.digest != version.digest
        or snapshot.needs_round_trip_check
        or not is_flat_array_or_dataframe(snapshot)
    ):
        return False
    live_regions = [get_memory_region(other) for other in namespace.values() if is_array(other)]
    if snapshot.unverified_objects or regions_overlap(snapshot.memory_regions, live_regions):
        return False
    version.load_value = spill_value(snapshot, get_cache_directory())
    return version.load_value is not None


def _release_result_alias(
    state: EngineState, namespace: Namespace, result: NodeResult, value: object
) -> None:
    """Release the result of a task whose last expression is `value`, unless a node reads the result."""
    version, name = result.versions.get(RESULT_NAME), result.node.result_variable
    if version and version.value is value and not state.graph.get_readers(name):
        if result.versions.get(name) is version and namespace.get(name) is value:
            del namespace[name]
        version.release_value(keeps_weak_reference=False)
