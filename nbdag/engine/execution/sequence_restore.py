"""Restore the tasks that the execution sequence validates. A restore that would import a library is lazy.

A lazy restore displays the task's outputs, and commits versions that have no values. Nothing is imported,
loaded or replayed. Before any other code runs, `complete_restores` replaces the lazy results by real ones in
order, so that code finds the state that immediate restores would have left.
"""

from collections.abc import Callable

from msgspec import Struct

from nbdag.core.events import GraphChanged
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.states import TaskState, TaskStatus
from nbdag.engine.execution.external_invalidation import ExternalChangeMonitor
from nbdag.engine.execution.hit_restore import UNCHANGED, CacheHitRestorer
from nbdag.engine.execution.input_resolution import ResolutionTest
from nbdag.engine.execution.node_execution import NodeExecution
from nbdag.engine.execution.sequence_lookup import (
    can_use_sequence,
    find_sequence_candidate,
    is_valid_in_sequence,
)
from nbdag.engine.result_cache import CacheHit, ResultCache
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.versioned_namespace import VersionedNamespace
from nbdag.engine.step_results import Finished
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.foreign_threads import has_user_thread
from nbdag.execute.record import ExecutionRecord
from nbdag.execute.restore import RestoreError
from nbdag.execute.result_placeholders import get_result_placeholder
from nbdag.observe.lazy_replay import can_replay_lazily, may_import_library
from nbdag.observe.observations import iter_written_process_state
from nbdag.observe.resources import Resource


class _LazyRestore(Struct, frozen=True):
    hit: CacheHit
    result_placeholder: object  # This object stands for the result in the shell's output history.


class SequenceRestorer:
    def __init__(
        self,
        state: EngineState,
        cache: ResultCache,
        variables: VersionedNamespace,
        external_monitor: ExternalChangeMonitor,
        create_node_execution: Callable[[str, bool], NodeExecution],
    ) -> None:
        self._state = state
        self._cache = cache
        self._variables = variables
        self._external_monitor = external_monitor
        self._create_node_execution = create_node_execution
        self._pending_settings: set[Resource] = set()
        self._has_failed = False
        # This stays True while `complete_restores` loads values, although `lazy_restores` is then empty.
        self.has_unloaded_values = False
        self.lazy_restores: dict[str, _LazyRestore] = {}  # The keys are tasks, in the order of execution.

    def find_candidate(self, key: str, allows_lazy_restore: bool) -> CacheHit | None:
        """Return a stored result of task `key` that has the current sequence digest, or None.

        Also return None if a lookup by cache key would find the result and restore it just as quickly.
        """
        state = self._state
        is_scalar_task = state.bodies[key].is_arithmetic and not state.tasks_with_deferred_outputs
        if (is_scalar_task and not self.lazy_restores) or not can_use_sequence(state, key):
            return None
        if not (hit := find_sequence_candidate(state, self._cache, key)):
            return None
        record = hit.record
        if self._should_restore_lazily(record, allows_lazy_restore):
            return hit
        needs_sequence = record.requires_sequence or state.tasks_with_deferred_outputs
        return hit if needs_sequence and not self.lazy_restores else None

    def restore_candidate(
        self, execution: NodeExecution, hit: CacheHit, is_resolved: ResolutionTest, allows_lazy_restore: bool
    ) -> Finished | None:
        """Restore and commit `hit`, unless it is invalid or cannot be restored."""
        record, job = hit.record, execution.job
        if execution.resolve_recorded_inputs(record, is_resolved) or not is_valid_in_sequence(
            self._state, self._cache, job, execution.input_versions, record, self._pending_settings
        ):
            return None
        restorer = CacheHitRestorer(execution, self._state, self._cache)
        if self._should_restore_lazily(record, allows_lazy_restore):
            if restorer.find_reason_to_recompute(record) or execution.refers_to_plain_cell_data(record):
                return None
            lazy_restore = self.lazy_restores[execution.key] = _LazyRestore(hit, object())
            self.has_unloaded_values = True
            self._pending_settings.update(iter_written_process_state(record.observations))
            return restorer.restore_lazily(hit, lazy_restore.result_placeholder)
        restored = restorer.restore_hit(hit, UNCHANGED)
        return restored if isinstance(restored, Finished) else None

    def complete_restores(self) -> list[str]:
        """Load the lazily restored tasks, emitting no node events.

        If a task cannot be loaded, return its key and the keys of the lazily restored tasks after it, all of
        which must be executed instead.
        """
        state = self._state
        remaining, self.lazy_restores = self.lazy_restores, {}
        statuses = {key: state.node_results[key].status for key in remaining}
        failure: Reason | None = None
        with state.suppress_events():
            self._discard_results(list(remaining))
            try:
                while remaining and not failure:
                    key = next(iter(remaining))
                    if not (failure := self._complete_restore(key, remaining[key])):
                        state.adopt_status(key, statuses[key])
                        del remaining[key]
            except KeyboardInterrupt:
                self._repeat_lazy_restores(remaining, statuses)
                raise
            finally:
                self.has_unloaded_values = bool(self.lazy_restores)
        self._pending_settings.clear()
        state.emit_event(GraphChanged())
        if failure:
            self._has_failed = True
            self._cache.record_load_failure(next(iter(remaining)), failure)
            for key in remaining:
                state.set_status(key, TaskStatus(TaskState.STALE, failure))
        return list(remaining)

    def _should_restore_lazily(self, record: ExecutionRecord, allows_lazy_restore: bool) -> bool:
        return (
            allows_lazy_restore
            and not self._has_failed
            and bool(self.lazy_restores or self._should_start_lazy_restores(record))
            and can_replay_lazily(record.observations)
        )

    def _should_start_lazy_restores(self, record: ExecutionRecord) -> bool:
        """Return whether restoring `record` may import a library, and no other thread runs notebook code.

        Such a thread could read the task's variables before a lazy restore has loaded them.
        """
        return may_import_library(record.observations) and not has_user_thread(self._variables.namespace)

    def _discard_results(self, keys: list[str]) -> None:
        """Return the namespace and the results to their state before the first of `keys` was restored."""
        names = {name for key in keys for name in self._state.withdraw_result(key).versions}
        for key in keys:
            self._external_monitor.discard_task(key)
        for name in filter(str.isidentifier, names):
            self._variables.install_version(name, self._state.find_visible_version(name, keys[0])[1])

    def _complete_restore(self, key: str, lazy_restore: _LazyRestore) -> Reason | None:
        """Load the values and replay the effects of the task `key`. Return the reason if that fails."""
        record = lazy_restore.hit.record
        execution = self._create_node_execution(key, False)
        try:
            if execution.resolve_recorded_inputs(record, lambda _key: True):
                return reasons.ResultNotInStore()
            restored = CacheHitRestorer(execution, self._state, self._cache).restore_hit(
                lazy_restore.hit, UNCHANGED, is_completion=True
            )
        finally:
            execution.close()
        if not isinstance(restored, Finished):
            return restored.reason if isinstance(restored, RestoreError) else reasons.ResultNotInStore()
        if RESULT_NAME in record.output_digests:
            version = self._state.node_results[key].versions[RESULT_NAME]
            execution.job.output_display.replace_result(
                lazy_restore.result_placeholder,
                get_result_placeholder(key) if version.is_deferred else version.value,
            )
        return None

    def _repeat_lazy_restores(
        self, lazy_restores: dict[str, _LazyRestore], statuses: dict[str, TaskStatus]
    ) -> None:
        """Mark the tasks in `lazy_restores` as restored but not loaded, after their loading was interrupted.

        `complete_restores` discards the tasks' results before it loads them, so they would otherwise be lost.
        """
        for key, lazy_restore in lazy_restores.items():
            if key not in self._state.node_results:
                execution = self._create_node_execution(key, False)
                execution.resolve_recorded_inputs(lazy_restore.hit.record, lambda _key: True)
                CacheHitRestorer(execution, self._state, self._cache).restore_lazily(lazy_restore.hit, None)
                self.lazy_restores[key] = lazy_restore
            self._state.adopt_status(key, statuses[key])
