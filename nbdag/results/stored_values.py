"""Finds the value that a task stored in a run, and loads it without the task's notebook.

The pickles in a task's `ExecutionRecord` may hold references to objects of the task's inputs instead of
copies, and then cannot be loaded without those inputs. A "standalone copy" (`copy` in this module) is a
second record that holds the complete values, and the globals that their functions read.
`execute/standalone_copy` builds it.
"""

import builtins
import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from nbdag.core.errors import NbdagError, format_suggestion
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.serialization import CostlyFingerprint
from nbdag.core.reasons.storage import CheaperToRecompute
from nbdag.core.run_history import Run, TaskRun
from nbdag.core.states import SUCCESS_STATES
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.record import ExecutionRecord, decode_record
from nbdag.execute.standalone_copy import get_copy_key
from nbdag.history import reader
from nbdag.observe.observers.loaded_results import LoadedValue
from nbdag.render.reasons import format_reason
from nbdag.serialization.digest_cache import compute_repr_digest, thread_digest_cache
from nbdag.serialization.payloads import BlobReader, SerializedValue, deserialize_values
from nbdag.serialization.snapshot import Namespace
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.serialization.unpickler import ValueUnpickler
from nbdag.store.store import FLUSH_DELAY_SECONDS, Store, StoreError, open_store

# The process that ran a task delays writing a small result to the store's index. The result may therefore
# appear up to this long after the history shows that the task has finished.
COMMIT_TIMEOUT_SECONDS = 1
# `serialization/reference_pickler` pickles the notebook's globals dict as a reference with the tag "home". A
# pickle without these bytes therefore contains no function that reads the notebook's globals.
NAMESPACE_REFERENCE = b"home"


class UnavailableValueError(NbdagError):
    """The task produced the requested value, but the value cannot be loaded from the store.

    The message states only the cause. `results/loading` adds the names of the task and the notebook.
    """


class StoredValue(NamedTuple):
    """A value that is ready to load."""

    # This is the name of the variable to load. It is a tuple of names if the value is the tuple that a
    # function with several `outputs=` returned.
    names: str | tuple[str, ...]
    payloads: list[SerializedValue]
    digest: str
    # This is True if functions in the value may read the notebook's globals, and there is no standalone copy
    # that holds those globals.
    may_lack_globals: bool

    def load_value(self, read_blobs: BlobReader, notebook_directory: Path) -> LoadedValue:
        """Load the value. Functions in the value get a new globals dict, not that of the caller."""
        namespace: Namespace = {"__name__": "__main__"}
        payloads = [
            payload._replace(make_unpickler=partial(_make_isolated_unpickler, payload.make_unpickler))
            for payload in self.payloads
        ]
        try:
            with _extend_module_path(notebook_directory):
                namespace |= deserialize_values(payloads, read_blobs, {}, namespace)
        except StoreError as error:
            raise UnavailableValueError(str(error)) from None
        except Exception as error:  # unpickling runs the value's own code
            raise UnavailableValueError(f"loading it raised {type(error).__name__}: {error}") from error
        finally:
            # `thread_digest_cache` would keep the loaded buffers alive, and its digests of those buffers
            # would be wrong once the caller mutates the value.
            thread_digest_cache.clear()
        names = self.names
        value = namespace[names] if isinstance(names, str) else tuple(map(namespace.get, names))
        if self.may_lack_globals:
            _check_globals_bound(value, namespace)
        return LoadedValue(value, self.digest)


def find_stored_value(scope: str, task: str, output: str | None, run_id: str | None) -> StoredValue:
    """Return the result or the `output` of `task`, as of `run_id` or else of its newest successful run."""
    store = open_store()
    store.invalidate_index_cache()
    task_run = _find_task_run(scope, task, run_id)
    try:
        if task_run and task_run.execution_id:
            return _wait_for_recorded_value(store, scope, task, output, task_run)
        if run_id:
            raise UnavailableValueError("that run was recorded by a release that did not record its results")
        if not (entry := store.pins.get_entry(scope, task) or store.get_newest_entry(scope, task)):
            raise UnavailableValueError(_describe_missing_task(scope, task, has_succeeded=bool(task_run)))
        record = decode_record(entry, store.read_blob)
        return select_value(record, _find_standalone_copy(store, scope, task, record.run_id), output)
    except StoreError as error:
        raise UnavailableValueError(str(error)) from None


def select_value(
    record: ExecutionRecord | None, copy: ExecutionRecord | None, output: str | None
) -> StoredValue:
    """Return the result or the `output` from a task's `record` and its standalone `copy`."""
    if record and record.uncacheable_reason:
        raise UnavailableValueError(f"it was not stored: {format_reason(record.uncacheable_reason)}")
    digests = {**record.mutated_input_digests, **record.output_digests} if record else {}
    digests |= copy.output_digests if copy else {}
    names: str | tuple[str, ...] = output or (record and record.result_alias) or RESULT_NAME
    name_list = [names] if isinstance(names, str) else list(names)
    if not digests.keys() >= set(name_list):
        raise NbdagError(_describe_missing_output(output, [name for name in digests if name.isidentifier()]))
    payloads = [_select_payload(record, copy, name) for name in name_list]
    global_digests: dict[str, str | None] = {}
    reads_globals = any(NAMESPACE_REFERENCE in payload.pickle_bytes for payload in payloads)
    if copy and reads_globals:
        global_digests = dict(copy.input_digests)
        payloads += [payload for payload in copy.serialized_values if payload.names[0] in global_digests]
    # A value without a fingerprint is identified by the execution that produced it.
    execution_id = record.run_id if record else copy and copy.created_at
    digest = compute_repr_digest([digests[name] or execution_id for name in name_list], global_digests)
    payloads = list({payload.names: payload for payload in payloads}.values())
    return StoredValue(names, payloads, digest, may_lack_globals=reads_globals and not copy)


def _check_globals_bound(value: object, namespace: Namespace) -> None:
    global_names = take_snapshot(value, namespace).global_names
    thread_digest_cache.clear()
    if unbound_names := sorted(set(global_names).difference(namespace, vars(builtins))):
        listing = ", ".join(f"`{name}`" for name in unbound_names)
        raise UnavailableValueError(f"its functions read {listing}, which the cache has no copy of")


def _select_payload(
    record: ExecutionRecord | None, copy: ExecutionRecord | None, name: str
) -> SerializedValue:
    for source in filter(None, (copy, record)):
        for payload in source.serialized_values:
            if name in payload.names and (source.has_omitted_values or not payload.referenced_inputs):
                return payload
    reason: Reason | None = copy.uncacheable_reason if copy and name in copy.output_digests else None
    if not reason and record and record.deferred_outputs.get(name) == CostlyFingerprint():
        reason = CheaperToRecompute()
    if reason:
        raise UnavailableValueError(f"it was not stored: {format_reason(reason)}")
    if (
        record
        and name in record.output_digests
        and not any(name in payload.names for payload in record.serialized_values)
    ):
        raise NbdagError("it was not stored, because it cannot be serialized.")
    raise UnavailableValueError(
        "its stored value refers to the task's inputs, and the cache has no standalone copy of it"
    )


def _find_task_run(scope: str, task: str, run_id: str | None) -> TaskRun | None:
    """Return the newest successful execution of `task`, or None.

    With `run_id`, return the latest execution up to that run, and raise `UnavailableValueError` if there is
    none or it did not succeed.
    """
    run_id = run_id and reader.resolve_run_id(scope, run_id)
    for run in reader.iter_runs_backwards(scope, run_id):
        if task_run := run.tasks.get(task):
            if task_run.state in SUCCESS_STATES:
                return task_run
            if run_id:
                raise UnavailableValueError(_describe_failure(run, task_run))
    if run_id:
        raise UnavailableValueError(f"it had not run by the run {run_id}")
    return None


def _wait_for_recorded_value(
    store: Store, scope: str, task: str, output: str | None, task_run: TaskRun
) -> StoredValue:
    finished_at = min(task_run.started + task_run.seconds, time.time())
    while True:
        may_be_pending = time.time() < finished_at + COMMIT_TIMEOUT_SECONDS
        try:
            return _find_recorded_value(store, scope, task, output, task_run)
        except UnavailableValueError:
            if not may_be_pending or task_run.not_stored_reason:
                raise
        time.sleep(FLUSH_DELAY_SECONDS)
        store.invalidate_index_cache()


def _find_recorded_value(
    store: Store, scope: str, task: str, output: str | None, task_run: TaskRun
) -> StoredValue:
    pin = store.pins.get_entry(scope, task)
    record = pin and decode_record(pin, store.read_blob)
    if not (record and record.run_id == task_run.execution_id):
        record = _find_cached_record(store, scope, task, task_run)
    copy = _find_standalone_copy(store, scope, task, record.run_id) if record else None
    copy = copy or _find_standalone_copy(store, scope, task, task_run.execution_id)
    if record or (copy and (output or RESULT_NAME) in copy.output_digests):
        return select_value(record, copy, output)
    if task_run.not_stored_reason:
        raise UnavailableValueError(f"it was not stored: {task_run.not_stored_reason}")
    if copy and not task_run.cache_key:
        # A task without a `cache_key` here is a `map=` task. It has a record for each item, so only `copy`
        # holds its whole result.
        return select_value(None, copy, output)
    raise UnavailableValueError("that version was evicted from the cache, or replaced by a later run")


def _find_cached_record(store: Store, scope: str, task: str, task_run: TaskRun) -> ExecutionRecord | None:
    """Return the `ExecutionRecord` of the execution `task_run`, or None if the cache no longer has it.

    A record from another execution is accepted if it has the same cache key and observed inputs, and nothing
    in it suggests that its values could differ, such as unseeded random numbers.
    """
    if not task_run.cache_key:
        return None
    key, _, variant = task_run.cache_key.partition(" ")
    # `find_shared_entries` searches the entries of other tasks, because `task` may have been renamed.
    for find_entries in store.find_entries, store.find_shared_entries:
        for entry in find_entries(scope, task, key):
            if entry.variant == variant:
                record = decode_record(entry, store.read_blob)
                may_vary = record.nondeterminism_sources or record.external_effects or record.is_accepted
                if record.run_id == task_run.execution_id or not (may_vary or record.uncacheable_reason):
                    return record
    return None


def _find_standalone_copy(store: Store, scope: str, task: str, execution_id: str) -> ExecutionRecord | None:
    key = get_copy_key(execution_id)
    entries = store.find_entries(scope, task, key) or store.find_shared_entries(scope, task, key)
    return decode_record(entries[0], store.read_blob) if entries else None


def _describe_failure(run: Run, task_run: TaskRun) -> str:
    return f"its state in the run {run.id} is {task_run.state}: {task_run.reason}"


def _describe_missing_task(scope: str, task: str, has_succeeded: bool) -> str:
    if has_succeeded:
        return "it was evicted from the cache"
    task_names: set[str] = set()
    for run in reader.iter_runs_backwards(scope):
        if task in run.tasks:
            return f"it has never succeeded, and {_describe_failure(run, run.tasks[task])}"
        task_names.update(run.tasks)
    if suggestion := format_suggestion(task, task_names):
        raise NbdagError(f"no task of that name has run.{suggestion}")
    return "no task of that name has run"


def _describe_missing_output(output: str | None, output_names: list[str]) -> str:
    listing = f" Its outputs are {', '.join(output_names)}." if output_names else " It has no outputs."
    if output:
        return f"it has no output {output!r}.{format_suggestion(output, output_names) or listing}"
    return f"it does not end in an expression, so it has no result. Pass `output=`.{listing}"


def _make_isolated_unpickler(
    make_unpickler: Callable[[IO[bytes]], ValueUnpickler], file: io.BytesIO
) -> ValueUnpickler:
    """Return an unpickler for `file` that creates new classes instead of reusing those of this process.

    cloudpickle gives each class that it pickles by value a tracking id. On loading an id that this process
    already knows, it overwrites the methods of the existing class. That would happen when a kernel loads a
    result that it produced itself, so the unpickler adds a prefix to each id.
    """
    unpickler = make_unpickler(file)
    find_class = unpickler.find_class

    def find_isolated_class(module_name: str, name: str) -> Any:
        resolved = find_class(module_name, name)
        # private API: cloudpickle.cloudpickle:{_make_skeleton_class,_make_skeleton_enum}
        if module_name.startswith("cloudpickle") and name in ("_make_skeleton_class", "_make_skeleton_enum"):
            return lambda *arguments: resolved(*arguments[:-2], f"loaded-{arguments[-2]}", arguments[-1])
        return resolved

    vars(unpickler)["find_class"] = find_isolated_class
    return unpickler


@contextmanager
def _extend_module_path(directory: Path) -> Iterator[None]:
    """Let a value's pickle import the modules that are beside its notebook."""
    sys.path.append(entry := os.fspath(directory))
    try:
        yield
    finally:
        sys.path.reverse()
        sys.path.remove(entry)
        sys.path.reverse()
