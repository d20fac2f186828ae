"""Describe a task's outputs as they are in memory, without loading, copying or fingerprinting a value."""

from msgspec import Struct

from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import ReleasedValue
from nbdag.execute.namespace_diff import UnboundValue


class LiveValue(Struct, frozen=True):
    value: object  # None if the value is not in memory
    is_in_memory: bool
    size_bytes: int
    mutator_label: str | None  # the label of a node that has mutated the value since the task ended


def get_live_values(state: EngineState, task: str) -> dict[str, LiveValue]:
    """Map each name that `task` bound or mutated to its value. The task's result is under `RESULT_NAME`."""
    result = state.node_results.get(task)
    if not result or not result.record:
        return {}
    mutator_labels = {
        id(version.value): later_result.node.label
        for later_result in reversed(state.node_results.values())
        if later_result.serial > result.serial
        for version in later_result.versions.values()
        if version.is_mutation
    }
    values = {}
    for name in (*result.record.output_digests, *result.record.mutated_input_digests):
        version = result.versions.get(name)
        if not version or (value := version.value) is UnboundValue:
            continue
        if value is ReleasedValue:
            values[name] = LiveValue(None, False, version.size_bytes, None)
        else:
            values[name] = LiveValue(value, True, version.size_bytes, mutator_labels.get(id(value)))
    return values
