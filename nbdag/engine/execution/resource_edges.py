"""List the files and settings through which a task depends on the nodes before it."""

import os

from nbdag.engine.state.engine_state import EngineState
from nbdag.observe import observations
from nbdag.observe.observations import Observations
from nbdag.observe.resources import Resource, ResourceType


def list_read_labels(state: EngineState, key: str, recorded: Observations) -> list[str]:
    """Return the labels of the resources that the node `key` reads.

    A label is the name under which a file or a setting has edges in the graph, as a variable does. If the
    node listed a directory, checked that paths exist or read very many files, one of those paths gets a label
    only if an earlier node wrote it. At most one such path is returned for each earlier node, which is enough
    for an edge from that node. Changes to the remaining paths are detected by polling, in
    `ExternalChangeMonitor`.
    """
    graph = state.graph
    labels = list(map(state.register_resource, observations.list_read_resources(recorded)))
    paths = set(observations.list_accessed_paths(recorded)).difference(
        observations.list_written_files(recorded)
    )
    labels_by_writer: dict[str, str] = {}
    for label in sorted(Resource(ResourceType.FILE, path).label for path in paths):
        if writer := next(graph.iter_writers(label, key), None):
            labels_by_writer.setdefault(writer, label)
    for directory in _list_ancestor_directories(paths):
        label = Resource(ResourceType.FILE, directory).label
        if (writer := next(graph.iter_writers(label, key), None)) and _has_replaced_directory(
            state, writer, directory
        ):
            labels_by_writer.setdefault(writer, label)
    if prefixes := tuple(os.path.join(path, "") for path in observations.list_listed_directories(recorded)):
        for writer in graph.execution_order[: graph.index_by_key[key]]:
            for label in graph.get_writes(writer):
                if writer not in labels_by_writer and _is_file_under(label, prefixes):
                    labels_by_writer[writer] = label
    return list(dict.fromkeys([*labels, *labels_by_writer.values()]))


def _list_ancestor_directories(paths: set[str]) -> list[str]:
    ancestors: set[str] = set()
    for path in paths:
        while (path := path.rpartition(os.sep)[0]) and path not in ancestors:
            ancestors.add(path)
    return sorted(ancestors)


def _has_replaced_directory(state: EngineState, writer_key: str, directory: str) -> bool:
    """Return whether the node `writer_key` made `directory` a symbolic link, or renamed a directory to it.

    The node then determines every file below `directory`, unlike a node that only created the directory.
    """
    result = state.node_results.get(writer_key)
    observation = result and result.record and observations.get_file_observation(result.record.observations)
    return os.path.islink(directory) or bool(
        observation and directory in observation.get("replaced_paths", ())
    )


def _is_file_under(label: str, prefixes: tuple[str, ...]) -> bool:
    return not label.isidentifier() and os.path.abspath(label).startswith(prefixes) and os.path.exists(label)
