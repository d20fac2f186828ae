"""Create the variable versions that result from running or restoring a task."""

import functools
from collections.abc import Callable, Collection, Mapping

from nbdag.core.diagnostics import get_logger
from nbdag.engine.result_cache import CacheHit, ResultCache
from nbdag.engine.state.node_state import ReleasedValue, VariableVersion
from nbdag.execute.job import Job
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.execute.restore import describe_load_error
from nbdag.execute.result import ExecutionResult
from nbdag.serialization.snapshot import is_small_scalar

SMALL_PICKLE_BYTES = 1 << 16


def create_output_versions(result: ExecutionResult) -> dict[str, VariableVersion]:
    record = result.record
    versions = {}
    for name, value in result.values.items():
        version = VariableVersion(value, record.output_digests.get(name), is_used_by_task=True)
        versions[name] = version
        if name not in result.snapshots and not is_small_scalar(value):
            stored_name = name if name in record.stored_output_digests else record.result_alias
            payload = next((other for other in record.serialized_values if stored_name in other.names), None)
            if payload and not payload.blob_digests and len(payload.pickle_bytes) < SMALL_PICKLE_BYTES:
                version.is_cheap_to_fingerprint = True
                version.size_bytes = 0
    return versions


def create_unloaded_versions(cache: ResultCache, hit: CacheHit) -> dict[str, VariableVersion]:
    """Return versions whose values stay in the store until one of them is needed."""
    load_values = functools.cache(functools.partial(_load_record_values, cache, hit))
    return {
        name: VariableVersion(
            ReleasedValue, digest, load_value=functools.partial(_get_loaded_value, load_values, name)
        )
        for name, digest in hit.record.output_digests.items()
    }


def complete_output_versions(
    job: Job,
    result: ExecutionResult,
    outputs: Mapping[str, VariableVersion],
    variable_inputs: Collection[str],
) -> dict[str, VariableVersion]:
    """Return `outputs` plus a version for each name that the task deleted and each input that it mutated.

    `variable_inputs` names the inputs that are variables, unlike an implicit input such as "<function>". Only
    those inputs get a version.
    """
    versions = {name: VariableVersion(UnboundValue) for name in result.record.deleted_names}
    for name in result.record.mutated_input_digests:
        if name in variable_inputs and name not in versions:
            versions[name] = VariableVersion(job.inputs[name].value, is_mutation=True)
    versions |= outputs
    for name in versions.keys() & result.snapshots.keys():
        versions[name].update_from_snapshot(result.snapshots[name])
    return versions


def _load_record_values(cache: ResultCache, hit: CacheHit) -> Mapping[str, object]:
    try:
        values = hit.record.load_values(cache.store.read_blobs, {}, None)
    except Exception as error:  # unpickling runs the values' own code, which may raise anything
        get_logger(__name__).debug("cannot load the result of %r", hit.entry.task, exc_info=True)
        cache.record_load_failure(hit.entry.task, describe_load_error(error))
        return {}
    cache.record_loaded_digests(hit.record, values, None)
    return values


def _get_loaded_value(load_values: Callable[[], Mapping[str, object]], name: str) -> object:
    return load_values().get(name, ReleasedValue)
