"""Handle deferred outputs, which a restored task leaves unbound until a cell reads them.

An output that could not be stored is recomputed by running its task when a cell reads the output. An output
that is slow to load stays in the store until then. If the graph already has a reader of an unstored output,
the task runs instead of being restored.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from nbdag.analysis.dynamic_names import iter_names_in_strings, may_read_any_name
from nbdag.analysis.magic_calls import IDENTIFIER_PATTERN
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.execution import UnstoredOutputRead
from nbdag.core.reasons.serialization import BorrowedMemory, CostlyFingerprint, UnserializableVariable
from nbdag.core.reasons.storage import CheaperToRecompute
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue, VariableVersion
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.job import Job
from nbdag.execute.record import ExecutionRecord
from nbdag.execute.result import ExecutionResult
from nbdag.execute.result_placeholders import ResultPlaceholder
from nbdag.observe.code_units import iter_function_code_units
from nbdag.observe.reachable_functions import find_called_functions
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.memory_regions import get_memory_region, regions_overlap
from nbdag.serialization.object_graph import ObjectBudgetError, find_reachable_objects
from nbdag.serialization.payloads import BlobReader, SerializedValue, deserialize_values
from nbdag.serialization.snapshot import Namespace, is_small_scalar

RESULT_HISTORY_NAMES = ("_", "__", "___", "Out")
OUTPUT_DICTIONARY_NAMES = ("Out", "_oh")
# Large buffers are stored outside the pickle, so a pickle of at least this size holds many small objects and
# is slow to load.
SLOW_PICKLE_BYTES = 1 << 18
MAX_SEARCHED_OBJECTS = 200_000


def find_reason_to_run_for_reader(
    state: EngineState, key: str, record: ExecutionRecord, needs_no_value: Callable[[str], bool]
) -> Reason | None:
    """Return why task `key` must run although `record` is valid: a node reads an output that `record` lacks.

    Return None if there is no such reader. A task for which `needs_no_value` returns True does not count as a
    reader, because it is expected to be restored by its sequence digest, without loading its inputs. A record
    with `requires_sequence` lacks its mutations too, so the task must also run if a later plain cell reads a
    value that may share state with a mutated input.
    """
    for name, cause in record.deferred_outputs.items():
        for reader in _list_readers(state, key, name):
            if not (state.graph.nodes[reader].is_task and needs_no_value(reader)):
                if type(cause) is CostlyFingerprint:
                    return CheaperToRecompute()
                variable = UnserializableVariable("" if name == RESULT_NAME else name, cause)
                return UnstoredOutputRead(variable, state.graph.nodes[reader].label)
    if record.requires_sequence and record.mutated_input_digests:
        graph = state.graph
        for name in _list_connected_names(state, key, record):
            for reader in graph.get_readers(name):
                if not graph.nodes[reader].is_task and graph.index_by_key[reader] > graph.index_by_key[key]:
                    return record.external_effects[0]
    return None


def find_slow_values(state: EngineState, job: Job, record: ExecutionRecord) -> list[SerializedValue]:
    """Return the stored values of `record` that are slow to load and can stay in the store for now.

    Such a value shares no object with an input or another output, and no node in the graph reads it.
    """
    return [
        serialized
        for serialized in record.serialized_values
        if len(serialized.pickle_bytes) >= SLOW_PICKLE_BYTES
        and job.user_namespace is not None
        and record.has_current_fingerprints
        and not serialized.referenced_inputs
        and len(serialized.names) == 1
        and (name := serialized.names[0]).isidentifier()
        and name != record.result_alias
        and not _list_readers(state, job.node.key, name)
    ]


def create_deferred_versions(
    state: EngineState,
    job: Job,
    record: ExecutionRecord,
    slow_values: Iterable[SerializedValue],
    read_blobs: BlobReader,
) -> dict[str, VariableVersion]:
    """Return unbound versions for the unstored outputs of `record`, and for `slow_values`.

    The versions have no digests, because a digest alone is not enough for a reader's cache key. That key also
    covers which inputs share objects, which is known only once the values are loaded.
    """
    versions = {name: VariableVersion(ReleasedValue, is_deferred=True) for name in record.deferred_outputs}
    # A record with `requires_sequence` does not store its mutations, so the mutated inputs are deferred too.
    if record.requires_sequence:
        connected_names = _list_connected_names(state, job.node.key, record)
        for name in (*record.mutated_input_digests, *record.unchecked_inputs, *connected_names):
            if name not in record.output_digests and name not in record.deleted_names:
                versions[name] = VariableVersion(ReleasedValue, is_mutation=True, is_deferred=True)
    for serialized in slow_values:
        load_value = partial(_load_value, serialized, read_blobs, job.user_namespace)
        versions[serialized.names[0]] = VariableVersion(
            ReleasedValue, load_value=load_value, is_deferred=True
        )
    return versions


def find_retained_versions(
    job: Job, previous: NodeResult, result: ExecutionResult
) -> dict[str, VariableVersion]:
    """Return the restored versions that stay valid after the task ran to recompute its deferred outputs.

    The restored objects are kept because later cells may have mutated or aliased them. No version is kept if
    the new `result` has other digests, or if a recomputed output shares an object with another output.
    """
    deferred_names = [name for name in result.values if _is_deferred(previous.versions.get(name))]
    restored_names = [name for name in result.values if name not in deferred_names]
    record, previous_record = result.record, previous.record
    if not (deferred_names and previous_record) or record.output_digests != previous_record.output_digests:
        return {}
    if (record.code_digest, record.input_digests) != (previous.code_digest, previous_record.input_digests):
        return {}
    if BorrowedMemory() in previous_record.deferred_outputs.values():
        return {}  # `_shares_objects` cannot see which object a native object borrows its memory from.
    versions = {name: previous.versions[name] for name in restored_names}
    if record.aliased_inputs or any(version.value is ReleasedValue for version in versions.values()):
        return {}
    if record.nondeterminism_sources and not all(version.digest for version in versions.values()):
        return {}
    return {} if _shares_objects(job, result, deferred_names, restored_names) else versions


def list_deferred_reads(state: EngineState, key: str, namespace: Namespace) -> list[tuple[str, str]]:
    """Return each deferred name that the plain cell `key` may read, with the task that binds the name."""
    writers = {
        name: task
        for task in state.tasks_with_deferred_outputs
        if (result := state.node_results.get(task))
        for name, version in result.versions.items()
        if _is_deferred(version)
        and name.isidentifier()
        and state.find_visible_version(name, key)[1] is version
    }
    if not writers and not any(
        _has_deferred_result(state, task) for task in state.tasks_with_deferred_outputs
    ):
        return []
    node = state.graph.nodes[key]
    code_units = state.bodies[key].get_code_units(namespace)
    functions = [function for unit in code_units for function in find_called_functions(unit)]
    code_units = [*code_units, *iter_function_code_units(functions)]
    magic_words = set(_iter_magic_words(node.source))
    if any(map(may_read_any_name, code_units)) or magic_words & {"who", "whos", "who_ls"}:
        return list(writers.items())
    names = {
        *state.graph.infer_read_write_set(node).reads,
        *iter_names_in_strings(code_units, ()),
        *magic_words,
    }
    names.update(name for unit in code_units for name in unit.global_names or ())
    return [
        *((name, task) for name, task in writers.items() if name in names),
        *((RESULT_NAME, task) for name in names for task in list_deferred_results(state, name, namespace)),
    ]


def list_deferred_results(state: EngineState, name: str, namespace: Namespace) -> list[str]:
    """Return the tasks whose deferred results have a `ResultPlaceholder` in the variable `name`.

    IPython's output history holds such placeholders. For example, `_` may be one, and the dict `Out` may
    contain several.
    """
    value = namespace.get(name)
    values = value.values() if name in OUTPUT_DICTIONARY_NAMES and type(value) is dict else [value]
    return [
        member.task
        for member in values
        if type(member) is ResultPlaceholder and _has_deferred_result(state, member.task)
    ]


def _has_deferred_result(state: EngineState, task: str) -> bool:
    result = state.node_results.get(task)
    return result is not None and _is_deferred(result.versions.get(RESULT_NAME))


def _is_deferred(version: VariableVersion | None) -> bool:
    return version is not None and version.is_deferred and version.value is ReleasedValue


def _list_readers(state: EngineState, key: str, name: str) -> list[str]:
    graph = state.graph
    if name == RESULT_NAME:
        readers = graph.get_readers(key).union(*map(graph.get_readers, RESULT_HISTORY_NAMES))
        readers = {reader for reader in readers if graph.index_by_key[reader] > graph.index_by_key[key]}
    else:
        readers = {
            reader for reader in graph.get_readers(name) if key in graph.find_reaching_writers(name, reader)
        }
    return graph.sort_keys(readers)


def _list_connected_names(state: EngineState, key: str, record: ExecutionRecord) -> Iterator[str]:
    """Yield the names whose values may share state with the inputs that the task `key` mutates.

    For each mutated input, the task that last wrote the input is found, and that writer's outputs without a
    fingerprint are yielded. For example, after `figure, axes = plt.subplots()`, mutating `axes` changes
    `figure`. If the writer did not create the input but only mutated it, `create_deferred_versions` has given
    the writer deferred versions of those names. They are yielded too, so earlier writers need not be
    searched.
    """
    for writer in {state.find_visible_version(name, key)[0] for name in record.mutated_input_digests}:
        if not (writer and (result := state.node_results[writer]).record):
            continue
        digests = result.record.output_digests
        for name, version in result.versions.items():
            output_name = RESULT_NAME if version is result.versions.get(RESULT_NAME) else name
            is_connected = digests.get(output_name, "") is None or (
                version.is_mutation and version.is_deferred
            )
            if is_connected and name.isidentifier() and state.find_visible_version(name, key)[1] is version:
                yield name


def _load_value(
    serialized: SerializedValue, read_blobs: BlobReader, user_namespace: Namespace | None
) -> object:
    try:
        return deserialize_values([serialized], read_blobs, {}, user_namespace)[serialized.names[0]]
    except Exception:
        # Unpickling may raise any exception. Returning `ReleasedValue` makes the caller run the task instead.
        return ReleasedValue


def _shares_objects(
    job: Job, result: ExecutionResult, deferred_names: Collection[str], restored_names: Collection[str]
) -> bool:
    if all(is_small_scalar(result.values[name]) for name in restored_names):
        return False
    try:
        reached = find_reachable_objects(
            map(result.values.get, deferred_names),
            MAX_SEARCHED_OBJECTS,
            lambda value: value is not job.user_namespace,
        )
    except ObjectBudgetError:
        return True
    regions = [get_memory_region(value) for value in reached.values() if is_array(value)]
    reached_ids = reached.keys() | {get_object_id(type(value)) for value in reached.values()}
    for name in restored_names:
        snapshot = result.snapshots[name]
        objects = snapshot.mutable_objects if snapshot.digest else (snapshot.value, *snapshot.mutable_objects)
        if not reached_ids.isdisjoint(map(get_object_id, objects)) or regions_overlap(
            regions, snapshot.memory_regions
        ):
            return True
    return False


def _iter_magic_words(source: str) -> Iterator[str]:
    """Yield the identifiers in magics and in help requests such as `df?`, which may name variables."""
    is_cell_magic = source.lstrip().startswith("%%")
    for line in map(str.strip, source.splitlines()):
        if is_cell_magic or line.startswith(("%", "?")) or line.endswith("?"):
            yield from IDENTIFIER_PATTERN.findall(line)
