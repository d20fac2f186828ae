"""Decide whether a task may start before its costly inputs, which hold many small objects, are fingerprinted.

If so, the inputs are fingerprinted after the task ran, and only if the task was slow enough to store. A slow
task also stores its duration under its code digest. Later runs find that duration, even after the task or the
notebook is renamed, and then fingerprint the inputs first to look up the cached result.
"""

import os
import time
from contextlib import suppress
from enum import Enum, auto

from nbdag.analysis.io_heuristics import may_write_files
from nbdag.core.options import CachePolicy
from nbdag.core.reasons.storage import CheaperToRecompute
from nbdag.execute.cell_body import CellBody
from nbdag.execute.job import Job
from nbdag.execute.record import ExecutionRecord, decode_record, encode_record
from nbdag.execute.storage_cost import SLOW_TASK_SECONDS, has_side_effects, justifies_input_fingerprints
from nbdag.observe.context import ObservationContext
from nbdag.store.directories import may_have_remote
from nbdag.store.store import Store, StoreError


class CostlyInputMode(Enum):
    """How an input of many small objects is inspected before a task starts."""

    SAMPLE = auto()  # The task provably does not mutate the input.
    RECORD_ITEMS = auto()  # The task provably mutates only the input's outermost container.
    # No earlier run of the task was slow or had side effects. If quick tasks built the input, the task is
    # assumed to mutate the input, whose objects are not recorded. Otherwise this mode equals `TRAVERSE`.
    ASSUME_MUTATION = auto()
    TRAVERSE = auto()  # The state of each object is recorded, to detect and revert a mutation.
    FINGERPRINT = auto()


def select_costly_input_mode(job: Job, store: Store, scope: str) -> CostlyInputMode:
    """Return how to inspect the sampled inputs of `job`.

    They are fingerprinted if a stored result may exist for the task.
    """
    # The import is deferred to reduce start-up time.
    from nbdag.execute.read_only_containers import can_be_writable, is_read_only_cell

    task, key = job.node.key, _get_marker_key(job)
    try:
        entries = [store.get_newest_entry(scope, task), *store.find_shared_entries(scope, task, key)]
        records = [decode_record(entry, store.read_blob, False) for entry in entries if entry]
    except StoreError:
        return CostlyInputMode.FINGERPRINT
    stored_records = [record for record in records if record.uncacheable_reason != CheaperToRecompute()]
    if any(justifies_input_fingerprints(record, job.inputs.values()) for record in stored_records):
        return CostlyInputMode.FINGERPRINT
    if not records and may_have_remote(os.getcwd()):
        return CostlyInputMode.FINGERPRINT
    if is_read_only_cell(job):
        return CostlyInputMode.SAMPLE
    # `RECORD_ITEMS` is safe only if there is one sampled input. A second sampled input could hold the
    # container that the task mutates, and the change to that second input would go undetected.
    name, *other_names = (name for name, snapshot in job.inputs.items() if snapshot.is_sampled)
    if not other_names and can_be_writable(job.inputs[name].value) and is_read_only_cell(job, [name]):
        return CostlyInputMode.RECORD_ITEMS
    is_costly = any(
        record.duration_seconds >= SLOW_TASK_SECONDS or has_side_effects(record) for record in records
    )
    return (
        CostlyInputMode.TRAVERSE
        if is_costly or _may_be_unrepeatable(job)
        else CostlyInputMode.ASSUME_MUTATION
    )


def _may_be_unrepeatable(job: Job) -> bool:
    """Return whether the options, the inputs or the source of `job` suggest that it should not run again.

    A retry needs the original inputs at once, so `retries=` counts too.
    """
    options, inputs = job.node.options, job.inputs.values()
    if options.retries or options.cache is CachePolicy.OFF or job.reads_any_name:
        return True
    if type(job.body) is not CellBody or any(
        snapshot.connections or not (snapshot.digest or snapshot.is_sampled) for snapshot in inputs
    ):
        return True
    return may_write_files(ObservationContext(job.node.key, job.list_code_units(), job.inputs))


def store_duration_marker(job: Job, record: ExecutionRecord, store: Store, scope: str) -> None:
    marker = ExecutionRecord("", time.time(), record.duration_seconds)
    marker.nondeterminism_sources = record.nondeterminism_sources
    with suppress(StoreError):
        store.put_entry(
            encode_record(marker, {}, scope, job.node.key, _get_marker_key(job)), {}, is_map_item=True
        )


def _get_marker_key(job: Job) -> str:
    return f"duration-{job.body.digest}"
