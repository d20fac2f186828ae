"""List the elements of a `map=` collection, and combine the items' results into the task's result."""

import time
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Self

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.interrupts import InterruptibleBlock, is_cancellation
from nbdag.core.limits import MAX_MAP_ITEMS
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.execution import MapItemsStoredSeparately
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.job import Job
from nbdag.execute.mutation_detection import MutationDetector
from nbdag.execute.record import ExecutionRecord
from nbdag.execute.result import ExecutionResult
from nbdag.observe.observations import merge_observations
from nbdag.serialization.digest_cache import compute_repr_digest, thread_digest_cache
from nbdag.serialization.snapshot_cache import take_snapshot


def list_map_elements(collection_name: str, collection: object) -> list[Any]:
    """Return the elements of `collection`, or its values if it is a mapping."""
    if not isinstance(collection, Iterable) or isinstance(collection, str | bytes):
        problem = "is not bound" if collection is None else f"is of type {type(collection).__name__}"
        raise TypeError(
            f"`map=` needs a list, a dict or another collection, but `{collection_name}` {problem}"
        )
    iterable = collection.values() if isinstance(collection, Mapping) else collection
    with InterruptibleBlock():  # A generator runs the user's code.
        elements = list(islice(iterable, MAX_MAP_ITEMS + 1))
    if len(elements) > MAX_MAP_ITEMS:
        raise ValueError(
            f"`map=` is limited to {MAX_MAP_ITEMS:,} items. Map over batches of `{collection_name}`"
        )
    return elements


class MapResultAccumulator:
    """Collects the results of the items of a `map=` task.

    `item_name` is the variable that holds the current element. When the accumulator is used as a context
    manager, it restores the previous value of that variable on exit.
    """

    def __init__(self, job: Job, item_name: str) -> None:
        self.job = job
        self.item_name = item_name
        self.item_count = self.run_count = self.failure_count = self.size_bytes = 0
        self.uncacheable_reason: Reason | None = None
        self._shadowed_variables = {item_name: job.namespace[item_name]} if item_name in job.namespace else {}
        self._mutation_detector = MutationDetector(job.inputs, job.user_namespace)
        self._record = ExecutionRecord(
            run_id="",
            created_at=time.time(),
            code_digest=job.body.digest,
            source_text=job.body.source_text,
            ordering_run_ids=job.ordering_run_ids,
        )
        self._item_values: list[object] = []
        self._run_ids: list[str] = []
        self._cell_outputs: list[CellOutput] = []
        self._observations: dict[str, Any] = {}
        self._nondeterminism_sources: dict[Reason, None] = {}  # an ordered set
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.job.namespace.pop(self.item_name, None)
        self.job.namespace.update(self._shadowed_variables)

    def add_item_result(self, item_result: ExecutionResult, size_bytes: int, ran: bool) -> None:
        """Append the next item's result. `ran` is false if the item was restored."""
        record = item_result.record
        self.item_count += 1
        if ran:
            self.run_count += 1
        self.size_bytes += size_bytes
        self.uncacheable_reason = self.uncacheable_reason or record.uncacheable_reason
        self._item_values.append(item_result.values.get(RESULT_NAME))
        self._run_ids.append(record.run_id)
        self._cell_outputs += record.cell_outputs
        self._nondeterminism_sources |= dict.fromkeys(record.nondeterminism_sources)
        self._record.duration_seconds += record.duration_seconds
        self._record.created_at = min(self._record.created_at, record.created_at)
        if record.observations:
            merge_observations(self._observations, record.observations)
        if error := item_result.error:
            self.failure_count += 1
            error.add_note(f"In item {self.item_count:,} of the map.")
            if not self._error or is_cancellation(error):
                self._error = error

    def build_result(self, keys: list[Any] | None) -> ExecutionResult:
        """Return the whole task's result, whose value is a list, or a dict if `keys` is given."""
        job, record = self.job, self._record
        value = self._item_values if keys is None else dict(zip(keys, self._item_values, strict=False))
        is_cell = job.user_namespace is not None
        if is_cell and not self._error and any(item is not None for item in self._item_values):
            with job.output_display.capture_outputs(job.sink) as capture:
                job.output_display.display_result(value)
            self._cell_outputs += capture.get_outputs()
        thread_digest_cache.clear()
        result = ExecutionResult(record, {} if self._error else {RESULT_NAME: value}, error=self._error)
        mutated_inputs, result.mutation = self._mutation_detector.detect_mutations()
        outputs = {name: take_snapshot(output, job.user_namespace) for name, output in result.values.items()}
        result.snapshots = mutated_inputs | outputs
        record.run_id = compute_repr_digest(self._run_ids)
        record.cell_outputs = self._cell_outputs
        record.observations = self._observations
        record.input_digests = {name: snapshot.digest for name, snapshot in job.inputs.items()}
        record.output_digests = {name: snapshot.digest for name, snapshot in outputs.items()}
        record.mutated_input_digests = {name: snapshot.digest for name, snapshot in mutated_inputs.items()}
        record.nondeterminism_sources = list(self._nondeterminism_sources)
        record.uncacheable_reason = self.uncacheable_reason or MapItemsStoredSeparately()
        return result
