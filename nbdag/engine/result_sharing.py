"""Decide which results of other tasks, with the same cache key, a task may reuse."""

from collections.abc import Callable, Iterator

from nbdag.core.reasons.observation import CalledUniqueValueFunction, ReadTimer
from nbdag.execute.job import Job
from nbdag.execute.record import ExecutionRecord, decode_record
from nbdag.store.store import CacheEntry, Store

# Looking for other tasks' results adds about 10% to the time of a pure arithmetic task, so arithmetic tasks
# skip that lookup after this many consecutive misses.
MAX_ARITHMETIC_MISSES = 32

# A `CodeDigestGetter` takes a task name, and returns the digest of that task's code, or None if the graph has
# no such task.
type CodeDigestGetter = Callable[[str], str | None]


class SharedResultFinder:
    def __init__(self, store: Store, get_code_digest: CodeDigestGetter) -> None:
        self._store = store
        self._get_code_digest = get_code_digest
        self._miss_count = 0

    def iter_candidates(self, scope: str, job: Job, key: str) -> Iterator[tuple[CacheEntry, ExecutionRecord]]:
        """Yield the results with the cache key `key` that `job` may reuse if their observations hold.

        Two tasks of one graph that have the same code never share a result. Native code can draw random
        numbers without an observer noticing, so two tasks with the same code may be meant to give different
        values.
        """
        if self._miss_count >= MAX_ARITHMETIC_MISSES and job.is_pure_arithmetic:
            return
        entries = self._store.find_shared_entries(scope, job.node.key, key)
        self._miss_count = 0 if entries else self._miss_count + 1
        records = [(entry, decode_record(entry, self._store.read_blob)) for entry in entries]
        excluded_run_ids = {
            record.run_id
            for entry, record in records
            if entry.scope == scope and self._get_code_digest(entry.task) == job.body.digest
        }
        for entry, record in records:
            if record.run_id not in excluded_run_ids and (
                entry.scope == scope or _is_shareable(record, entry.task == job.node.key)
            ):
                excluded_run_ids.add(record.run_id)
                yield entry, record


def _is_shareable(record: ExecutionRecord, has_same_task_name: bool) -> bool:
    """Return whether a task of another document may reuse `record`."""
    if record.is_accepted or any(
        isinstance(effect, CalledUniqueValueFunction) for effect in record.external_effects
    ):
        return False
    if not record.nondeterminism_sources and not record.external_effects:
        return True
    return has_same_task_name and all(
        isinstance(source, ReadTimer) for source in record.nondeterminism_sources
    )
