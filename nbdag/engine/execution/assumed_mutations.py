"""Let a task start without a record of a costly input, by assuming that the task mutates the input.

Recording the state of many small objects takes longer than creating them, whatever their type. If quick tasks
built the input, their code describes its state just as well. The assumed mutation is undone by running those
tasks again. If the reader turns out to be slow or to have side effects, their code is replayed to create a
copy of the original input, whose fingerprint shows whether the reader did mutate the input.

No mutation is assumed in an interactive session. Executing the reader again would replace the input by a new
object, which lacks the mutations and the aliases that later cells have made.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from copy import replace

from nbdag.core.diagnostics import get_logger
from nbdag.core.module_classification import get_class_package, is_library_module_name
from nbdag.core.object_identity import get_object_id
from nbdag.engine.execution.unshared_inputs import UnsharedInput, find_unshared_input, is_immutable_version
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue, VariableVersion
from nbdag.engine.state.undo_log import UndoLog
from nbdag.execute.cell_body import COROUTINE_CODE_FLAG, CellBody
from nbdag.execute.job import Job
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.execute.storage_cost import SLOW_TASK_SECONDS, compute_fingerprint_budget, has_side_effects
from nbdag.observe.observations import can_repeat_invisibly, find_changes
from nbdag.observe.process_state import ProcessState, apply_setting
from nbdag.serialization.code_hash import compute_code_fingerprint
from nbdag.serialization.fingerprints import compute_snapshot
from nbdag.serialization.snapshot import Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.serialization.traversal import estimate_traversal_seconds, has_finalizer, has_inert_items


def find_replayable_input(state: EngineState, job: Job, name: str, sampled: Snapshot) -> UnsharedInput | None:
    """Describe the input `name`, if replaying the tasks that used it is cheaper than traversing it.

    The `results` of the description are those to replay: the ones above `job`, in notebook order.
    """
    unshared = None if state.is_interactive else find_unshared_input(state, job, name)
    if (
        unshared
        and unshared.duration_seconds < SLOW_TASK_SECONDS
        and estimate_traversal_seconds(sampled) > compute_fingerprint_budget(unshared.duration_seconds)
        and all(
            _can_replay_task(state, job, result, name, unshared.results[0]) for result in unshared.results
        )
        and _are_globals_constant(state, job, name, unshared)
        and not _has_conditional_tasks(state)
        and has_inert_items(sampled)
        and not any(map(has_finalizer, unshared.related_snapshots))
    ):
        index_by_key = state.graph.index_by_key
        job_index = index_by_key[job.node.key]
        results = [result for result in unshared.results if index_by_key[result.node.key] < job_index]
        return replace(unshared, results=sorted(results, key=lambda result: index_by_key[result.node.key]))
    return None


def recreate_input(
    state: EngineState,
    undo_log: UndoLog,
    job: Job,
    initial_state: ProcessState,
    initial_names: Set[str],
    results_by_input: Mapping[str, Sequence[NodeResult]],
    name: str,
) -> Snapshot | None:
    """Return the snapshot of a copy of the input `name` as it was before `job` ran, or None on failure.

    The copy is created by replaying `results_by_input[name]`, with their outputs discarded. `initial_state`
    holds the settings from before `job` ran, and `initial_names` the names that were bound then. The
    namespace and the settings are restored afterwards.
    """
    namespace, results = job.namespace, results_by_input[name]
    replayed_values: dict[VariableVersion, object] = {}
    variable_names = (namespace.keys() - initial_names).union(
        *(result.versions for result in state.node_results.values())
    )
    try:
        # The body of `job` may have mutated another input of these tasks.
        if not all(_can_replay_task(state, job, result, name, results[0]) for result in results):
            return None
        with _preserve_process(namespace), job.output_display.capture_outputs(lambda _output: None):
            for result in results:
                assert result.record
                _restore_preceding_settings(state, undo_log, initial_state, result.node.key)
                if next(find_changes(result.record.observations), None):
                    return None
                names = variable_names.union(result.input_versions)
                if result is not results[0]:
                    names.remove(name)
                _bind_visible_values(state, result.node.key, names, replayed_values, namespace)
                _execute_cell(state, result.node.key, namespace)
                replayed_values |= {
                    version: namespace[other]
                    for other, version in result.versions.items()
                    if other != name and other in namespace
                }
            return _snapshot_copy(namespace[name], replayed_values, job.user_namespace)
    except Exception as error:  # The replayed code may raise anything.
        get_logger(__name__).debug("cannot recreate %s: %s", name, repr(error))
        return None


def _can_replay_task(
    state: EngineState, job: Job, result: NodeResult, name: str, creator: NodeResult
) -> bool:
    """Return whether running the code of `result` again would affect only a copy of the variable `name`."""
    record, body = result.record, state.bodies[result.node.key]
    if not record or type(body) is not CellBody or body.digest != result.code_digest:
        return False
    if record.nondeterminism_sources or record.library_calls or has_side_effects(record):
        return False
    if not (code := body.get_code_object()) or code.co_flags & COROUTINE_CODE_FLAG:
        return False
    if any(_may_be_registered_class(version.value) for version in result.versions.values()):
        return False
    is_creator = result is creator
    # A record with `requires_sequence` has mutated no object that the value shares with another variable.
    mutable_names = {name} if record.requires_sequence and not is_creator else set()
    if record.mutated_input_digests.keys() - mutable_names or not can_repeat_invisibly(record.observations):
        return False
    versions_and_digests = [
        (version, record.input_digests.get(other))
        for other, version in _iter_input_versions(state, result)
        if other != name or is_creator
    ]
    versions_and_digests += [
        (version, record.output_digests.get(other))
        for other, version in result.versions.items()
        if other != name
    ]
    return all(_has_digest(version, digest, job.user_namespace) for version, digest in versions_and_digests)


def _may_be_registered_class(value: object) -> bool:
    """Return whether `value` is a class whose base or metaclass may keep a list of its subclasses."""
    if not isinstance(value, type):
        return False
    return not all(
        get_class_package(cls) in sys.stdlib_module_names and is_library_module_name(cls.__module__)
        for cls in (type(value), *value.__bases__)
    )


def _has_digest(
    version: VariableVersion | None, digest: str | None, user_namespace: Namespace | None
) -> bool:
    """Return whether the value of `version` is in memory, and is immutable or still has `digest`."""
    if not version or version.value is ReleasedValue:
        return False
    return is_immutable_version(version) or (
        bool(digest)
        and version.is_cheap_to_fingerprint
        and take_snapshot(version.value, user_namespace).digest == digest
    )


def _are_globals_constant(state: EngineState, job: Job, name: str, unshared: UnsharedInput) -> bool:
    """Return whether each global that a function inside the input `name` may use belongs to `unshared`.

    The sample of the input may miss such a function, whose globals are then not inputs of `job`.
    """
    global_names = {other for related in unshared.related_snapshots for other in related.global_names}
    for result in unshared.results:
        if name in result.versions and (code := state.bodies[result.node.key].get_code_object()):
            global_names.update(compute_code_fingerprint(code).global_names)
    versions = (state.find_visible_version(other, job.node.key)[1] for other in global_names - {name})
    return all(version is None or version in unshared.related_versions for version in versions)


def _has_conditional_tasks(state: EngineState) -> bool:
    """Return whether a task may be skipped.

    An assumed mutation gives each later reader of the input an edge, along which the skip would propagate.
    """
    options = (node.options for node in state.graph.nodes.values())
    return any(option.branch or option.when or option.trigger for option in options)


def _iter_input_versions(
    state: EngineState, result: NodeResult
) -> Iterator[tuple[str, VariableVersion | None]]:
    for name in filter(str.isidentifier, result.input_versions):
        yield name, state.find_visible_version(name, result.node.key)[1]


def _bind_visible_values(
    state: EngineState,
    key: str,
    names: Set[str],
    replayed_values: Mapping[VariableVersion, object],
    namespace: Namespace,
) -> None:
    """Bind each of `names` to the value that the task `key` sees, and unbind it if there is no such value.

    A name that only a later node binds could shadow a builtin, or make the task skip a guarded assignment.
    """
    for name in filter(str.isidentifier, names):
        version = state.find_visible_version(name, key)[1]
        value = replayed_values.get(version, version.value) if version else UnboundValue
        if value is UnboundValue or value is ReleasedValue:
            namespace.pop(name, None)
        else:
            namespace[name] = value


@contextmanager
def _preserve_process(namespace: Namespace) -> Iterator[None]:
    """Restore the bindings of `namespace` and the settings of the process after the `with` block."""
    bindings, process_state = namespace.copy(), ProcessState()
    try:
        yield
    finally:
        for name in namespace.keys() - bindings.keys():
            del namespace[name]
        namespace.update(bindings)
        process_state.restore_settings()


def _restore_preceding_settings(
    state: EngineState, undo_log: UndoLog, initial_state: ProcessState, key: str
) -> None:
    """Apply the settings that the task `key` started with, such as the state of a seeded generator."""
    initial_state.restore_settings()
    index_by_key = state.graph.index_by_key
    for setting, changes in undo_log.setting_changes.items():
        for change in reversed(changes):
            if index_by_key[change.node_key] >= index_by_key[key]:
                apply_setting(setting, change.previous_value)


def _execute_cell(state: EngineState, key: str, namespace: Namespace) -> None:
    body = state.bodies[key]
    assert type(body) is CellBody
    tree, filename, flags = body.prepare_compilation()
    exec(compile(tree, filename, "exec", flags, dont_inherit=True), namespace)


def _snapshot_copy(
    copy: object, replayed_values: Mapping[VariableVersion, object], user_namespace: Namespace | None
) -> Snapshot:
    """Return the snapshot of `copy`, listing the existing variables' objects in place of replayed ones.

    An output that holds such an object, such as a class, is then stored with a reference to the input's
    object, and not a copy.
    """
    originals: dict[int, object] = {}
    for version, replayed in replayed_values.items():
        if not is_immutable_version(version):
            objects = compute_snapshot(replayed, user_namespace).mutable_objects
            existing_objects = take_snapshot(version.value, user_namespace).mutable_objects
            originals.update(zip(map(get_object_id, objects), existing_objects, strict=True))
    snapshot = compute_snapshot(copy, user_namespace)
    if originals:
        members = snapshot.mutable_objects
        snapshot.mutable_objects = list(map(originals.get, map(get_object_id, members), members, strict=True))
    return snapshot
