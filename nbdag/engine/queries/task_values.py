"""Read a task's values as they were when it ended, although later nodes may have rebound or mutated them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nbdag.core.errors import NbdagError
from nbdag.core.object_identity import get_object_id
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue
from nbdag.engine.state.undo_log import Rollback, UndoLog
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.execute.record import decode_record
from nbdag.serialization.itertools_reducers import copy_deeply
from nbdag.serialization.payloads import deserialize_values
from nbdag.serialization.snapshot import Namespace
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.store import Store, StoreError


class TaskValueReader:
    def __init__(
        self, state: EngineState, undo_log: UndoLog | None, store: Store, user_namespace: Namespace | None
    ) -> None:
        self._state = state
        self._undo_log = undo_log
        self._store = store
        self._user_namespace = user_namespace

    def get_values(self, result: NodeResult, names: Iterable[str]) -> dict[str, Any]:
        """Return the value that each of `names` had when the node of `result` ended.

        The value is the object in memory if no later node has mutated that object, and is otherwise a copy.
        """
        values = {}
        for name in names:
            if (value := result.versions[name].value) is ReleasedValue:
                value = result.versions[name].reload_value()
            if value is ReleasedValue:
                value = self._load_stored_value(result, name)
            elif self._was_mutated_later(result, value):
                value = self._recover_unmutated_value(result, name)
            if value is ReleasedValue:
                raise NbdagError(
                    f"`{name}` as {result.node.key!r} left it is no longer held. Run that task again."
                )
            if value is not UnboundValue:
                values[name] = value
        return values

    def _was_mutated_later(self, result: NodeResult, value: object) -> bool:
        results = self._state.node_results.values()
        mutations = [other.mutation for other in results if other.mutation and other.serial > result.serial]
        if not mutations:
            return False
        snapshot = take_snapshot(value, self._user_namespace)
        object_ids = frozenset(map(get_object_id, snapshot.mutable_objects))
        return any(
            mutation.overlaps_objects(object_ids, list(snapshot.memory_regions)) for mutation in mutations
        )

    def _load_stored_value(self, result: NodeResult, name: str) -> Any:
        """Load the output `name` from the store, or else return the object that is in memory.

        A stored output that refers to the task's inputs cannot be loaded here.
        """
        if name == RESULT_NAME and result.record and (alias := result.record.result_alias):
            if isinstance(alias, str):
                return self._load_stored_value(result, alias)
            return tuple(map(self.get_values(result, alias).get, alias))
        if result.entry:
            with suppress(StoreError):
                if payloads := [
                    payload
                    for payload in decode_record(result.entry, self._store.read_blob).serialized_values
                    if name in payload.names and not payload.referenced_inputs
                ]:
                    return deserialize_values(payloads, self._store.read_blobs, {}, self._user_namespace)[
                        name
                    ]
        return result.versions[name].value

    def _recover_unmutated_value(self, result: NodeResult, name: str) -> Any:
        value = result.versions[name].value
        if (stored_value := self._load_stored_value(result, name)) is not value or not self._undo_log:
            return stored_value
        snapshot = take_snapshot(value, self._user_namespace)
        if not snapshot.digest:
            return value
        rollback = Rollback(
            self._state, self._undo_log, self._store.read_blobs, result.node.key, after_node=True
        )
        try:
            rollback.undo_mutations([snapshot])
            return copy_deeply(value)
        finally:
            self._state.refresh_statuses(rollback.redo_changes(has_same_code=True))
