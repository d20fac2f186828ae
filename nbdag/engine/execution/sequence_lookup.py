"""Validate a stored result by comparing sequence digests, if inputs have no fingerprint or are unloaded."""

from collections.abc import Collection, Mapping

from nbdag.core.options import TaskOptions
from nbdag.engine.key_parts import compute_key_parts
from nbdag.engine.result_cache import CacheHit, ResultCache
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import ReleasedValue, VariableVersion
from nbdag.execute.job import Job
from nbdag.execute.record import ExecutionRecord
from nbdag.execute.sequence_records import is_figure_or_open_file, may_figure_hold_objects
from nbdag.observe.lazy_replay import is_change_of_settings
from nbdag.observe.resources import Resource
from nbdag.serialization.snapshot import is_small_scalar
from nbdag.serialization.snapshot_cache import take_snapshot


def can_use_sequence(state: EngineState, key: str) -> bool:
    """Return whether the result of node `key` may be validated by the execution sequence.

    The node must be an unpinned task that this process has not executed yet, and must come after every
    executed node. The task must also have none of the options `when`, `version`, `map`, `branch`, `parallel`
    and `script`.
    """
    node = state.graph.nodes[key]
    return (
        node.is_task
        and key not in state.node_results
        and key not in state.pinned_tasks
        and not _needs_values_before_lookup(node.options)
        and state.sequence.is_after_executed_nodes(key, state.graph.index_by_key)
    )


def find_sequence_candidate(state: EngineState, cache: ResultCache, key: str) -> CacheHit | None:
    """Return the newest result of task `key`, if it has the current code digest and sequence digest."""
    hit = cache.find_result_in_sequence(key, state.sequence.digest)
    if not hit or hit.record.code_digest != state.bodies[key].digest:
        return None
    return hit if hit.record.has_current_fingerprints and not hit.record.has_omitted_values else None


def is_valid_in_sequence(
    state: EngineState,
    cache: ResultCache,
    job: Job,
    versions: Mapping[str, VariableVersion],
    record: ExecutionRecord,
    pending_settings: Collection[Resource],
) -> bool:
    """Return whether the candidate `record` is valid for `job`, whose inputs have `versions`.

    `pending_settings` are the settings that lazy restores have yet to write. A difference in one of them is
    ignored, because an equal execution sequence implies an equal value.
    """
    if job.inputs.keys() != record.input_digests.keys() or job.ordering_run_ids != record.ordering_run_ids:
        return False
    for name, snapshot in job.inputs.items():
        if snapshot.digest and record.input_digests[name]:
            if snapshot.connections or not cache.are_digests_equal(
                snapshot.digest, record.input_digests[name]
            ):
                return False
        elif not _find_determining_writer(state, job, name):
            return False
    if not record.requires_sequence and (
        None in record.input_digests.values() or not _can_load_referenced_inputs(job, versions, record)
    ):
        return False
    return _has_same_key_parts(job, record) and all(
        (record.requires_sequence and change in record.external_effects)
        or is_change_of_settings(change, pending_settings)
        for change in cache.iter_miss_reasons(job, record)
    )


def can_sequence_identify_inputs(state: EngineState, job: Job) -> bool:
    """Return whether the execution sequence identifies each input of `job` that has no fingerprint."""
    for name, snapshot in job.inputs.items():
        if snapshot.digest:
            continue
        if not (writer := _find_determining_writer(state, job, name)):
            return False
        if is_figure_or_open_file(job, snapshot) and _may_share_objects(state, job, writer, snapshot.value):
            return False
    return True


def _find_determining_writer(state: EngineState, job: Job, name: str) -> str | None:
    """Return the task that bound the input `name`, if every node executed since then has a stored result."""
    writer, version = state.find_visible_version(name, job.node.key)
    return writer if version and state.sequence.determines_version(version) else None


def _needs_values_before_lookup(options: TaskOptions) -> bool:
    return bool(
        options.when or options.version or options.map or options.branch or options.parallel or options.script
    )


def _may_share_objects(state: EngineState, job: Job, writer: str, value: object) -> bool:
    """Return whether `value`, which `writer` bound, may hold a mutable object of another variable."""
    result = state.node_results[writer]
    if not result.record or result.record.aliased_inputs:
        return True
    outputs = {
        name: take_snapshot(version.value, job.user_namespace)
        for name, version in result.versions.items()
        if version.digest and name in result.record.output_digests and not is_small_scalar(version.value)
    }
    return may_figure_hold_objects([value], outputs)


def _can_load_referenced_inputs(
    job: Job, versions: Mapping[str, VariableVersion], record: ExecutionRecord
) -> bool:
    """Return whether the inputs that `record` refers to or mutates are available without running a task."""
    return not any(
        name in versions and job.inputs[name].value is ReleasedValue and versions[name].is_deferred
        for name in (*record.aliased_inputs, *record.mutated_input_digests)
    )


def _has_same_key_parts(job: Job, record: ExecutionRecord) -> bool:
    """Return whether `compute_key_parts(job)` equals `record.key_parts`.

    The "aliasing" part describes which inputs share objects, and cannot be computed for inputs that have no
    digest. That part is ignored if there are such inputs and at most one input with a digest is mutable,
    because the execution sequence then determines which objects are shared.
    """
    parts, stored_parts = compute_key_parts(job), dict(record.key_parts)
    loaded_inputs = [snapshot for snapshot in job.inputs.values() if snapshot.digest]
    if (
        len(loaded_inputs) < len(job.inputs)
        and sum(bool(other.mutable_objects) for other in loaded_inputs) < 2
    ):
        parts.pop("aliasing", None)
        stored_parts.pop("aliasing", None)
    return parts == stored_parts
