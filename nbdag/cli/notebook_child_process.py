"""The process in which `run_notebook` and `sweep` run a notebook.

It reads a pickled `ChildRequest` from stdin, and writes a pickled `ChildResponse` to stdout.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress

from nbdag.cli.headless_session import HeadlessSession, open_headless_session
from nbdag.cli.lookup_lock import LookupLock
from nbdag.core.errors import NbdagError
from nbdag.core.requests import RunReport, RunRequest
from nbdag.core.secrets import SecretSet
from nbdag.core.states import SUCCESS_STATES, TaskState
from nbdag.engine.engine import Engine
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.standalone_copy import CopyBuilder
from nbdag.observe import observations
from nbdag.render.reasons import format_reason
from nbdag.results.notebook_process import ChildRequest, ChildResponse, FileWrite
from nbdag.results.stored_values import select_value
from nbdag.serialization.snapshot_cache import take_snapshot


def run_child(request: ChildRequest) -> ChildResponse:
    try:
        session = open_headless_session(request.path, request.parameters)
        report = _run_tasks(session, request)
    except NbdagError as error:
        return ChildResponse(str(error))
    engine = session.engine
    task_observations = list(map(engine.get_observations, report.statuses))
    response = ChildResponse(
        accessed_paths=tuple(
            {path for observed in task_observations for path in observations.list_accessed_paths(observed)}
        ),
        file_writes=tuple(_iter_file_writes(engine, report)),
    )
    try:
        _check_success(session, request, report)
        return _add_task_value(session, request, response) if request.returns_value else response
    except NbdagError as error:
        return response._replace(error=engine.secrets.redact_text_and_literals(str(error)))


def _run_tasks(session: HeadlessSession, request: ChildRequest) -> RunReport:
    if request.is_preview:
        return session.preview_tasks(request.tasks)
    if request.lock_directory:
        lock = LookupLock(request.lock_directory, session.engine.store)
        session.engine.store.on_lookup = lock.acquire
        session.engine.subscribe(lock.handle_event)
    run_request = RunRequest(
        request.tasks, origin=request.origin, runs_in_process=bool(request.lock_directory)
    )
    return session.run_request(run_request, None)


def _iter_file_writes(engine: Engine, report: RunReport) -> Iterator[FileWrite]:
    """Yield the file writes in `report` that may affect a stored result.

    A write is included if the writing task has a stored result, or if any task in `report` read the file.
    """
    read_paths = {
        path
        for task in report.statuses
        for path in observations.list_read_files(engine.get_observations(task))
    }
    for task, status in report.statuses.items():
        if summary := status.summary:
            new_cache_key = summary.cache_key.partition(" ")[0] if status.state is TaskState.RAN else ""
            for path in observations.list_written_files(engine.get_observations(task)):
                if summary.cache_key or path in read_paths:
                    yield FileWrite(path, task, summary.execution_id, new_cache_key)


def _check_success(session: HeadlessSession, request: ChildRequest, report: RunReport) -> None:
    engine = session.engine
    for key, error in report.errors.items():
        raise NbdagError(f"{engine.graph.nodes[key].label!r} raised {type(error).__name__}: {error}")
    if report.interrupted:
        raise NbdagError("it was interrupted")
    if request.returns_value and (status := engine.get_status(request.tasks[0])).state not in SUCCESS_STATES:
        raise NbdagError(f"its state is {status.state}: {format_reason(status.reason)}")


def _add_task_value(
    session: HeadlessSession, request: ChildRequest, response: ChildResponse
) -> ChildResponse:
    """Return `response` with the result or the output that `request` asks for.

    The value is serialized from memory, so it is returned even if the task's result was not stored.
    """
    engine, [task], namespace = session.engine, request.tasks, session.session.shell.user_ns
    values = engine.get_output_values(task) if request.output else {RESULT_NAME: engine.get_result(task)}
    name = request.output or RESULT_NAME
    if request.output and name not in values:
        raise NbdagError(f"it has no output {name!r}. Its outputs are: {', '.join(values) or 'none'}")
    builder = CopyBuilder(
        namespace,
        lambda name: take_snapshot(namespace[name], namespace) if name in namespace else None,
        # The `SecretSet` is empty, so that a value that holds a secret is serialized too. The value goes to
        # the parent process through a pipe and is not stored.
        SecretSet(),
    )
    builder.add_outputs({name: take_snapshot(values[name], namespace)})
    if reason := builder.record.uncacheable_reason:
        raise NbdagError(format_reason(reason))
    blobs = {
        digest: bytes(blob) for digest, blob in builder.blobs.items() if not engine.store.has_blob(digest)
    }
    return response._replace(stored_value=select_value(None, builder.record, request.output), blobs=blobs)


def main() -> None:
    request = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as response_file:
        os.dup2(2, 1)
        with suppress(KeyboardInterrupt):  # the parent interrupted this process, and reads no response
            pickle.dump(run_child(request), response_file)


if __name__ == "__main__":
    # The IPython shell replaces the `__main__` module with the notebook's namespace. This file is therefore
    # imported again under its real name, and that copy's `main` runs.
    from nbdag.cli import notebook_child_process

    notebook_child_process.main()
