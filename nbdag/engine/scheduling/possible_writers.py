"""Select the outdated tasks that may write a file or a database which a run reads.

The graph has an edge for a write only after that write has been observed. An edit or a new input can make a
task write a file for the first time, so a task is assumed to write each file whose path it holds, unless its
code only reads that path. For a task that is costly to repeat, a file that it has read counts only if its
code shows a write.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import PurePath
from typing import Any

from msgspec import Struct, field

from nbdag.analysis.io_heuristics import iter_candidate_paths, looks_like_file
from nbdag.analysis.write_destinations import Destinations
from nbdag.engine.execution.write_inference import WriteInference, is_costly_to_repeat
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import ReleasedValue
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.observe import observations
from nbdag.serialization.connections import is_connection
from nbdag.serialization.snapshot_cache import take_snapshot


class _UsedData(Struct):
    """The files and databases that some nodes used when they last ran, and those that they now name."""

    paths: set[str] = field(default_factory=set)
    listed_directories: set[str] = field(default_factory=set)
    connection_ids: set[int] = field(default_factory=set)

    def add_node(self, state: EngineState, key: str) -> None:
        inputs = _get_inputs(state, key)
        self.connection_ids.update(map(id, filter(is_connection, inputs.values())))
        texts = [str(value) for value in inputs.values() if issubclass(type(value), str | PurePath)]
        texts += (
            text for unit in state.bodies[key].get_code_units(inputs) for text in unit.facts.string_literals
        )
        self.paths.update(map(os.path.abspath, filter(looks_like_file, iter_candidate_paths(texts))))
        if (result := state.node_results.get(key)) and (record := result.record):
            self.paths.update(observations.list_accessed_paths(record.observations))
            self.listed_directories.update(observations.list_listed_directories(record.observations))

    def is_changed_by(self, destinations: Destinations) -> bool:
        return destinations.includes_any(self.paths) or destinations.changes_any_listing(
            self.listed_directories
        )


def find_possible_writers(
    state: EngineState, task_keys: Iterable[str], run_keys: Collection[str]
) -> set[str]:
    """Return those of `task_keys` that may write a file or database that a later node in `run_keys` uses."""
    graph = state.graph
    candidate_keys = set(task_keys)
    reader_keys = set(run_keys)
    writer_keys: set[str] = set()
    later_data = _UsedData()
    first_index = min(map(graph.index_by_key.__getitem__, candidate_keys))
    for key in reversed(graph.execution_order[first_index:]):
        if key in candidate_keys and key not in reader_keys and _may_write(state, key, later_data):
            writer_keys.add(key)
            reader_keys |= graph.find_ancestors([key])
        if key in reader_keys:
            later_data.add_node(state, key)
    return writer_keys


def _may_write(state: EngineState, key: str, data: _UsedData) -> bool:
    """Return whether the node `key` holds a path or a connection of `data`, and may write through it."""
    if data == _UsedData():
        return False
    inputs = _get_inputs(state, key)
    inference = WriteInference(state.bodies[key], inputs)
    destinations = inference.infer_destinations()
    connections = list(filter(is_connection, inputs.values()))
    if connections and inference.may_write_database():
        if not data.connection_ids.isdisjoint(map(id, connections)):
            return True
        database = Destinations()
        for _, connection_state in take_snapshot(connections, None).connections:
            database.add_value(connection_state.database_paths)
        if data.is_changed_by(database):
            return True
    if (record := state.node_results[key].record) and is_costly_to_repeat(record):
        read_names = set(map(os.path.basename, observations.list_read_files(record.observations)))
        unread_paths = [path for path in data.paths if os.path.basename(path) not in read_names]
        return destinations.includes_any(unread_paths) or data.is_changed_by(
            inference.infer_explicit_destinations()
        )
    return data.is_changed_by(destinations)


def _get_inputs(state: EngineState, key: str) -> dict[str, Any]:
    """Return the values that the node `key` would read, except those that are not in memory."""
    names = filter(str.isidentifier, state.graph.infer_read_write_set(state.graph.nodes[key]).reads)
    return {
        name: version.value
        for name in names
        if (version := state.find_visible_version(name, key)[1])
        and version.value is not ReleasedValue
        and version.value is not UnboundValue
    }
