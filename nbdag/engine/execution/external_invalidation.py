"""Invalidate an executed task when a file, an environment variable or a module that it read changes.

Suppose that task A reads a file, a later cell B overwrites the file, and the user executes a cell C below B.
A does not become stale then, because a top-to-bottom run would not repeat A between B and C either.
"""

import os
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType

from msgspec import Struct, field

from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import ModuleChanged
from nbdag.core.reasons.serialization import CostlyFingerprint
from nbdag.engine.concurrency.remote_executions import RemoteExecution
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult
from nbdag.execute.record import ExecutionRecord
from nbdag.observe import observations
from nbdag.observe.file_poller import FilePoller, PathPredicate, make_write_predicate
from nbdag.observe.shared_poller import SharedPoller
from nbdag.serialization.snapshot import FIGURE_REASON, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.store import Store, StoreError


class MonitoredVersion(Struct, frozen=True):
    """A task's `version=` expression, and the fingerprint of its value at the task's last lookup."""

    compute_digest: Callable[[], str]
    digest: str

    def has_changed(self) -> bool:
        try:
            return self.compute_digest() != self.digest
        except Exception:  # the task evaluates the user's expression again, and reports the error
            return True


class _MonitoredTask(Struct):
    result: NodeResult
    record: ExecutionRecord
    modules: list[ModuleType]  # the user's modules among the task's inputs
    module_digests: list[str | None]
    polled_observations: observations.Observations
    signatures: list[object]
    version: MonitoredVersion | None
    files: FilePoller
    # The task left these files open for writing, so a later node may write them without holding their paths.
    writable_paths: Collection[str]
    # These nodes changed a resource that the task read. None stands for a change that no node made.
    writer_keys: set[str | None] = field(default_factory=set)

    def get_file_names(self) -> set[str]:
        """Return the base names of the paths that the task accessed.

        Full paths are not compared, because different paths can name the same directory.
        """
        return set(map(os.path.basename, observations.list_accessed_paths(self.record.observations)))

    def get_signature_readers(self) -> dict[Hashable, Callable[[], object]]:
        """Return a function for each resource to poll, under a key that identifies the resource.

        Each function returns signatures, which are values that are cheap to read and that change when the
        resource does, such as the value of an environment variable.
        """
        readers: dict[Hashable, Callable[[], object]] = {
            (key, repr(observation)): partial(observations.read_signatures, {key: observation})
            for key, observation in self.polled_observations.items()
        }
        if not self.files.is_watched and (path_keys := self.files.signature_keys):
            readers[path_keys] = partial(observations.read_path_signatures, self.record.observations)
        return readers


class ExternalChangeMonitor:
    def __init__(
        self, state: EngineState, store: Store, remote_executions: Mapping[str, RemoteExecution]
    ) -> None:
        self._state = state
        self._store = store
        self._remote_executions = remote_executions
        self._tasks: dict[str, _MonitoredTask] = {}
        self._shared_poller = SharedPoller()
        # `_tasks_to_poll` and `_tasks_to_check` are subsets of `_tasks`. Visiting only those keeps the cost
        # of executing a cell independent of the number of tasks above it. The resources of the tasks in
        # `_tasks_to_poll` may have changed since they were last polled.
        self._tasks_to_poll: dict[str, _MonitoredTask] = {}
        # These tasks have `writer_keys`, user modules among their inputs, or a `ttl`.
        self._tasks_to_check: dict[str, _MonitoredTask] = {}
        self._versions: dict[str, MonitoredVersion] = {}

    def monitor_task(
        self,
        result: NodeResult,
        modules: list[ModuleType],
        version: MonitoredVersion | None,
        outputs: Iterable[Snapshot],
    ) -> None:
        key, record = result.node.key, result.record
        self.discard_task(key)
        if not record:
            return
        polled = observations.select_polled_observations(record.observations)
        if (
            modules
            or version
            or polled
            or result.node.options.ttl
            or observations.uses_files(record.observations)
        ):
            task = self._tasks[key] = _MonitoredTask(
                result,
                record,
                modules,
                _compute_module_digests(modules),
                polled,
                observations.read_signatures(polled),
                version,
                FilePoller(record.observations),
                _find_writable_paths(record, outputs),
            )
            self._shared_poller.subscribe_task(key, task.get_signature_readers())
            self._tasks_to_poll[key] = task
            if modules or result.node.options.ttl is not None:
                self._tasks_to_check[key] = task
            if version:
                self._versions[key] = version

    def discard_task(self, key: str) -> None:
        if self._tasks.pop(key, None):
            self._shared_poller.unsubscribe_task(key)
            self._tasks_to_poll.pop(key, None)
            self._tasks_to_check.pop(key, None)
            self._versions.pop(key, None)

    def attribute_changes(self, writer_key: str | None, may_write: PathPredicate | None = None) -> None:
        """Poll the resources that tasks have read, and record the node `writer_key` as the cause of changes.

        A `writer_key` of None means that no node made the changes. If `may_write` is given, a changed path
        for which it returns False is attributed to no node, unless the task left that file open for writing.
        """
        index_by_key = self._state.graph.index_by_key
        stale_keys = []
        for key in self._shared_poller.poll_affected_tasks():
            self._tasks_to_poll[key] = self._tasks[key]
        for key, task in list(self._tasks_to_poll.items()):
            if key == writer_key or (not writer_key and self._has_pending_remote_writer(task)):
                continue
            if not task.files.is_watched:
                del self._tasks_to_poll[key]
            signatures = observations.read_signatures(task.polled_observations)
            writer_keys = {writer_key} if signatures != task.signatures else set()
            task.signatures = signatures
            for path in (changed_paths := task.files.poll_changed_paths()):
                is_attributed = not may_write or path in task.writable_paths or may_write(path)
                writer_keys.add(writer_key if is_attributed else None)
            if changed_paths and writer_key and index_by_key[writer_key] > index_by_key[key]:
                self._delete_entry_unless_recomputable(task)
            if writer_keys:
                task.writer_keys |= writer_keys
                self._tasks_to_check[key] = task
            # The graph does not have an edge for every file that a task read. For a listed directory, say, it
            # has one edge for each earlier writer, however many files that writer changes there. So whenever
            # an earlier node has changed a monitored resource, the task's observations are checked again.
            has_earlier_writer = writer_key and writer_keys and index_by_key[writer_key] < index_by_key[key]
            if has_earlier_writer and (
                change := next(observations.find_external_changes(task.record.observations), None)
            ):
                task.result.invalidate(change)
                stale_keys.append(key)
        if stale_keys:
            self._state.refresh_statuses(stale_keys)

    def attribute_task_changes(self, writer_key: str, record: ExecutionRecord) -> None:
        """Call `attribute_changes` for the task `writer_key`, if its `record` shows a possible change.

        A changed path is attributed to the task only if a write that `record` lists may have changed that
        path.
        """
        recorded = record.observations
        if not self._tasks or not (
            record.uncacheable_reason
            or record.external_effects
            or observations.writes_environment(recorded)
            or observations.list_written_files(recorded)
        ):
            return
        self.attribute_changes(
            writer_key, make_write_predicate(observations.list_attributed_writes(recorded))
        )

    def refresh_module_digests(self, mutator_key: str) -> None:
        """Update the recorded module digests of the tasks before `mutator_key`.

        The node `mutator_key` may have mutated a module, which must not make earlier tasks stale.
        """
        index_by_key = self._state.graph.index_by_key
        for key, task in self._tasks_to_check.items():
            if index_by_key[key] < index_by_key[mutator_key]:
                task.module_digests = _compute_module_digests(task.modules)

    def invalidate_changed_tasks(self, target: str, includes_target: bool = False) -> None:
        """Invalidate each task before `target` whose files, environment variables or modules have changed.

        A task is also invalidated if its `ttl` has expired. A change to a file or an environment variable is
        ignored if it was made by a node after the task, up to and including `target`. With `includes_target`,
        `target` itself is checked too.
        """
        if not self._tasks:
            return
        self.attribute_changes(None)
        index_by_key = self._state.graph.index_by_key
        target_index = index_by_key[target]
        stale_keys = []
        for key, task in list(self._tasks_to_check.items()):
            is_in_range = index_by_key[key] < target_index or (includes_target and key == target)
            if is_in_range and not task.result.invalidation_reason:
                expected_indexes = range(index_by_key[key] + 1, target_index + 1)
                has_other_writer = any(
                    index_by_key.get(writer or "") not in expected_indexes for writer in task.writer_keys
                )
                if reason := _find_invalidation_reason(task, has_other_writer):
                    task.result.invalidate(reason)
                    stale_keys.append(key)
                elif not (task.writer_keys or task.modules) and task.result.node.options.ttl is None:
                    del self._tasks_to_check[key]
        self._state.refresh_statuses(stale_keys)

    def invalidate_changed_versions(self, targets: Collection[str]) -> None:
        """Invalidate the ancestors of `targets` whose `version=` expression has a new value.

        The expression of a target is evaluated when that target is executed.
        """
        versions = self._versions
        if not versions:
            return
        ancestors = self._state.graph.find_ancestors(targets).difference(targets)
        stale_keys = [key for key, version in versions.items() if key in ancestors and version.has_changed()]
        for key in stale_keys:
            self._tasks[key].result.invalidate(reasons.VersionChanged())
        self._state.refresh_statuses(stale_keys)

    def _delete_entry_unless_recomputable(self, task: _MonitoredTask) -> None:
        """Delete the stored result of `task` if its deferred outputs can no longer be recomputed.

        The caller has found that a later node changed a resource that `task` read. A deferred output is not
        stored: `task` runs again when a cell reads that output. Outputs are deferred in this way if they are
        too slow to fingerprint, or if the record has `requires_sequence`.

        Suppose that `task` reads `data.csv`, and the later node overwrites that file. After a restart, a cell
        below both would make `task` run on the overwritten file. Without a stored result, `task` runs in its
        own position, before the file is overwritten.
        """
        record = task.record
        omits_costly_value = (
            record.requires_sequence or CostlyFingerprint() in record.deferred_outputs.values()
        )
        if (
            task.result.entry
            and omits_costly_value
            and any(observations.find_external_changes(record.observations))
        ):
            with suppress(StoreError):
                self._store.delete_entry(task.result.entry)

    def _has_pending_remote_writer(self, task: _MonitoredTask) -> bool:
        access_sets = (execution.access_set for execution in self._remote_executions.values())
        return any(other.writes_files and other.file_names & task.get_file_names() for other in access_sets)


def _find_writable_paths(record: ExecutionRecord, outputs: Iterable[Snapshot]) -> set[str]:
    """Return the files of `record` that this process has open for writing, as a netCDF4 `Dataset` does.

    Only an output with no fingerprint can hold such a file, so most tasks need no query of the open files.
    """
    if not observations.uses_files(record.observations) or all(
        output.digest or output.is_sampled or output.unpicklable_reason == FIGURE_REASON for output in outputs
    ):
        return set()
    import psutil  # deferred for start-up time

    # psutil reports the mode only on Linux. Elsewhere, every open file counts as writable.
    open_paths = {file.path for file in psutil.Process().open_files() if getattr(file, "mode", "w") != "r"}
    accessed_paths = observations.list_accessed_paths(record.observations) if open_paths else ()
    return {path for path in accessed_paths if os.path.realpath(path) in open_paths}


def _compute_module_digests(modules: list[ModuleType]) -> list[str | None]:
    return [take_snapshot(module, None).digest for module in modules]


def _find_invalidation_reason(task: _MonitoredTask, checks_observations: bool) -> Reason | None:
    if checks_observations:
        change: Reason | None = next(observations.find_external_changes(task.record.observations), None)
        if change:
            return change
        task.writer_keys.clear()
    ttl = task.result.node.options.ttl
    if ttl is not None and time.time() - task.record.created_at > max(ttl, 1):
        return reasons.TtlExpired()
    for module, digest in zip(task.modules, task.module_digests, strict=True):
        if take_snapshot(module, None).digest != digest:
            return ModuleChanged(module.__name__)
    return None
