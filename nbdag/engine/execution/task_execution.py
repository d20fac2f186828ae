"""Bring one task up to date once its inputs are resolved: skip, restore, run or submit the task."""

from collections.abc import Collection, Mapping
from copy import replace

from nbdag.core.errors import NbdagError
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.requests import RunMode
from nbdag.core.scalars import convert_to_scalar
from nbdag.core.states import TaskState
from nbdag.engine.concurrency.concurrency_policy import ConcurrencyPolicy
from nbdag.engine.concurrency.remote_executions import RemoteExecution
from nbdag.engine.execution.deferred_outputs import (
    find_reason_to_run_for_reader,
    find_retained_versions,
)
from nbdag.engine.execution.hit_restore import UNCHANGED, CacheHitRestorer
from nbdag.engine.execution.node_execution import NodeExecution, get_failure_reason
from nbdag.engine.execution.output_versions import create_output_versions
from nbdag.engine.execution.remote_dispatch import JobDispatcher
from nbdag.engine.execution.sequence_lookup import can_sequence_identify_inputs, can_use_sequence
from nbdag.engine.execution.triggers import SkipDecision, validate_branch_result
from nbdag.engine.result_cache import CacheHit, ResultCache
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.step_results import CacheMiss, Deferred, Finished, MissingDependencies, StepResult
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.header_expressions import VERSION_INPUT_NAME, bind_version_expression, evaluate_condition
from nbdag.execute.job import OpaqueState
from nbdag.execute.record import decode_record
from nbdag.execute.restore import RestoreError
from nbdag.execute.result import ExecutionResult
from nbdag.execute.result_placeholders import get_result_placeholder
from nbdag.execute.run import make_failed_result
from nbdag.execute.tracebacks import strip_internal_frames
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.store import CacheEntry, StoreError

FIRST_RUN = reasons.FirstRun()


class TaskExecution:
    """Executes one task in stages. A stage that returns None lets `execute_task` go on to the next stage."""

    def __init__(
        self,
        execution: NodeExecution,
        state: EngineState,
        cache: ResultCache,
        policy: ConcurrencyPolicy,
        dispatcher: JobDispatcher,
    ) -> None:
        self._execution = execution
        self._state = state
        self._cache = cache
        self._policy = policy
        self._dispatcher = dispatcher
        self._key = execution.key
        self._job = execution.job
        self._previous_uncacheable_reason: Reason | None = None

    async def execute_task(
        self, mode: RunMode, force_reason: Reason | None, accepts_newest: bool, remote: RemoteExecution | None
    ) -> StepResult:
        """Skip, restore, run or submit the task.

        If `force_reason` is given, the cache is bypassed. If `accepts_newest` is true, as for `%dag accept`,
        the task's newest result may be reused although the code or the inputs have changed. `remote` is the
        task's finished remote execution, or None.
        """
        execution, job = self._execution, self._job
        step: StepResult | None
        if self._key in self._state.pinned_tasks and (step := self._restore_pinned_result()):
            return step
        if (condition := job.node.options.when) and (step := self._skip_unless_condition_holds(condition)):
            return step
        if (expression := job.node.options.version) and (step := self._add_version_input(expression)):
            return step
        if job.node.options.map:
            from nbdag.engine.execution.map_execution import MapExecution

            return await MapExecution(
                execution,
                self._state,
                self._cache,
                self._policy,
                self._dispatcher,
                mode,
                force_reason,
                remote,
            ).execute_map()
        cache_key = self._cache.compute_key(job, execution.compute_provenance_digests())
        if remote and (step := self._commit_remote_result(remote, cache_key)):
            return step

        hit, differences = (
            (None, [force_reason]) if force_reason else self._cache.find_valid_result(job, cache_key)
        )
        if not hit and accepts_newest and (hit := self._cache.accept_newest_result(job, cache_key)):
            differences = []
        if hit and hit.record.replaced_inputs and not self._can_replace_inputs(hit.record.replaced_inputs):
            hit, differences = None, [reasons.InputAliasingChanged()]
        if hit and mode is not RunMode.VERIFY:
            restored = self._restore_cache_hit(hit, UNCHANGED)
            if not isinstance(restored, RestoreError):
                return restored
            differences = [restored.reason]
        execution.set_differences(differences)
        reason = reasons.Verifying() if hit and not differences else self._determine_run_reason()
        if mode is RunMode.PREVIEW:
            return CacheMiss(reason)

        if step := execution.load_inputs():
            return step
        status = execution.make_running_status(reason)
        if (runner := self._policy.select_runner(job)) and (
            step := self._dispatcher.submit_jobs(
                execution, runner, job, {cache_key: job}, status, force_reason
            )
        ):
            return step
        if step := self._dispatcher.begin_local_execution(execution, status):
            return step
        has_sampled_inputs = any(snapshot.is_sampled for snapshot in job.inputs.values())
        if uses_sequence := job.user_namespace is not None and can_use_sequence(self._state, self._key):
            job.may_require_sequence = job.may_skip_fingerprints and can_sequence_identify_inputs(
                self._state, job
            )
            job.find_opaque_state = self._find_opaque_state
        guard = None
        if has_sampled_inputs and job.may_require_sequence:
            from nbdag.engine.execution.unshared_inputs import SampledInputGuard  # deferred for start-up time

            guard = SampledInputGuard(self._state, job)
            guard.prepare_job()
        result = await execution.run_job_locally(job)
        # The bound method refers to `self`, which refers to `job`. That cycle would keep `job.inputs` alive.
        job.find_opaque_state = None
        if guard and result.record.requires_sequence:
            guard.complete_record(result.record)
        # If the task was slow enough to store, running it has replaced the samples in `job.inputs` with
        # fingerprints, which changes the cache key.
        if has_sampled_inputs:
            cache_key = self._cache.compute_key(job, execution.compute_provenance_digests())
        self._validate_branch_result(result)
        entry = None
        if not result.error and mode is RunMode.VERIFY:
            from nbdag.engine.execution.verification import compare_records

            stored_record = hit.record if hit else None
            execution.add_verification_results(
                compare_records(self._state, self._key, result.record, stored_record)
            )
        elif not result.error:
            if uses_sequence:
                result.record.sequence_digest = self._state.sequence.digest
                result.record.result_scalar = convert_to_scalar(result.values.get(RESULT_NAME))
            # The key includes the sequence digest, so that a lookup by code and inputs alone cannot find the
            # record.
            if result.record.requires_sequence:
                cache_key = compute_repr_digest(cache_key, result.record.sequence_digest)
            entry = self._store_result(result, cache_key)
        return self._commit_result(result, reason, entry)

    def _can_replace_inputs(self, sharing_digests: Mapping[str, str]) -> bool:
        from nbdag.engine.execution.unshared_inputs import can_replace_input  # deferred for start-up time

        return all(
            can_replace_input(self._state, self._job, name, digest)
            for name, digest in sharing_digests.items()
        )

    def _find_opaque_state(self, names: Collection[str]) -> OpaqueState | None:
        from nbdag.engine.execution.opaque_inputs import find_opaque_state  # deferred for start-up time

        return find_opaque_state(self._state, self._job, self._cache.are_digests_equal, names)

    def _commit_remote_result(self, remote: RemoteExecution, cache_key: str) -> StepResult | None:
        execution = self._execution
        result = self._dispatcher.collect_result(execution, remote, self._job, cache_key)
        if not isinstance(result, ExecutionResult):
            return result
        execution.mark_resumed(remote.status.started_at)
        execution.add_note(reasons.RanInWorker() if remote.runner.is_local else reasons.RanOnDask())
        self._determine_run_reason()  # The call records the differences that `%dag why` shows.
        self._validate_branch_result(result)
        return self._commit_result(result, remote.status.reason, remote.remote_jobs[cache_key].entry)

    def _store_result(self, result: ExecutionResult, cache_key: str) -> CacheEntry | None:
        try:
            return self._cache.store_record(self._job, cache_key, result.record, result.blobs)
        except KeyboardInterrupt as interrupt:
            result.error = strip_internal_frames(interrupt)
            return None

    def _commit_result(self, result: ExecutionResult, reason: Reason, entry: CacheEntry | None) -> Finished:
        for note in self._cache.pop_remote_notes():
            self._execution.add_note(note)
        if result.error:
            return self._execution.commit_failure(result, get_failure_reason(result.error))
        record, previous = result.record, self._execution.previous_result
        if uncacheable_reason := record.uncacheable_reason or find_reason_to_run_for_reader(
            self._state, self._key, record, lambda _task: record.requires_sequence
        ):
            if reason == FIRST_RUN:
                reason = uncacheable_reason
            elif reason != uncacheable_reason:
                self._execution.add_note(reasons.NotCached(uncacheable_reason))
        elif reason == self._previous_uncacheable_reason:
            # This run is cacheable, so `reason` would be displayed with a remedy that is no longer needed.
            reason = reasons.PreviousRunNotCached()
        versions = None
        if (
            previous
            and previous.needs_rebuild
            and (retained := find_retained_versions(self._job, previous, result))
        ):
            for name, version in retained.items():
                del result.snapshots[name]
                if name != RESULT_NAME:
                    self._job.namespace[name] = version.value
            versions = create_output_versions(result) | retained
        if previous and previous.record and RESULT_NAME in previous.record.deferred_outputs:
            placeholder = get_result_placeholder(self._key)
            self._job.output_display.replace_result(placeholder, result.values.get(RESULT_NAME))
        return self._execution.commit_result(result, TaskState.RAN, reason, entry, versions)

    def _validate_branch_result(self, result: ExecutionResult) -> None:
        if self._job.node.options.branch and not result.error:
            result.error = validate_branch_result(
                self._state.graph, self._key, result.values.get(RESULT_NAME)
            )

    def _restore_cache_hit(
        self, hit: CacheHit, reason: Reason
    ) -> Finished | Deferred | MissingDependencies | RestoreError:
        if not self._policy.can_commit_record(self._key, hit.record):
            return Deferred()
        return CacheHitRestorer(self._execution, self._state, self._cache).restore_hit(hit, reason)

    def _restore_pinned_result(self) -> StepResult | None:
        """Restore the task's pinned result, or commit a failure if that result cannot be loaded.

        If another process has removed the pin, resolve the inputs instead, so that the caller can go on as
        for an unpinned task.
        """
        store = self._cache.store
        try:
            if not (entry := store.pins.get_entry(self._cache.scope, self._key)):
                self._execution.add_note(reasons.Unpinned())
                return self._execution.resolve_current_inputs()
            record = replace(decode_record(entry, store.read_blob), observations={})
        except StoreError as error:
            return self._commit_pin_failure(str(error))
        restored = self._restore_cache_hit(CacheHit(entry, record), reasons.Pinned())
        if not isinstance(restored, RestoreError):
            return restored
        messages = dict.fromkeys([str(restored), str(restored.__cause__ or restored)])
        return self._commit_pin_failure(": ".join(messages))

    def _commit_pin_failure(self, cause: str) -> Finished:
        error = NbdagError(
            f"the pinned result of {self._key!r} cannot be loaded: {cause}. The pin is kept. "
            "Load it in the environment that stored it, "
            f"or discard it with `%dag unpin {self._key}` to run the task."
        )
        return self._execution.commit_failure(make_failed_result(self._job, error), reasons.PinNotLoadable())

    def _skip_unless_condition_holds(self, condition: str) -> StepResult | None:
        execution, job = self._execution, self._job
        if missing := execution.load_inputs():
            return missing
        try:
            if evaluate_condition(job, condition):
                return None
        except Exception as error:
            failed = make_failed_result(job, strip_internal_frames(error))
            return execution.commit_failure(failed, reasons.ConditionFailed(get_failure_reason(error)))
        return execution.commit_skip(SkipDecision(TaskState.SKIPPED, reasons.ConditionFalse(condition)))

    def _add_version_input(self, expression: str) -> StepResult | None:
        """Evaluate `version=`, and make its fingerprint an input and thus part of the cache key."""
        execution, job = self._execution, self._job
        if missing := execution.load_inputs():
            return missing
        compute_version_digest = bind_version_expression(job, expression)
        try:
            job.inputs[VERSION_INPUT_NAME] = take_snapshot(compute_version_digest(), None)
        except Exception as error:
            failed = make_failed_result(job, error)
            return execution.commit_failure(failed, reasons.VersionFailed(get_failure_reason(error)))
        execution.set_version_function(compute_version_digest)
        return None

    def _determine_run_reason(self) -> Reason:
        """Record how the task differs from its previous run, and return the first difference."""
        execution, previous = self._execution, self._execution.previous_result
        record = previous.record if previous else None
        if not record and not execution.is_remote and (newest := self._cache.find_newest_result(self._key)):
            record = newest.record
        if record:
            execution.set_previous_record(record)
            self._previous_uncacheable_reason = record.uncacheable_reason
            if not execution.differences:
                execution.set_differences(self._cache.list_differences(self._job, record))
        if execution.differences:
            return execution.differences[0]
        if previous and previous.error:
            return reasons.PreviousRunUnfinished()
        if not record:
            return FIRST_RUN
        # The code and the inputs are unchanged, so only the Python version or `OBSERVATION_RULES_VERSION` can
        # have changed the cache key. Neither changes within a process, so if `previous` has a record, the
        # cause is instead that the record is missing from the store.
        return reasons.ResultNotInStore() if previous and previous.record else reasons.RuntimeVersionChanged()
