"""Invalidate the executed tasks that use a changed module, database or object without an edge to it."""

from itertools import chain
from types import ModuleType

from nbdag.core.module_classification import is_library_namespace
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons.scheduling import InputChanged
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, VariableVersion
from nbdag.engine.state.versioned_namespace import VersionedNamespace
from nbdag.observe import observations
from nbdag.observe.context import ObservationContext
from nbdag.observe.database_access import SHARED_CONNECTIONS, may_write_database
from nbdag.observe.extension_points import get_loaded_entries
from nbdag.observe.observer_table import DATABASES_KEY, IMPORTS_KEY
from nbdag.serialization.snapshot import Namespace, Snapshot


def invalidate_indirect_readers(state: EngineState, writer: NodeResult, namespace: Namespace) -> list[str]:
    """Invalidate the tasks after `writer` that use what it changed, although no variable connects them.

    Such a task imports a user module that `writer` mutated, or queries a connection that a library keeps for
    the whole process. Return the invalidated keys.
    """
    writer_key = writer.node.key
    observer_keys = []
    if any(_is_user_module(version.value) for version in writer.versions.values()):
        observer_keys.append(IMPORTS_KEY)
    if not writer.node.is_task and _may_write_shared_connection(state, writer_key, namespace):
        observer_keys.append(DATABASES_KEY)
    index_by_key = state.graph.index_by_key
    invalidated_keys = []
    for key, result in state.node_results.items() if observer_keys else ():
        if result.record and not result.invalidation_reason and index_by_key[key] > index_by_key[writer_key]:
            recorded = result.record.observations
            selected = {name: recorded[name] for name in observer_keys if name in recorded}
            if reason := next(observations.find_changes(selected), None):
                result.invalidate(reason)
                invalidated_keys.append(key)
    return invalidated_keys


def invalidate_container_readers(
    state: EngineState, variables: VersionedNamespace, writer: NodeResult, previous: NodeResult | None
) -> list[str]:
    """Invalidate the later readers of each large variable that holds an object which `writer` now mutates.

    The objects that the node's `previous` execution mutated count too. A variable that holds a mutated object
    normally gets a new version, but `VariableVersion.object_ids` lists only some objects of a large value.
    Such a value is searched here, because that is too slow to do for every mutation.
    """
    mutations = [_list_mutated_versions(result) for result in (writer, previous)]
    new_digests, previous_digests = ({name: version.digest for name, version in pairs} for pairs in mutations)
    if new_digests == previous_digests and all(new_digests.values()):
        return []
    mutated_ids = set(writer.mutation.object_ids if writer.mutation else ())
    for _, mutated in chain(*mutations):
        mutated_ids.update(mutated.object_ids, [get_object_id(mutated.value)])
    graph, writer_key = state.graph, writer.node.key
    invalidated_keys = []
    for name, live_version in variables.live_versions.items():
        if not live_version.has_untracked_objects or name in writer.versions:
            continue
        readers = [
            state.node_results[key]
            for key in graph.list_reached_readers(name, writer_key)
            if key in state.node_results and not state.node_results[key].invalidation_reason
        ]
        version = state.find_visible_version(name, writer_key)[1]
        if readers and version and _holds_any_object(version.value, mutated_ids, variables.user_namespace):
            for reader in readers:
                reader.invalidate(InputChanged(name))
                invalidated_keys.append(reader.node.key)
    return invalidated_keys


def _list_mutated_versions(result: NodeResult | None) -> list[tuple[str, VariableVersion]]:
    return [pair for pair in result.versions.items() if pair[1].is_mutation] if result else []


def _holds_any_object(value: object, object_ids: set[int], user_namespace: Namespace | None) -> bool:
    from nbdag.serialization.traversal import take_traversed_snapshot  # deferred for start-up time

    snapshot = take_traversed_snapshot(Snapshot(value, None), user_namespace, lists_all_objects=True)
    return not object_ids.isdisjoint(map(get_object_id, snapshot.mutable_objects))


def _is_user_module(value: object) -> bool:
    return type(value) is ModuleType and not is_library_namespace(vars(value))


def _may_write_shared_connection(state: EngineState, key: str, namespace: Namespace) -> bool:
    if not (shared_connections := get_loaded_entries(SHARED_CONNECTIONS)):
        return False
    context = ObservationContext(key, state.bodies[key].get_code_units(namespace), {})
    return any(shared.is_used(context) for shared in shared_connections.values()) and any(
        call.is_result_discarded and may_write_database(call)
        for unit in context.code_units
        for call in unit.facts.calls
    )
