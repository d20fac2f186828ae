"""Extend a node's statically inferred reads and writes by those of its latest execution."""

from nbdag.core.graph import ReadWriteSet
from nbdag.engine.execution.resource_edges import list_read_labels
from nbdag.engine.result_cache import ResultCache
from nbdag.engine.state.engine_state import EngineState
from nbdag.execute.body import RESULT_NAME
from nbdag.observe import observations


def merge_observed_accesses(state: EngineState, key: str, cache: ResultCache | None) -> None:
    """Add the names that the latest execution of node `key` read and wrote to its accesses in the graph.

    If the node is a task that this process has not executed, and `cache` is given, the names come from the
    task's newest stored record.
    """
    if result := state.node_results.get(key):
        reads = list(result.input_versions)
        writes = list(result.versions)
    elif cache and state.graph.nodes[key].is_task and (newest := cache.find_newest_result(key)):
        record = newest.record
        state.set_duration_estimate(key, record.duration_seconds)
        reads = []
        if record.code_digest == state.bodies[key].digest:
            reads += record.input_digests
            reads += list_read_labels(state, key, record.observations)
        writes = [*record.output_digests, *record.mutated_input_digests]
        writes += map(state.register_resource, observations.get_written_data_digests(record.observations))
        writes += map(state.register_resource, observations.list_written_settings(record.observations))
    else:
        return
    inferred = state.graph.get_read_write_set(key)
    # A name occurs twice in `writes` if the task mutated its value and then rebound the name.
    conditional_writes = [
        name for name in dict.fromkeys(writes) if name != RESULT_NAME and name not in inferred.writes
    ]
    merged = ReadWriteSet(
        tuple(dict.fromkeys([*inferred.reads, *reads])),
        (*inferred.writes, *conditional_writes),
        inferred.conditional_writes.union(conditional_writes),
        inferred.has_star_import,
    )
    state.graph.update_read_write_set(key, merged)
