"""Restore one task from a cache hit, and commit the result."""

from contextlib import nullcontext, suppress
from copy import replace

from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.remote import RestoredFromRemote
from nbdag.core.scalars import convert_to_scalar
from nbdag.core.states import TaskState
from nbdag.engine.execution.deferred_outputs import (
    create_deferred_versions,
    find_reason_to_run_for_reader,
    find_slow_values,
)
from nbdag.engine.execution.node_execution import NodeExecution
from nbdag.engine.execution.output_versions import create_output_versions, create_unloaded_versions
from nbdag.engine.execution.sequence_lookup import can_use_sequence
from nbdag.engine.execution.triggers import validate_branch_result
from nbdag.engine.result_cache import CacheHit, ResultCache
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import ReleasedValue, VariableVersion
from nbdag.engine.step_results import Finished, MissingDependencies
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.execute.record import ExecutionRecord
from nbdag.execute.restore import RestoreError, RollbackError, replay_cell_outputs, restore_record
from nbdag.execute.result import ExecutionResult
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.store import StoreError

UNCHANGED = reasons.Unchanged()


class CacheHitRestorer:
    def __init__(self, execution: NodeExecution, state: EngineState, cache: ResultCache) -> None:
        self._execution = execution
        self._state = state
        self._cache = cache
        self._key = execution.key
        self._job = execution.job

    def restore_hit(
        self, hit: CacheHit, reason: Reason, is_completion: bool = False
    ) -> Finished | MissingDependencies | RestoreError:
        """Restore and commit `hit`, or return the error that prevents this.

        `is_completion` is true if `hit` has already been validated and committed by `restore_lazily`, and
        only its values and effects remain to be loaded. No file is written in that case.
        """
        execution, record, store = self._execution, hit.record, self._cache.store
        user_namespace = self._job.user_namespace
        if missing := execution.load_inputs(record.aliased_inputs):
            return missing
        versions = self._find_unchanged_versions(record)
        slow_values = []
        if versions is None:
            if not is_completion and (cause := self.find_reason_to_recompute(record)):
                return RestoreError(cause)
            if slow_values := find_slow_values(self._state, self._job, record):
                quick_values = [value for value in record.serialized_values if value not in slow_values]
                record = replace(record, serialized_values=quick_values)
        execution.mark_started()
        if record.observations:
            execution.capture_process_state()
        stays_in_store = versions is None and reason is UNCHANGED and self._can_leave_values_in_store(record)
        loaded_values: dict[str, object] | None = {} if stays_in_store else None
        if versions is not None:
            loaded_values = {name: version.value for name, version in versions.items()}
        try:
            with nullcontext() if is_completion else self._cache.restore_files(record):
                result = restore_record(self._job, record, store.read_blobs, loaded_values)
        except RollbackError:
            with suppress(StoreError):
                store.delete_entry(hit.entry)
            return execution.request_rebuild(next(iter(record.mutated_input_digests)))
        except RestoreError as error:
            return error
        if self._job.node.options.branch and validate_branch_result(
            self._state.graph, self._key, result.values.get(RESULT_NAME)
        ):
            return RestoreError(reasons.BranchTargetsChanged())
        entry = hit.entry
        if not is_completion:
            store.mark_entry_used(entry)
            if reason is UNCHANGED and self._needs_sequence_digest(record):
                scalar = convert_to_scalar(result.values.get(RESULT_NAME))
                entry = self._cache.store_sequence_digest(entry, self._state.sequence.digest, scalar)
        if hit.is_downloaded:
            execution.add_note(RestoredFromRemote())
        if versions is None:
            # A pinned record may come from another store format or Python version. Its stored digests are not
            # comparable with those of this process, so they are recomputed.
            if not record.has_current_fingerprints:
                record.output_digests = {
                    name: take_snapshot(result.values[name], user_namespace).digest
                    for name in record.output_digests
                }
            if record.custom_pickled_outputs:
                self._cache.record_loaded_digests(record, result.values, user_namespace)
        if stays_in_store:
            execution.unbind_names(record.output_digests)
            versions = create_unloaded_versions(self._cache, hit)
        elif versions is None and (record.deferred_outputs or record.requires_sequence or slow_values):
            deferred_versions = create_deferred_versions(
                self._state, self._job, record, slow_values, store.read_blobs
            )
            execution.unbind_names(deferred_versions)
            self._state.mark_outputs_deferred(self._key)
            versions = create_output_versions(result) | deferred_versions
        return execution.commit_result(result, TaskState.CACHED, reason, entry, versions)

    def restore_lazily(self, hit: CacheHit, result_placeholder: object) -> Finished:
        """Display the outputs of `hit`, and commit versions that have no values."""
        execution, record = self._execution, hit.record
        execution.mark_started()
        replay_cell_outputs(self._job, record, result_placeholder)
        self._cache.store.mark_entry_used(hit.entry)
        versions = {
            name: VariableVersion(ReleasedValue, digest, is_mutation=True)
            for name, digest in record.mutated_input_digests.items()
            if name in execution.input_versions
        }
        versions |= {name: VariableVersion(UnboundValue) for name in record.deleted_names}
        versions |= {
            name: VariableVersion(ReleasedValue, digest) for name, digest in record.output_digests.items()
        }
        versions |= create_deferred_versions(self._state, self._job, record, (), self._cache.store.read_blobs)
        for version in versions.values():
            version.is_pending = True
        # Only the names that the task deletes are unbound. The names that it rebinds keep their earlier
        # values until the restore is completed, because a timer or an asyncio task may still read them.
        execution.unbind_names(record.deleted_names)
        result = ExecutionResult(record, {}, is_pending=True)
        return execution.commit_result(result, TaskState.CACHED, UNCHANGED, hit.entry, versions)

    def find_reason_to_recompute(self, record: ExecutionRecord) -> Reason | None:
        """Return why the task must run now to compute an output that `record` does not store, or None."""
        if not (record.deferred_outputs or record.requires_sequence or record.library_calls):
            return None
        previous = self._execution.previous_result
        requested = previous.invalidation_reason if previous and previous.needs_rebuild else None
        follows_sequence = not previous and record.sequence_digest == self._state.sequence.digest

        def needs_no_value(task: str) -> bool:
            if not follows_sequence or record.requires_sequence:
                return follows_sequence
            newest = self._cache.find_newest_result(task)
            return bool(newest and newest.record.requires_sequence)

        return find_reason_to_run_for_reader(self._state, self._key, record, needs_no_value) or requested

    def _needs_sequence_digest(self, record: ExecutionRecord) -> bool:
        """Return whether storing the current sequence digest in `record` would allow a later lazy restore."""
        sequence = self._state.sequence
        return (
            record.sequence_digest != sequence.digest
            and bool(record.observations or sequence.has_observed_tasks)
            and self._job.user_namespace is not None
            and can_use_sequence(self._state, self._key)
        )

    def _find_unchanged_versions(self, record: ExecutionRecord) -> dict[str, VariableVersion] | None:
        """Return the versions that `record` produced, if their values are in memory and unmodified."""
        previous = self._execution.previous_result
        if not previous or previous.run_id != record.run_id:
            return None
        if previous.needs_rebuild or record.mutated_input_digests:
            return None
        versions = {}
        for name in record.output_digests:
            if not (version := previous.versions.get(name)) or version.value is ReleasedValue:
                return None
            versions[name] = version
        if not self._execution.has_same_aliased_inputs():
            return None
        for name in (*record.stored_output_digests, *record.deferred_outputs):
            digest = versions[name].digest
            if not digest or take_snapshot(versions[name].value, self._job.user_namespace).digest != digest:
                return None
        return versions

    def _can_leave_values_in_store(self, record: ExecutionRecord) -> bool:
        """Return whether a decorated function's values can stay in the store until they are needed."""
        job = self._job
        if job.user_namespace is not None or job.node.options.branch or job.is_pure_arithmetic:
            return False
        if record.aliased_inputs or record.mutated_input_digests:
            return False
        # Small scalars are loaded at once. That is cheap, and `Job.update_purity` needs an input's value to
        # decide whether a task that reads it is pure arithmetic.
        if all(payload.is_small_scalar for payload in record.serialized_values):
            return False
        are_independent = all(len(payload.names) == 1 for payload in record.serialized_values)
        return are_independent and all(record.stored_output_digests.values())
