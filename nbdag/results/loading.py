"""Implements `load_result` and `run_notebook`, and validates the values that tasks obtained from them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nbdag.core.errors import NbdagError
from nbdag.documents.resolution import resolve_notebook_scope
from nbdag.history import reader, writer
from nbdag.observe.files.signatures import get_stat_signature
from nbdag.observe.observers.loaded_results import LoadedValue, ResultRequest, load_observed
from nbdag.results.notebook_process import ChildRequest, ChildResponse, NotebookProcess
from nbdag.results.stored_values import UnavailableValueError, find_stored_value
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.store.store import open_store

# `read_signature` checks the history files of only this many of the newest runs, because older runs are
# assumed to have finished, so that their files no longer change.
MAX_POLLED_RUNS = 8
MAX_ERROR_OUTPUT_CHARACTERS = 4000

# This maps the `repr` of each `ResultRequest` to the files that the other notebook accessed in its latest run
# for that request.
_accessed_paths: dict[str, Sequence[str]] = {}
# To check whether a cached task's `run_notebook` call would still return the same value, `compute_digest`
# runs the other notebook. This maps the `repr` of each request checked in the engine's current run to the
# value of `read_signature` and the child's response. `_run_task` reuses the response while that value is
# unchanged, so the other notebook runs only once.
_validated_responses: dict[str, tuple[object, ChildResponse]] = {}


def load_result(
    notebook: str | os.PathLike[str], task: str, *, output: str | None = None, run_id: str | None = None
) -> Any:
    """Return the result that the newest successful run of `task` stored, or its variable `output`.

    With `run_id`, return the value as of that run. Nothing runs: if no such value is stored, this raises
    `NbdagError` with the cause. In a task, the value is a tracked input.
    """
    return load_observed(ResultRequest(os.fspath(notebook), str(task), output, run_id), _load_stored_value)


def run_notebook(
    notebook: str | os.PathLike[str],
    task: str,
    *,
    output: str | None = None,
    params: Mapping[str, object] | None = None,
) -> Any:
    """Bring `task` up to date in a new process, and return its result or its variable `output`.

    `params` sets the notebook's parameters. If the run fails, this raises `NbdagError`. In a task, the value
    is a tracked input.
    """
    request = ResultRequest(os.fspath(notebook), str(task), output, None, dict(params or {}))
    return load_observed(request, _run_and_load_value)


def resolve_scope(notebook: str | os.PathLike[str]) -> str:
    """Return the scope of the notebook or program at `notebook`, which must exist or have a history."""
    scope = resolve_notebook_scope(path := Path(notebook).expanduser())
    if not path.is_file() and not reader.list_run_ids(scope):
        raise NbdagError(f"there is no notebook {os.fspath(notebook)!r}.")
    return scope


def compute_history_digest(scope: str) -> str:
    return compute_repr_digest(reader.list_runs(scope))


def compute_digest(request: ResultRequest, may_run_tasks: bool) -> str | None:
    """Return the digest of the value that `request` would give now, or None if it would give none."""
    try:
        if request.parameters is None:
            scope = resolve_scope(request.notebook)
            if not request.task:
                return compute_history_digest(scope)
            return find_stored_value(scope, request.task, request.output, request.run_id).digest
        response = _run_task(request, is_preview=not may_run_tasks)
    except NbdagError:
        return None
    if may_run_tasks:
        _validated_responses[repr(request)] = read_signature(request), response
    return response.stored_value.digest if response.stored_value else None


def discard_validated_responses() -> None:
    _validated_responses.clear()


def read_signature(request: ResultRequest) -> object:
    """Return the `stat` signatures of the files on which the value of `request` depends.

    The signatures are quick to read, and change whenever the digest of that value may have changed.
    """
    if request.parameters is not None:
        paths = [os.fspath(_resolve_path(request)), *_accessed_paths.get(repr(request), ())]
        return list(map(get_stat_signature, paths))
    try:
        scope = resolve_scope(request.notebook)
        return [
            (run_id, get_stat_signature(writer.get_run_path(scope, run_id)))
            for run_id in reader.list_run_ids(scope)[-MAX_POLLED_RUNS:]
        ]
    except NbdagError:
        return None


def _load_stored_value(request: ResultRequest) -> LoadedValue:
    scope = resolve_scope(request.notebook)
    try:
        stored_value = find_stored_value(scope, request.task, request.output, request.run_id)
        return stored_value.load_value(open_store().read_blobs, _resolve_path(request).parent)
    except UnavailableValueError as error:
        advice = "" if request.run_id else " `nbdag.run_notebook` runs the task and returns its value."
        raise _create_error(request, "load", f"{error}.{advice}") from error.__cause__
    except NbdagError as error:
        raise _create_error(request, "load", str(error)) from None


def _run_and_load_value(request: ResultRequest) -> LoadedValue:
    response = _run_task(request, is_preview=False)
    if not response.stored_value:
        raise _create_error(request, "run", response.error)
    read_blob = open_store().read_blob

    def read_blobs(digests: Sequence[str]) -> list[memoryview]:
        blobs = response.blobs
        return [
            memoryview(bytearray(blobs[digest])) if digest in blobs else read_blob(digest)
            for digest in digests
        ]

    try:
        return response.stored_value.load_value(read_blobs, _resolve_path(request).parent)
    except UnavailableValueError as error:
        raise _create_error(request, "load", f"{error}.") from error.__cause__


def _run_task(request: ResultRequest, is_preview: bool) -> ChildResponse:
    signature, response = _validated_responses.get(repr(request), (None, None))
    if response and signature == read_signature(request):
        return response
    child_request = ChildRequest(
        _resolve_path(request),
        "run_notebook",
        (request.task,),
        request.parameters or {},
        returns_value=True,
        output=request.output,
        is_preview=is_preview,
    )
    try:
        process = NotebookProcess(child_request, writer.generate_run_id(), captures_output=True)
    except NbdagError as error:
        raise _create_error(request, "run", str(error)) from None
    response = process.wait_for_response()
    _accessed_paths[repr(request)] = response.accessed_paths
    if response.error:
        output = process.output[-MAX_ERROR_OUTPUT_CHARACTERS:]
        return response._replace(error=f"{response.error.removesuffix('.')}.\n{output}".rstrip())
    return response


def _resolve_path(request: ResultRequest) -> Path:
    return Path(request.notebook).expanduser().absolute()


def _create_error(request: ResultRequest, verb: str, cause: str) -> NbdagError:
    return NbdagError(f"cannot {verb} task {request.task!r} of {request.notebook}: {cause}")
