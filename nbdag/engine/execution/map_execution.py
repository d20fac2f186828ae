"""Execute a `map=` task: one separately cached job for each item, with the results combined."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import replace
from typing import Any, NamedTuple

from nbdag.analysis.cell_parser import HEADER_READ_STEP
from nbdag.core.interrupts import is_cancellation, raise_if_interrupted
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.remote import RestoredFromRemote
from nbdag.core.requests import RunMode
from nbdag.core.states import TaskState
from nbdag.engine.concurrency.concurrency_policy import ConcurrencyPolicy
from nbdag.engine.concurrency.remote_executions import PROGRESS_INTERVAL_SECONDS, RemoteExecution
from nbdag.engine.execution.node_execution import NodeExecution, get_failure_reason
from nbdag.engine.execution.remote_dispatch import JobDispatcher
from nbdag.engine.execution.verification import compare_records
from nbdag.engine.result_cache import CacheHit, ResultCache
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.step_results import CacheMiss, Deferred, Finished, MissingDependencies, StepResult
from nbdag.execute.job import Job
from nbdag.execute.map_results import MapResultAccumulator, list_map_elements
from nbdag.execute.restore import RestoreError, restore_record
from nbdag.execute.result import ExecutionResult
from nbdag.execute.run import make_failed_result
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.store import CacheEntry


class ItemResult(NamedTuple):
    result: ExecutionResult
    entry: CacheEntry | None
    has_run: bool  # False if the item was restored


class MapExecution:
    def __init__(
        self,
        execution: NodeExecution,
        state: EngineState,
        cache: ResultCache,
        policy: ConcurrencyPolicy,
        dispatcher: JobDispatcher,
        mode: RunMode,
        force_reason: Reason | None,
        remote: RemoteExecution | None,
    ) -> None:
        assert execution.node.options.map
        self._execution = execution
        self._state = state
        self._cache = cache
        self._policy = policy
        self._dispatcher = dispatcher
        self._mode = mode
        self._force_reason = force_reason
        self._remote = remote
        self._item_name, self._collection_name = execution.node.options.map
        self._provenance_digests = execution.compute_provenance_digests()
        # This maps each item's cache key to the result of a cache lookup that was made before any item ran.
        self._cache_hits: dict[str, CacheHit | None] = {}
        self._first_miss_reason: Reason | None = None
        self._has_downloaded_items = False

    async def execute_map(self) -> StepResult:
        execution, job, name = self._execution, self._execution.job, self._collection_name
        if missing := execution.load_inputs():
            return missing
        collection = job.namespace.get(name, job.body.parameter_defaults.get(name))
        must_wait = bool(self._policy.list_unfinished_predecessors(execution.key))
        # An iterator can be consumed only once, so all of its items must run in a single local step.
        if isinstance(collection, Iterator):
            self._policy.require_local_execution(execution.key, reasons.MapOverIterator(name))
            if must_wait:
                return Deferred()
        try:
            items = list_map_elements(name, collection)
        except Exception as error:
            return execution.commit_failure(make_failed_result(job, error), get_failure_reason(error))
        shared_job = self._build_shared_job()
        if not self._remote and (step := self._submit_uncached_items(shared_job, items)):
            return step
        if must_wait:
            return Deferred()
        item_keys = list(collection) if isinstance(collection, Mapping) else None
        return await self._execute_items(shared_job, items, item_keys)

    def _build_shared_job(self) -> Job:
        """Return the job from which the item jobs are copied.

        The mapped collection is among its inputs only if the body reads the collection.
        """
        job, name = self._execution.job, self._collection_name
        node = replace(job.node, options=replace(job.node.options, outputs=()))
        inputs = dict(job.inputs)
        inputs.pop(self._item_name, None)
        code_units = job.body.get_code_units(job.namespace)
        reads_collection = (
            job.node.def_use.reads[name] != HEADER_READ_STEP
            or job.reads_any_name
            or any(name in snapshot.global_names for snapshot in inputs.values())
            or any(name in literal for unit in code_units for literal in unit.facts.string_literals)
        )
        if not reads_collection:
            inputs.pop(name, None)
        shared_job = replace(job, node=node, inputs=inputs)
        shared_job.update_purity()
        return shared_job

    def _iter_item_jobs(self, shared_job: Job, items: Iterable[Any]) -> Iterator[tuple[str, Job]]:
        """Yield the cache key and the job of each item.

        Equal items get distinct cache keys, because each job may draw different random numbers. The key of a
        repeated item includes the number of its occurrence.
        """
        key_counts: Counter[str] = Counter()
        for item in items:
            raise_if_interrupted()
            snapshot = take_snapshot(item, shared_job.user_namespace)
            job = shared_job.copy_with_inputs(shared_job.inputs | {self._item_name: snapshot})
            cache_key = self._cache.compute_key(job, self._provenance_digests)
            key_counts[cache_key] += 1
            if key_counts[cache_key] > 1:
                cache_key = compute_repr_digest(cache_key, key_counts[cache_key])
            yield cache_key, job

    def _find_cached_item(self, job: Job, cache_key: str) -> CacheHit | None:
        if self._force_reason:
            return None
        hit, miss_reasons = self._cache.find_valid_result(job, cache_key)
        self._has_downloaded_items |= bool(hit and hit.is_downloaded)
        if miss_reasons and not self._first_miss_reason:
            self._first_miss_reason = miss_reasons[0]
        return hit

    def _submit_uncached_items(self, shared_job: Job, items: list[Any]) -> StepResult | None:
        """Submit the uncached `items` to a runner.

        Return None if there are none, or if they must run in this process.
        """
        execution = self._execution
        self._cache.store.begin_map_run(self._cache.scope, execution.key)
        jobs = dict(self._iter_item_jobs(shared_job, items))
        self._cache_hits = {key: self._find_cached_item(job, key) for key, job in jobs.items()}
        if not (uncached_jobs := {key: job for key, job in jobs.items() if not self._cache_hits[key]}):
            return None
        reason = (
            self._force_reason
            or self._first_miss_reason
            or reasons.NewMapItems(len(uncached_jobs), len(jobs))
        )
        if self._mode is RunMode.PREVIEW:
            return CacheMiss(reason)
        inputs = shared_job.inputs
        if mutated_names := [
            name
            for name in execution.node.def_use.mutated_names
            if name in inputs and inputs[name].mutable_objects
        ]:
            self._policy.require_local_execution(
                execution.key, reasons.MapItemsMutateInput(min(mutated_names))
            )
        if not (runner := self._policy.select_runner(next(iter(uncached_jobs.values())))):
            return None
        status = execution.make_running_status(reason, (len(jobs) - len(uncached_jobs), len(jobs)))
        return self._dispatcher.submit_jobs(
            execution, runner, shared_job, uncached_jobs, status, self._force_reason
        )

    async def _execute_items(
        self, shared_job: Job, items: list[Any], item_keys: list[Any] | None
    ) -> StepResult:
        execution, remote = self._execution, self._remote
        progress_reported_at = time.monotonic()
        if remote:
            execution.mark_resumed(remote.status.started_at)
        status = remote.status if remote else execution.make_running_status(reasons.MapInProgress())
        if deferred := self._dispatcher.begin_local_execution(execution, status):
            return deferred
        with MapResultAccumulator(execution.job, self._item_name) as accumulator:
            for cache_key, job in self._iter_item_jobs(shared_job, items):
                job.namespace[self._item_name] = job.inputs[self._item_name].value
                item = await self._execute_item(job, cache_key)
                if isinstance(item, MissingDependencies):
                    return item
                accumulator.add_item_result(
                    item.result, item.entry.size_bytes if item.entry else 0, item.has_run
                )
                for name, snapshot in item.result.snapshots.items():
                    if name in shared_job.inputs:  # the next item sees this item's mutation
                        shared_job.inputs[name] = snapshot
                if is_cancellation(item.result.error):
                    break
                if time.monotonic() - progress_reported_at > PROGRESS_INTERVAL_SECONDS:
                    progress_reported_at = time.monotonic()
                    progress = max(accumulator.item_count, remote.response_count if remote else 0), len(items)
                    execution.publish_status(execution.make_running_status(reasons.MapInProgress(), progress))
        return self._commit_items(accumulator, item_keys, len(items))

    def _commit_items(
        self, accumulator: MapResultAccumulator, item_keys: list[Any] | None, item_count: int
    ) -> Finished:
        execution = self._execution
        for note in self._cache.pop_remote_notes():
            execution.add_note(note)
        result = accumulator.build_result(item_keys)
        if result.error:
            cause = get_failure_reason(result.error)
            return execution.commit_failure(
                result, reasons.MapItemsFailed(cause, accumulator.failure_count, item_count)
            )
        size_bytes = accumulator.size_bytes
        if not accumulator.run_count:
            if self._has_downloaded_items:
                execution.add_note(RestoredFromRemote())
            return execution.commit_result(
                result, TaskState.CACHED, reasons.Unchanged(), size_bytes=size_bytes
            )
        if accumulator.uncacheable_reason:
            execution.add_note(reasons.NotCached(accumulator.uncacheable_reason))
        reason = self._force_reason or reasons.MapItemsRan(accumulator.run_count, item_count)
        return execution.commit_result(result, TaskState.RAN, reason, size_bytes=size_bytes)

    async def _execute_item(self, job: Job, cache_key: str) -> ItemResult | MissingDependencies:
        execution, remote, store = self._execution, self._remote, self._cache.store
        if remote and (collected := self._dispatcher.collect_result(execution, remote, job, cache_key)):
            if isinstance(collected, MissingDependencies):
                return collected
            return ItemResult(collected, remote.remote_jobs[cache_key].entry, True)
        hit = (
            self._cache_hits[cache_key]
            if cache_key in self._cache_hits
            else self._find_cached_item(job, cache_key)
        )
        if hit and self._mode is not RunMode.VERIFY:
            if hit.record.observations:
                execution.capture_process_state()
            with suppress(RestoreError), self._cache.restore_files(hit.record):
                result = restore_record(job, hit.record, store.read_blobs)
                store.mark_entry_used(hit.entry)
                return ItemResult(result, hit.entry, False)
        result = await execution.run_job_locally(job)
        if result.record.observations:
            # The item may have changed a resource that another item reads, so the remaining items are looked
            # up again.
            self._cache_hits = {}
        entry = None
        if not result.error and self._mode is RunMode.VERIFY:
            stored_record = hit.record if hit else None
            execution.add_verification_results(
                compare_records(self._state, execution.key, result.record, stored_record)
            )
        elif not result.error:
            entry = self._cache.store_record(job, cache_key, result.record, result.blobs, is_map_item=True)
        return ItemResult(result, entry, True)
