"""Find the unstored outputs that must be recomputed before a cell changes a file that their task read.

For example, a restored task read `df` from `data.csv` and did not store `df`. Once a cell has overwritten
`data.csv`, running the task again would give another `df`. An audit event would come too late, because no
task can run while the cell is in the middle of a call.
"""

from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import ReleasedValue
from nbdag.observe.observations import list_read_files
from nbdag.serialization.snapshot import Namespace


def list_outputs_with_written_sources(
    state: EngineState, key: str, namespace: Namespace
) -> list[tuple[str, str]]:
    """Return each unstored output, with its task, if the task read a file that the cell `key` may change."""
    index_by_key = state.graph.index_by_key
    outputs = [
        (name, task, result.record, paths)
        for task in state.tasks_with_deferred_outputs
        if (result := state.node_results.get(task))
        and result.record
        and index_by_key[task] < index_by_key[key]
        and (paths := list_read_files(result.record.observations))
        for name in result.record.deferred_outputs
        if (version := result.versions.get(name)) and version.is_deferred and version.value is ReleasedValue
    ]
    if not outputs:
        return []
    # The import is deferred to reduce start-up time.
    from nbdag.engine.execution.write_inference import WriteInference, is_costly_to_repeat

    inference = WriteInference(state.bodies[key], namespace)
    possible, explicit = inference.infer_destinations(), inference.infer_explicit_destinations()
    return [
        (name, task)
        for name, task, record, paths in outputs
        if (explicit if is_costly_to_repeat(record) else possible).includes_any(paths)
    ]
