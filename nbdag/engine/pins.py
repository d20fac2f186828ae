"""Pins, which keep a task's result however its code and inputs change."""

from copy import replace
from importlib.util import MAGIC_NUMBER

from nbdag.core.errors import NbdagError
from nbdag.core.reasons.error import ReasonError
from nbdag.engine.queries.task_values import TaskValueReader
from nbdag.engine.result_cache import ResultCache
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.record import ExecutionRecord, encode_record
from nbdag.execute.secret_guard import find_new_secret, find_stored_secret, redact_record
from nbdag.serialization.payloads import SerializationError, serialize_values
from nbdag.serialization.snapshot import Namespace
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.pins import get_pin_filename
from nbdag.store.store import CacheEntry, StoreError


class PinManager:
    def __init__(
        self,
        state: EngineState,
        cache: ResultCache,
        values: TaskValueReader,
        user_namespace: Namespace | None,
    ) -> None:
        self._state = state
        self._cache = cache
        self._store = cache.store
        self._scope = cache.scope
        self._values = values
        self._user_namespace = user_namespace
        self._has_loaded_pins = False
        # These pin files cannot be read, so their tasks are unknown. `load_pins` marks a task as pinned, and
        # removes its file from this set, once a task in the graph has that pin filename.
        self._unreadable_filenames: set[str] = set()

    def load_pins(self) -> None:
        """Mark the pinned tasks in the engine's state.

        Raise `NbdagError` if the pins cannot be listed, because a pinned task could otherwise be run again.
        """
        if not self._has_loaded_pins:
            try:
                self._state.add_stored_pins(self._store.get_pinned_entries(self._scope))
                self._unreadable_filenames = set(self._store.pins.list_unreadable(self._scope))
            except StoreError as error:
                raise NbdagError(
                    f"the pins in {self._store.pins.directory!r} cannot be listed: {error}. "
                    "No task runs, since any task may be pinned. Make that directory readable."
                ) from None
            self._has_loaded_pins = True
        if self._unreadable_filenames:
            for task in self._state.graph.task_names:
                if (filename := get_pin_filename(self._scope, task)) in self._unreadable_filenames:
                    self._unreadable_filenames.remove(filename)
                    self._state.add_stored_pins([task])

    def pin_task(self, task: str) -> None:
        self.load_pins()
        result = self._state.node_results.get(task)
        try:
            if result and result.record and not result.error:
                entry = self._store_standalone_entry(result, result.record)
            else:
                entry = self._find_standalone_entry(task)
            self._store.pin_entry(entry)
        except (ReasonError, SerializationError) as error:
            raise NbdagError(f"{task!r} cannot be pinned: {error}.") from None
        self._state.set_pinned(task, True)

    def unpin_task(self, task: str) -> None:
        self.load_pins()
        try:
            self._store.unpin_task(self._scope, task)
        except StoreError as error:
            raise NbdagError(f"{task!r} cannot be unpinned: {error}.") from None
        self._state.set_pinned(task, False)

    def _find_standalone_entry(self, task: str) -> CacheEntry:
        if not (newest := self._cache.find_newest_result(task, with_values=True)):
            raise NbdagError(f"{task!r} has no result to pin. Run it first.")
        if newest.record.aliased_inputs:
            cause = "its stored values refer to its inputs"
        elif (
            newest.record.uncacheable_reason
            or newest.record.has_omitted_values
            or newest.record.deferred_outputs
        ):
            cause = "its values were not stored"
        else:
            return newest.entry
        raise NbdagError(f"{task!r} has no result to pin: {cause}. Run and pin it in the same kernel.")

    def _store_standalone_entry(self, result: NodeResult, record: ExecutionRecord) -> CacheEntry:
        """Store an entry that refers to none of the task's inputs, since those may change."""
        task, versions = result.node.key, result.versions
        names = [name for name in versions if name == RESULT_NAME or name.isidentifier()]
        if task in names and versions[task] is versions.get(RESULT_NAME):
            names.remove(task)
        snapshots = {
            name: take_snapshot(value, self._user_namespace)
            for name, value in self._values.get_values(result, names).items()
        }
        payloads, blobs = serialize_values(snapshots, {}, self._user_namespace)
        standalone = replace(
            record,
            serialized_values=payloads,
            output_digests={name: snapshot.digest for name, snapshot in snapshots.items()},
            cell_outputs=result.cell_outputs,
            observations={},
            mutated_input_digests={},
            uncacheable_reason=None,
            deferred_outputs={},
            result_alias="",
            bytecode_version=MAGIC_NUMBER,
        )
        secrets = self._cache.secrets
        secrets.add_environment()
        if reason := find_stored_secret(secrets, standalone, blobs) or find_new_secret({}, standalone, blobs):
            raise ReasonError(reason)
        entry = encode_record(redact_record(secrets, standalone), blobs, self._scope, task, "pinned")
        self._store.put_entry(entry, blobs, True, durable=True)
        return entry
