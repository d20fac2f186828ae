"""Restore the objects and settings that a node would see in a top-to-bottom run.

That state is reached by undoing the changes of the node itself and of the nodes after it.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec import Struct

from nbdag.core.diagnostics import get_logger
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons import scheduling as reasons
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult
from nbdag.execute.mutation_detection import Mutation
from nbdag.observe.process_state import ProcessState, SettingKey, apply_setting
from nbdag.serialization.checkpoint import Checkpoint
from nbdag.serialization.memory_regions import MemoryRegion
from nbdag.serialization.payloads import BlobReader
from nbdag.serialization.snapshot import Snapshot

MAX_UNDO_BYTES = 1 << 25  # This limits the undo data of all mutations together.
# The undo data of the most recent mutation is kept up to this size, even beyond `MAX_UNDO_BYTES`, because the
# node that made it is the most likely to be edited and executed again.
MAX_LATEST_UNDO_BYTES = 1 << 27


class SettingChange(Struct, frozen=True):
    node_key: str
    previous_value: Any


class UndoLog:
    """The mutations and setting changes that are in effect, oldest first."""

    def __init__(self) -> None:
        self.mutating_results: dict[str, NodeResult] = {}
        self.setting_changes: dict[SettingKey, list[SettingChange]] = {}
        # This maps node keys to the size in bytes of their undo data, oldest first.
        self._undo_sizes: dict[str, int] = {}

    def record_changes(self, result: NodeResult, previous_settings: Mapping[SettingKey, Any]) -> None:
        key = result.node.key
        previous = self.mutating_results.pop(key, None)
        if result.mutation:
            # A plain cell that is executed again mutates the objects on top of its `previous` mutation, as in
            # Jupyter. Undoing only the new mutation would give a state that no top-to-bottom run has, so the
            # objects must be recreated instead.
            if (
                previous
                and previous.mutation
                and not result.node.is_task
                and previous.mutation.overlaps_objects(
                    result.mutation.object_ids, result.mutation.memory_regions
                )
            ):
                result.mutation.discard_undo_data()
            self.mutating_results[key] = result
            self._limit_undo_data(key, result.mutation)
        for setting, previous_value in previous_settings.items():
            stack = self.setting_changes.setdefault(setting, [])
            stack[:] = [change for change in stack if change.node_key != key]
            stack.append(SettingChange(key, previous_value))

    def remove_node(self, key: str) -> None:
        self.mutating_results.pop(key, None)
        for stack in self.setting_changes.values():
            stack[:] = [change for change in stack if change.node_key != key]

    def _limit_undo_data(self, key: str, mutation: Mutation) -> None:
        """Add the size of `mutation`, and discard the oldest undo data while the total exceeds the limit."""
        sizes = self._undo_sizes
        sizes.pop(key, None)
        if (size_bytes := mutation.retained_bytes) > MAX_LATEST_UNDO_BYTES:
            mutation.discard_undo_data()
        elif size_bytes:
            sizes[key] = size_bytes
        while len(sizes) > 1 and sum(sizes.values()) > MAX_UNDO_BYTES:
            del sizes[oldest_key := next(iter(sizes))]
            if (oldest := self.mutating_results.get(oldest_key)) and oldest.mutation:
                oldest.mutation.discard_undo_data()


class Rollback:
    """Undoes mutations and setting changes so that one node can run, and remembers them.

    After the node has run, the undone changes that do not conflict with the node's own changes are redone.
    """

    def __init__(
        self,
        state: EngineState,
        undo_log: UndoLog,
        read_blobs: BlobReader,
        key: str,
        after_node: bool = False,
    ) -> None:
        """The changes of node `key` and of later nodes can be undone.

        If `after_node` is true, the changes of `key` itself stay in effect.
        """
        self._state = state
        self._undo_log = undo_log
        self._read_blobs = read_blobs
        self._key = key
        self._first_undone_index = state.graph.index_by_key[key] + (1 if after_node else 0)
        self._undone_mutations: list[tuple[NodeResult, Checkpoint]] = []
        self._undone_settings: dict[SettingKey, tuple[Any, list[SettingChange]]] = {}
        self._invalidated_keys: list[str] = []

    @property
    def has_pending_changes(self) -> bool:
        return bool(self._undone_mutations or self._undone_settings or self._invalidated_keys)

    def count_active_mutations(self) -> int:
        return len(self._undo_log.mutating_results)

    def has_later_mutations(self) -> bool:
        """Return whether a mutation by this node or a later one is in effect."""
        return any(map(self._is_in_rollback_range, self._undo_log.mutating_results))

    def list_undone_nodes(self) -> list[str]:
        return [result.node.key for result, _ in self._undone_mutations]

    def undo_settings(self) -> None:
        process_state = None
        for setting, stack in self._undo_log.setting_changes.items():
            if stack and self._is_in_rollback_range(stack[-1].node_key):
                process_state = process_state or ProcessState()
                undone: list[SettingChange] = []
                while stack and self._is_in_rollback_range(stack[-1].node_key):
                    undone.insert(0, stack.pop())
                self._undone_settings[setting] = process_state.get_setting(setting), undone
                apply_setting(setting, undone[0].previous_value)

    def undo_mutations(self, inputs: Collection[Snapshot]) -> tuple[bool, list[Mutation]]:
        """Undo the mutations, by this node or by later nodes, that affect `inputs`.

        Return whether any such mutation was found, and a list of the mutations that could not be undone.
        """
        mutators = [result for result in self._undo_log.mutating_results.values() if result.mutation]
        if not any(self._is_in_rollback_range(result.node.key) for result in mutators):
            return False, []
        object_ids = frozenset(
            get_object_id(member)
            for snapshot in inputs
            for member in (snapshot.value, *snapshot.mutable_objects)
        )
        regions = [region for snapshot in inputs for region in snapshot.memory_regions]
        selected: list[NodeResult] = []
        while additions := [
            result
            for result in mutators
            if result not in selected and self._must_undo_mutation(result, object_ids, regions, selected)
        ]:
            selected += additions
            for result in additions:
                assert result.mutation
                object_ids |= result.mutation.object_ids
                regions += result.mutation.memory_regions
        irreversible = self._undo_node_mutations(
            result for result in reversed(mutators) if result in selected
        )
        return bool(selected), irreversible

    def undo_own_mutation(self, result: NodeResult) -> list[Mutation]:
        """Undo the mutation of `result`, which is never redone. Return the irreversible mutations."""
        if not result.mutation or self._undo_log.mutating_results.get(result.node.key) is not result:
            return []
        snapshots = [Snapshot(value, None) for value, _ in result.mutation.original_inputs.values()]
        snapshots.append(Snapshot(None, None, mutable_objects=result.mutation.checkpoint.mutable_objects))
        return self.undo_mutations(snapshots)[1]

    def redo_changes(
        self,
        new_mutation: Mutation | None = None,
        changed_settings: Collection[SettingKey] = (),
        *,
        has_same_code: bool,
    ) -> list[str]:
        """Redo the changes that do not conflict with the node's `new_mutation` and `changed_settings`.

        Return the keys of the nodes whose changes are lost. All but the node itself are invalidated.
        """
        self._redo_mutations(new_mutation)
        for setting, (value, undone) in self._undone_settings.items():
            other_keys = [change.node_key for change in undone if change.node_key != self._key]
            # A setting that the node did not change in this execution gets back its value from before the
            # rollback, in two cases. Either only other nodes had changed the setting, or the node's code is
            # unchanged. In the second case the node's earlier change may have come from an import, which has
            # no effect when it is repeated.
            if setting not in changed_settings and (has_same_code or len(other_keys) == len(undone)):
                apply_setting(setting, value)
                self._undo_log.setting_changes[setting] += undone
            else:
                self._invalidated_keys += other_keys
        invalidated_keys = self._invalidated_keys
        self._undone_mutations, self._undone_settings, self._invalidated_keys = [], {}, []
        for key in invalidated_keys:
            if key != self._key:
                self._state.node_results[key].invalidate(reasons.RolledBackForPredecessor())
        return invalidated_keys

    def _redo_mutations(self, new_mutation: Mutation | None) -> None:
        conflicts = [new_mutation] if new_mutation else []
        for result, _ in self._undone_mutations:
            key = result.node.key
            if result.mutation and (key == self._key or not self._is_in_rollback_range(key)):
                # The node of `result` is executed again, so its old mutation is not redone, and neither is
                # any mutation of the same objects.
                conflicts.append(result.mutation)
        for result, checkpoint in reversed(self._undone_mutations):
            assert result.mutation
            has_conflict = any(
                result.mutation.overlaps_objects(other.object_ids, other.memory_regions)
                for other in conflicts
            )
            can_redo = not has_conflict and self._is_in_rollback_range(result.node.key)
            if can_redo and self._apply_checkpoint(checkpoint):
                self._undo_log.mutating_results[result.node.key] = result
            else:
                conflicts.append(result.mutation)
                self._discard_mutation(result)

    def _is_in_rollback_range(self, key: str) -> bool:
        return self._state.graph.index_by_key[key] >= self._first_undone_index

    def _must_undo_mutation(
        self,
        result: NodeResult,
        object_ids: frozenset[int],
        regions: list[MemoryRegion],
        selected: list[NodeResult],
    ) -> bool:
        """Return whether the mutation of `result` overlaps `object_ids` or `regions` and must be undone.

        A preceding node's mutation is undone too if it was applied after one of the `selected` mutations.
        """
        if not result.mutation or not result.mutation.overlaps_objects(object_ids, regions):
            return False
        is_newer = any(result.serial > other.serial for other in selected)
        return is_newer or self._is_in_rollback_range(result.node.key)

    def _undo_node_mutations(self, results: Iterable[NodeResult]) -> list[Mutation]:
        irreversible = []
        for result in results:
            assert result.mutation
            del self._undo_log.mutating_results[result.node.key]
            redo_checkpoint = result.mutation.checkpoint.capture_current_state()
            if result.mutation.undo(self._read_blobs):
                self._undone_mutations.append((result, redo_checkpoint))
            else:
                irreversible.append(result.mutation)
                self._discard_mutation(result)
        return irreversible

    def _apply_checkpoint(self, checkpoint: Checkpoint) -> bool:
        try:
            checkpoint.revert_objects(self._read_blobs)
        except Exception:
            # A blob may have been evicted, for example. The caller marks the mutating node as stale.
            get_logger(__name__).debug("cannot redo a mutation", exc_info=True)
            return False
        return True

    def _discard_mutation(self, result: NodeResult) -> None:
        result.discard_mutation()
        self._invalidated_keys.append(result.node.key)
