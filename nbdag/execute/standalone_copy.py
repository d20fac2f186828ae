"""Store copies of a task's values that can be loaded without the task's notebook.

A task's own record is often not enough for that. The record only refers to the objects that the outputs share
with the inputs, such as a class from another cell, and holds only the changes to a mutated input. Stored
functions read the notebook's globals, and a `map=` task has only the records of its items.

A standalone copy holds what the task's record lacks. The copy is a second `ExecutionRecord`, in which
`output_digests` lists the task's values and `input_digests` lists the globals that functions among those
values read. Blobs are content-addressed, so the copy usually shares its large blobs with the task's own
record.
"""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import replace
from functools import cache, partial
from types import ModuleType

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.execution import MapItemsStoredSeparately, UnserializableOutput
from nbdag.core.reasons.storage import HoldsPlainCellData, StandaloneCopyTooLarge
from nbdag.core.secrets import SecretSet
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.job import Job
from nbdag.execute.plain_cell_data import find_shared_input, is_code_or_number
from nbdag.execute.record import BlobsByDigest, ExecutionRecord, decode_record, encode_record
from nbdag.execute.result import ExecutionResult
from nbdag.execute.secret_guard import add_job_secrets, find_stored_secret
from nbdag.execute.storage_cost import WRITE_BYTES_PER_SECOND
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.payloads import SerializationError, SerializedValue, serialize_values
from nbdag.serialization.sampling import ITEM_SECONDS, estimate_fingerprint_seconds
from nbdag.serialization.snapshot import Namespace, Snapshot, is_small_scalar
from nbdag.serialization.snapshot_cache import take_snapshot, take_variable_snapshot
from nbdag.store.store import Store, StoreError

# Writing a copy may take `COPY_MARGIN_SECONDS` plus `COPY_DURATION_FRACTION` of the task's duration.
COPY_MARGIN_SECONDS = 0.02
COPY_DURATION_FRACTION = 0.05
MAX_GLOBAL_LENGTH = 1000  # A global container that the task did not read is copied only up to this length.

type SnapshotGetter = Callable[[str], Snapshot | None]


def get_copy_key(execution_id: str) -> str:
    return f"copy-{execution_id}"


def get_execution_id(job: Job, record: ExecutionRecord) -> str:
    """Return an id for the values of `record`.

    The `run_id` of a `map=` task is computed from those of its items. It does not cover the keys of a mapped
    dict, so the id of such a task includes the output digests too.
    """
    if job.node.options.map:
        return compute_repr_digest(record.run_id, record.output_digests)
    return record.run_id


class CopyBuilder:
    """Serializes values into `record` and `blobs`, together with the globals that their functions read."""

    def __init__(
        self,
        user_namespace: Namespace | None,
        get_global: SnapshotGetter,
        secrets: SecretSet,
        is_stored: Callable[[str], bool] = lambda digest: False,
        max_new_bytes: float = math.inf,
    ) -> None:
        """A value is left out if it holds one of `secrets`, or would take the copy beyond `max_new_bytes`."""
        self.record = ExecutionRecord("", time.time())
        self.blobs: BlobsByDigest = {}
        self._user_namespace = user_namespace
        self._get_global = get_global
        self._secrets = secrets
        self._is_stored = is_stored
        self._remaining_bytes = max_new_bytes

    def add_outputs(
        self, outputs: Mapping[str, Snapshot], omission_reasons: Mapping[str, Reason] | None = None
    ) -> None:
        """Add each of `outputs` whose name is not in `omission_reasons`.

        `self.record.uncacheable_reason` is set to the reason for the first output that is left out.
        """
        record = self.record
        record.output_digests = {name: snapshot.digest for name, snapshot in outputs.items()}
        global_digests: dict[str, str | None] = {}
        pending_names: list[str] = []
        for name, snapshot in outputs.items():
            if reason := (omission_reasons or {}).get(name) or self._add_value(name, snapshot):
                record.uncacheable_reason = record.uncacheable_reason or reason
            else:
                pending_names += snapshot.global_names
        # The loop appends to `pending_names`, because a global function reads globals too.
        for name in pending_names:
            if name not in global_digests and (
                global_snapshot := outputs.get(name) or self._get_global(name)
            ):
                global_digests[name] = global_snapshot.digest
                if name not in outputs and not self._add_value(name, global_snapshot):
                    pending_names += global_snapshot.global_names
        record.input_digests = global_digests

    def _add_value(self, name: str, snapshot: Snapshot) -> Reason | None:
        new_bytes = len(snapshot.pickle_bytes or b"") + sum(
            buffer.nbytes
            for digest, buffer in zip(snapshot.buffer_digests, snapshot.buffers, strict=True)
            if digest not in self.blobs and not self._is_stored(digest)
        )
        # The snapshot kept no pickle, so the value must be pickled again. That time counts against the size
        # limit, as the number of bytes that could be written in the same time.
        if not (snapshot.pickle_bytes or snapshot.standalone_payloads):
            # A function is not sampled, although it may hold many objects, such as memoized results.
            seconds = estimate_fingerprint_seconds(snapshot.value) or snapshot.object_count * ITEM_SECONDS
            new_bytes += int(seconds * WRITE_BYTES_PER_SECOND)
        if new_bytes > self._remaining_bytes:
            return StandaloneCopyTooLarge()
        try:
            payloads, blobs = self._serialize_value(name, snapshot)
        except SerializationError as error:
            return UnserializableOutput(error.reason)
        new_blobs = {digest: blob for digest, blob in blobs.items() if not self._is_stored(digest)}
        if secret_reason := find_stored_secret(
            self._secrets, replace(self.record, serialized_values=payloads), new_blobs
        ):
            return secret_reason
        self._remaining_bytes -= new_bytes
        self.record.serialized_values = [*self.record.serialized_values, *payloads]
        self.blobs |= blobs
        return None

    def _serialize_value(
        self, name: str, snapshot: Snapshot
    ) -> tuple[Sequence[SerializedValue], BlobsByDigest]:
        """Serialize `snapshot.value` under `name`, or return the payloads from an earlier task.

        Later tasks reuse a snapshot only while its `reference_state` shows that the value is unchanged.
        """
        if [payload.names for payload in snapshot.standalone_payloads] == [(name,)]:
            return snapshot.standalone_payloads, {}
        payloads, blobs = serialize_values({name: snapshot}, {}, self._user_namespace)
        if snapshot.reference_state and not blobs:
            snapshot.standalone_payloads = payloads
        return payloads, blobs


def needs_standalone_copy(record: ExecutionRecord, is_pinned: bool) -> bool:
    """Return whether the values of the stored `record` may not load from that record alone."""
    if record.uncacheable_reason:
        return type(record.uncacheable_reason) is MapItemsStoredSeparately
    is_incomplete = (
        is_pinned or record.mutated_input_digests or record.source_lines_by_filename or record.aliased_inputs
    )
    return bool(is_incomplete) and not (record.has_omitted_values or record.requires_sequence)


def store_standalone_copy(
    store: Store,
    scope: str,
    secrets: SecretSet,
    job: Job,
    result: ExecutionResult,
    holds_plain_cell_data: Callable[[str], bool],
) -> Collection[str]:
    """Store the standalone copy of `result`, unless a current copy is already stored.

    Call this before a later node changes the values. The copy leaves out the variables for which
    `holds_plain_cell_data` is true, and the outputs that share data with those variables. Return the names of
    the outputs that are left out for that reason.

    The store may evict the `map=` items of a task's earlier runs. The copy is stored as such an item, through
    `begin_map_run` and `is_map_item=True`, so that the copies of earlier results become evictable too.
    """
    plain_inputs = {
        name: snapshot
        for name, snapshot in job.inputs.items()
        if not is_code_or_number(snapshot.value) and holds_plain_cell_data(name)
    }
    # Selecting the outputs of a restored task fingerprints them, so that is done only if they are needed.
    select_outputs = cache(partial(_select_incomplete_outputs, job, result))
    omission_reasons: dict[str, Reason] = {
        name: HoldsPlainCellData(input_name)
        for name, snapshot in (select_outputs().items() if plain_inputs else ())
        if (input_name := find_shared_input(snapshot, plain_inputs))
    }

    def find_storable_global(name: str) -> Snapshot | None:
        if (
            name in result.values
            or not holds_plain_cell_data(name)
            or is_code_or_number(job.namespace.get(name))
        ):
            return _find_snapshot(job, result, name)
        return None

    task, key = job.node.key, get_copy_key(get_execution_id(job, result.record))
    with suppress(StoreError):  # `load_result` reports that the copy is missing
        if not job.node.options.map:
            store.begin_map_run(scope, task)
        # A task that has just run here has a new `run_id`, for which no copy can exist.
        for entry in () if result.has_just_run else store.find_entries(scope, task, key):
            if _is_copy_current(job, result, decode_record(entry, store.read_blob, includes_values=False)):
                store.mark_entry_used(entry)
                return omission_reasons
        if outputs := select_outputs():
            add_job_secrets(secrets, job)
            seconds = COPY_MARGIN_SECONDS + COPY_DURATION_FRACTION * result.record.duration_seconds
            builder = CopyBuilder(
                job.user_namespace,
                find_storable_global,
                secrets,
                store.has_blob,
                math.inf if job.has_cache_opt_in else seconds * WRITE_BYTES_PER_SECOND,
            )
            builder.add_outputs(outputs, omission_reasons)
            entry = encode_record(builder.record, builder.blobs, scope, task, key)
            store.put_entry(entry, builder.blobs, is_map_item=True)
    return omission_reasons


def _is_copy_current(job: Job, result: ExecutionResult, copy: ExecutionRecord) -> bool:
    """Return whether the stored `copy` can be kept.

    If the task defines a function without calling it, the globals that the function reads are not inputs of
    the task. Those globals can change while the task's result stays valid, so their digests are compared
    here.
    """
    if job.has_cache_opt_in and type(copy.uncacheable_reason) is StandaloneCopyTooLarge:
        return False
    return all(
        (snapshot := _find_snapshot(job, result, name)) is None or snapshot.digest == digest
        for name, digest in copy.input_digests.items()
        if name not in job.inputs and name not in result.values
    )


def _select_incomplete_outputs(job: Job, result: ExecutionResult) -> dict[str, Snapshot]:
    record = result.record
    standalone_names = {
        name
        for payload in record.serialized_values
        if not payload.referenced_inputs
        for name in payload.names
    }
    outputs = {}
    for name in (*record.mutated_input_digests, *record.stored_output_digests):
        is_variable = name == RESULT_NAME or name.isidentifier()
        if not is_variable or not (snapshot := _find_snapshot(job, result, name)):
            continue
        if name not in standalone_names or snapshot.global_names:
            outputs[name] = snapshot
    return outputs


def _find_snapshot(job: Job, result: ExecutionResult, name: str) -> Snapshot | None:
    """Return the snapshot of the variable `name` after the task ran.

    Return None if `name` is unbound, or if its value has no snapshot yet and may be slow to fingerprint.
    """
    if name in result.values:
        return result.snapshots.get(name) or take_snapshot(result.values[name], job.user_namespace)
    if snapshot := result.snapshots.get(name) or job.inputs.get(name):
        return snapshot
    if name not in job.namespace:
        return None
    value = job.namespace[name]
    is_small_container = isinstance(value, list | tuple | dict | set | frozenset) and (
        len(value) <= MAX_GLOBAL_LENGTH
    )
    if is_small_scalar(value) or is_small_container or callable(value) or isinstance(value, ModuleType):
        return take_variable_snapshot(value, job.user_namespace)
    return None
