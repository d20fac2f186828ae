"""Decide whether a task that uses an opaque value can be stored, for reuse at the same sequence digest.

An opaque value is a library's object that has no fingerprint, such as an lxml element or an XGBoost
`DMatrix`. The execution sequence identifies the value by the tasks that created and used it. Each of those
tasks is assumed to mutate the value. Restoring them therefore leaves the variable unbound, and they run again
when a cell reads the variable.
"""

from collections.abc import Collection, Iterable, Iterator
from io import IOBase
from types import FunctionType

from nbdag.core.module_classification import is_library_module_name, is_library_namespace
from nbdag.core.object_identity import get_object_id
from nbdag.engine.execution.input_resolution import DigestComparator
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue
from nbdag.engine.state.superseded_versions import iter_object_versions, list_using_results
from nbdag.execute.job import Job, OpaqueState
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.observe.observations import get_written_data_digests
from nbdag.observe.observer_table import DATABASES_KEY
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.connections import is_connection
from nbdag.serialization.memory_regions import get_memory_region
from nbdag.serialization.object_graph import ObjectBudgetError, find_reachable_objects
from nbdag.serialization.snapshot import is_small_scalar
from nbdag.serialization.snapshot_cache import take_snapshot

MAX_SEARCHED_OBJECTS = 200_000


def find_opaque_state(
    state: EngineState, job: Job, are_digests_equal: DigestComparator, opaque_names: Collection[str]
) -> OpaqueState | None:
    """Describe what `job`, which has just run, may have changed through its inputs `opaque_names`.

    Return None if restoring `job` could miss an effect. After `matrix = DMatrix(rows)`, for example, `matrix`
    may hold `rows` internally, so `job` could mutate `rows` through `matrix`. Every input and output of a
    task that used an opaque input is therefore checked. A variable without a fingerprint is deferred too. Any
    other variable must have an unchanged fingerprint, and share no object that is reachable from an opaque
    value.
    """
    deferred_names = list(opaque_names)
    checked_names = set(opaque_names)
    values = []
    related_snapshots = []
    for name in deferred_names:  # The loop appends the related opaque variables to `deferred_names`.
        users = list_using_results(state, name, job.node.key)
        if not (users and all(map(_is_repeatable, users))):
            return None
        values.append(next(iter_object_versions(state, name, job.node.key))[1].value)
        if values[-1] is ReleasedValue:
            return None
        for result in users:
            for other in {*result.input_versions, *result.versions} - checked_names:
                if not other.isidentifier():
                    continue
                checked_names.add(other)
                writer, version = state.find_visible_version(other, job.node.key)
                if not (writer and version) or version.value is UnboundValue:
                    continue
                if version.value is ReleasedValue:
                    return None
                if is_small_scalar(version.value):
                    continue
                snapshot = take_snapshot(version.value, job.user_namespace)
                if not snapshot.digest:
                    deferred_names.append(other)
                elif version.digest and are_digests_equal(snapshot.digest, version.digest):
                    related_snapshots.append(snapshot)
                else:
                    return None
    try:
        reached = find_reachable_objects(
            values, MAX_SEARCHED_OBJECTS, lambda value: value is not job.user_namespace
        )
    except ObjectBudgetError:
        return None
    if get_object_id(job.user_namespace) in reached or not _are_self_contained(reached.values()):
        return None
    regions = [get_memory_region(value) for value in reached.values() if is_array(value)]
    opaque_state = OpaqueState(deferred_names, reached.keys(), regions)
    return None if any(map(opaque_state.shares_objects_with, related_snapshots)) else opaque_state


def _is_repeatable(result: NodeResult) -> bool:
    """Return whether running the task of `result` again gives the same values and has no other effect."""
    record = result.record
    if (
        not record
        or record.nondeterminism_sources
        or (record.external_effects and not record.requires_sequence)
    ):
        return False
    # If the task used a database or wrote a file, an opaque value may be a handle to that resource, through
    # which a later task could have effects outside the process.
    return not (DATABASES_KEY in record.observations or get_written_data_digests(record.observations))


def _are_self_contained(objects: Iterable[object]) -> bool:
    """Return whether `objects` include no user code, no iterator, no file and no connection.

    User code may read variables that are not among the task's inputs.
    """
    for value in objects:
        value_type = type(value)
        if type(value) is FunctionType and not is_library_namespace(value.__globals__):
            return False
        if not is_library_module_name(value_type.__module__) or issubclass(value_type, Iterator | IOBase):
            return False
        if is_connection(value):
            return False
    return True
