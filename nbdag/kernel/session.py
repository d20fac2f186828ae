"""The session of one shell: owns the engine and the cell order, and handles each executed cell."""

import atexit
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from contextvars import Context, copy_context
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbdag.analysis.cell_parser import Cell
from nbdag.core.cell_outputs import CellOutput
from nbdag.core.errors import NbdagError
from nbdag.core.events import Event, NodeFinished
from nbdag.core.header import split_header_and_body
from nbdag.core.interrupts import defer_interrupts
from nbdag.core.locks import release_leaked_locks
from nbdag.core.patches import PatchSet
from nbdag.core.requests import RunReport, RunRequest
from nbdag.core.states import TaskStatus
from nbdag.engine.engine import PlainCellTracker
from nbdag.execute.body import run_synchronously
from nbdag.execute.event_loop import is_on_event_loop
from nbdag.execute.foreign_threads import subshell_writes
from nbdag.kernel import errors, input_transformer
from nbdag.kernel.background_cells import BackgroundCells, WaitTransformer
from nbdag.kernel.cell_compiler import apply_future_imports, compile_cell
from nbdag.kernel.cell_order import CellOrder
from nbdag.kernel.cell_requests import CellRequest, RequestReader
from nbdag.kernel.display import ShellDisplay
from nbdag.kernel.engine_factory import create_engine
from nbdag.kernel.lazy_restores import LazyRestoreCompleter, can_complete_when_idle
from nbdag.kernel.notebook_locator import NotebookLocator
from nbdag.kernel.status_display import publish_status_line
from nbdag.kernel.stream_flushes import skip_empty_flushes
from nbdag.kernel.worker_shell import get_worker_shell_state
from nbdag.notebook.files import Notebook
from nbdag.observe.configuration_log import clear_configuration_log
from nbdag.observe.observers import random_state
from nbdag.render.reasons import format_reason
from nbdag.serialization.digest_cache import thread_digest_cache

if TYPE_CHECKING:
    from nbdag.documents.tracker import DocumentTracker

MAX_NODES_SEARCHED_FOR_AWAIT = 200  # This limit bounds the overhead of each task cell.

_sessions: list[Session] = []


def get_current_session() -> Session | None:
    """Return the most recently opened session that is not closed."""
    return _sessions[-1] if _sessions else None


class Session:
    """Connects `shell` to `engine`. Other packages change the session only through its methods."""

    def __init__(self, shell: Any, path: Path | None = None, track_file: bool = False) -> None:
        """Install the session's hooks in `shell`.

        If `track_file` is false, `path` is the notebook's file. If it is true, `path` is only the name that
        the client gave, which need not exist, and `NotebookLocator` finds the file and follows its renames.
        """
        self.shell = shell
        self._locator = NotebookLocator(path if track_file else None)
        # `self.path` changes when the file is renamed.
        self.path = path = self._locator.path if track_file else path
        self.engine = create_engine(
            os.getcwd(),
            shell.user_ns,
            ShellDisplay(shell),
            get_worker_shell_state,
            lambda: self.path,
        )
        self._document_tracker: DocumentTracker | None = None  # This is None until the session has a file.
        self._track_file()
        self._background_cells = BackgroundCells(shell, self.engine, lambda: not self._cell_nesting_depth)
        self._lazy_restore_completer: LazyRestoreCompleter | None = None
        self._wait_transformer: WaitTransformer | None = None
        self._cell_order = CellOrder(self.engine, partial(compile_cell, shell))
        self._publish_status: Callable[[str, TaskStatus], None] = partial(publish_status_line, shell)
        self._thread_id = threading.get_ident()  # a subshell runs its requests on another thread
        self._request_reader = RequestReader()
        self._request: CellRequest | None = None  # This is the request of the cell that is executing.
        self._is_task_request = False  # This is true while `_request` is a cell with a task header.
        self._requested_key = ""  # This is the key of the node whose cell the user executed most recently.
        self._is_page_confirmed = False
        self._was_reset = False  # whether the current request has cleared the namespace
        self._plain_cell_run: PlainCellTracker | None = None
        self._cell_nesting_depth = 0  # `%%time`, `%%capture` and `%run` execute cells inside cells
        # While this is True, `_on_node_finished` displays no status line or traceback. It is False while the
        # executing cell runs nodes through the engine.
        self._is_quiet = True
        # This holds the context variables that synchronous nodes set during an asynchronous cell.
        # `_apply_pending_context` copies them to the kernel's context when that cell ends.
        self._pending_context = Context()
        self._saved_digest_cache: dict[str, Any] = {}
        self._flush_patches = PatchSet()  # These are in force from the end of a cell to the next message.
        self._callbacks = {
            "pre_run_cell": self._on_pre_run_cell,
            "post_run_cell": self._on_post_run_cell,
            "pre_execute": self._on_pre_execute,
        }
        for event, callback in self._callbacks.items():
            shell.events.register(event, callback)
        self._uninstall_transformer = input_transformer.install_task_transformer(shell, self._may_await)
        self._patches = PatchSet()
        self._patches.set_attribute(shell, "nbdag_session", self)
        self._patches.set_attribute(shell, "reset", self._wrap_reset(shell.reset))
        self.engine.subscribe(self._on_node_finished, NodeFinished)
        random_state.detect_earlier_seeding(self.shell.history_manager.input_hist_raw)
        # IPython would add names to `builtins` and remove others around each cell. Every such change
        # invalidates the interpreter's inline caches for builtins, and so slows down all code that runs next.
        shell.builtin_trap.__enter__()
        atexit.register(self._record_postponed_tasks)
        _sessions.append(self)

    def close(self) -> None:
        """Stop the workers, and remove every hook that the session installed."""
        from nbdag.runners.process_pool import get_process_pool

        shell = self.shell
        self.engine.cancel_remote_executions()
        if self._lazy_restore_completer:
            self._lazy_restore_completer.close()
        get_process_pool().stop_idle_workers()
        for event, callback in self._callbacks.items():
            shell.events.unregister(event, callback)
        self._uninstall_transformer()
        self._patches.restore()
        self._flush_patches.restore()
        shell.builtin_trap.__exit__(None, None, None)
        random_state.remove_seed_wrappers()
        clear_configuration_log()
        thread_digest_cache.clear()
        self.engine.store.flush()
        atexit.unregister(self._record_postponed_tasks)
        self._record_postponed_tasks()
        _sessions.remove(self)

    def register_earlier_cells(self) -> None:
        """Register the cell that loads nbdag, and the plain cells executed before it, so none runs twice."""
        result = self.shell.displayhook.exec_result
        is_in_cell = result is not None and _is_cell_execution(result.info)
        history = self.shell.history_manager
        sources = history.input_hist_raw[: -1 if is_in_cell and result.info.store_history else None]
        # The earlier cells are registered only if none of them was a task. A task may have bound variables
        # that are now in the namespace, and those would be wrongly attributed to the plain cells.
        if not any(split_header_and_body(source)[0] for source in sources):
            for execution_count, source in enumerate(sources):
                if source.strip() and execution_count not in history.exceptions:
                    key = self._cell_order.register_request(CellRequest(source))
                    self.engine.track_plain_cell(key).commit_result(None)
                    self._cell_order.record_writes(key)
        if is_in_cell and split_header_and_body(result.info.raw_cell)[0] is None:
            self._cell_nesting_depth = 1
            self._request = request = self._read_request(result.info)
            key = self._register_request(request)
            self._sync_from_saved_file()
            self._plain_cell_run = self.engine.track_plain_cell(key)

    def sync_cells(self, cells: Sequence[Cell], live: bool = False, strict: bool = False) -> None:
        """Make the graph match `cells`, which are all code cells in notebook order.

        `live` means that the front end reported `cells`. Unless `strict`, an invalid cell raises no error
        until it is executed. The call is ignored while a node runs.
        """
        self._sync_cells(cells, live, strict, 0)

    def report_page_cells(self, cells: Sequence[Cell], strict: bool) -> None:
        """Make the graph match the `cells` that a browser page reports, if the page shows this notebook.

        The page is known to show this notebook once it has reported a cell that this kernel executed. Until
        then, the saved file is used.
        """
        evidence = self._locator.executed_cells
        self._is_page_confirmed |= evidence.has_id_in(cells) or evidence.has_source_in(cells)
        if cells and self._is_page_confirmed:
            self._sync_cells(cells, True, strict, 0)
        elif not self._cell_order.is_live:
            self._sync_from_saved_file()

    def get_cell_id(self, key: str) -> str | None:
        """Return the id by which the client knows the cell of node `key`, or else the id in the file."""
        cell = self._cell_order.cells.get(key)
        return (cell.client_id or cell.listed_id) if cell else None

    def get_cell_ids(self) -> Mapping[str, str]:
        """Return the cell id of each node that has one, by node key."""
        return {key: cell_id for key in self._cell_order.cells if (cell_id := self.get_cell_id(key))}

    def get_cell_source(self, key: str) -> str | None:
        """Return the source of node `key` with its header, or None if the node is not a cell."""
        cell = self._cell_order.cells.get(key)
        return cell.source if cell else None

    def get_listed_keys(self) -> Sequence[str | None]:
        """Return the node key of each cell last passed to `sync_cells`. A blank cell has None."""
        return self._cell_order.listed_keys

    def is_detached(self, key: str) -> bool:
        """Return whether the cell of task `key` has returned while the task runs in a worker."""
        return self._background_cells.is_detached(key)

    def set_status_publisher(self, publisher: Callable[[str, TaskStatus], None] | None) -> None:
        """Make `publisher` display the status line of each finished task. None restores the default."""
        self._publish_status = publisher or partial(publish_status_line, self.shell)

    def build_current_notebook(self) -> Notebook:
        """Return the notebook with the code that the kernel has, saved or not."""
        from nbdag.kernel import notebook_state  # deferred for start-up time

        return notebook_state.build_current_notebook(
            self._locate_notebook(), self.engine.graph, self._cell_order
        )

    def require_saved_notebook(self) -> Notebook:
        """Return the saved notebook. Raise `NbdagError` if there is none, or if a task has unsaved edits."""
        from nbdag.kernel import notebook_state  # deferred for start-up time

        return notebook_state.require_saved_notebook(
            self._locate_notebook(), self.engine.graph, self._cell_order
        )

    def inject_parameters(self, values: Mapping[str, object], after: str | None) -> None:
        """Assign `values` directly below the plain node `after`, or at the top if `after` is None."""
        from nbdag.kernel.parameter_injection import inject_parameters  # deferred for start-up time

        inject_parameters(self.engine, values, after)

    def prepare_cell_transformation(self, source: str) -> None:
        """Complete the lazy restores now if they could affect how IPython transforms the cell `source`."""
        if self._lazy_restore_completer and threading.get_ident() == self._thread_id:
            self._lazy_restore_completer.prepare_cell(source)

    def execute_task_cell(self, line: str, body: str) -> None:
        """Execute a `%%task` cell. The caller has called `prepare_engine_access`."""
        self.run_request(self._build_cell_request(line, body))

    async def execute_task_cell_async(self, line: str, body: str) -> None:
        """Execute a `%%task` cell on the kernel's event loop."""
        token = is_on_event_loop.set(True)
        try:
            self.prepare_engine_access()
            await self._run_request_async(self._build_cell_request(line, body))
        except NbdagError as error:
            from IPython.core.error import UsageError

            raise UsageError(str(error)) from None
        finally:
            is_on_event_loop.reset(token)

    def run_request(self, request: RunRequest) -> RunReport:
        """Run `request` in the executing cell, which displays the status lines and fails if a task fails."""
        return run_synchronously(self._run_request_async(request))

    def cell_ends_with_run_command(self) -> bool:
        """Return whether the only `%dag run` or `%dag verify` of the executing cell is its last line."""
        lines = self._request.source.strip().splitlines() if self._request else ["%dag run"]
        commands = [line for line in lines if re.search(r"\bdag\b.*\b(run|verify)\b", line)]
        return commands == lines[-1:] and lines[-1].startswith("%dag")

    def prepare_engine_access(self) -> None:
        """Prepare for the executing cell to call the engine, as a `%dag run` line does.

        If the cell is plain, its writes so far are committed now. Otherwise the writes of the tasks that it
        runs would be attributed to the cell. The graph is then updated from the saved file, and renamed tasks
        are recorded.
        """
        if threading.get_ident() != self._thread_id:
            return
        if tracker := self._plain_cell_run:
            self._plain_cell_run = None
            tracker.commit_result(None)
        if not self._is_task_request:
            # For a task cell, `_on_pre_run_cell` has just called `_sync_from_saved_file`.
            self._sync_from_saved_file()
        if not self.engine.is_running:
            is_batch_task = self._is_task_request and bool(self._request and self._request.is_batch)
            self._track_task_renames(may_postpone=is_batch_task)

    def get_error_output(self, key: str) -> CellOutput | None:
        """Return the error of node `key` as a cell output, or None if the node has not failed."""
        error = self.engine.get_error(key)
        return errors.build_error_output(self.shell, error) if error else None

    def debug_task(self, task: str | None) -> None:
        """Open the debugger on the error of `task`, or of the latest failed task if `task` is None."""
        errors.debug_failed_task(self.shell, self.engine, task)

    async def _run_request_async(self, request: RunRequest) -> RunReport:
        self.prepare_engine_access()
        was_quiet, self._is_quiet = self._is_quiet, False
        # `exec_result` is read before the run, because a nested cell, as under `%run`, sets it to None.
        result = self.shell.displayhook.exec_result
        try:
            report = await self.engine.run_async(request)
        finally:
            self._is_quiet = was_quiet
        if request.detaches_parallel_tasks and (key := request.targets[0]) in report.unfinished_tasks:
            self._publish_status(key, self.engine.get_status(key))
            self._background_cells.detach_task(key)
        if report.errors and result:
            result.error_in_exec = list(report.errors.values())[-1 if report.interrupted else 0]
        return report

    def _build_cell_request(self, line: str, body: str) -> RunRequest:
        if threading.get_ident() != self._thread_id and (self.engine.is_running or self._cell_nesting_depth):
            raise NbdagError("a task cannot run in a subshell while the notebook is executing a cell.")
        request = self._request
        is_whole_cell = (
            request is not None
            and self._cell_nesting_depth == 1
            and split_header_and_body(request.source)[0] == line.strip()
        )
        key = self._register_request(
            request if request and is_whole_cell else CellRequest(f"%%task {line}\n{body}")
        )
        should_detach = (
            is_whole_cell
            and self.engine.graph.nodes[key].options.parallel
            and self._background_cells.can_detach
        )
        return RunRequest(
            (key,),
            is_cell_execution=True,
            detaches_parallel_tasks=should_detach,
            origin="cell",
            is_from_batch_client=bool(request and request.is_batch),
            allows_lazy_restores=is_whole_cell and can_complete_when_idle(self.shell),
        )

    def _on_node_finished(self, event: Event) -> None:
        assert type(event) is NodeFinished
        node = self.engine.graph.nodes[event.key]
        self._cell_order.record_writes(event.key)
        if is_on_event_loop.get() and not input_transformer.contains_await(node.source):
            self._pending_context = copy_context()
        if "__future__" in node.source:
            apply_future_imports(self.shell, node.source)
        if self._is_quiet or self._background_cells.is_detached(event.key):
            return
        if (error := self.engine.get_error(event.key)) and (output := self.get_error_output(event.key)):
            errors.set_last_exception(error)
            # private API: IPython:InteractiveShell._showtraceback
            self.shell._showtraceback(type(error), error, output["traceback"])
            if self.shell.call_pdb:
                self.shell.debugger(force=True)
        if node.is_task:
            self._publish_status(event.key, event.status)

    def _on_pre_execute(self) -> None:
        """Clear `thread_digest_cache`, which holds the digests of values, before the kernel runs user code.

        A message such as a widget event may mutate those values unobserved. If the message executes a cell,
        nbdag tracks the mutations, so `_on_pre_run_cell` restores the cache from `_saved_digest_cache`.
        """
        self._flush_patches.restore()
        if threading.get_ident() != self._thread_id:
            if self._lazy_restore_completer:
                self._lazy_restore_completer.complete_restores()
            self.engine.record_callback()
            return
        if self._lazy_restore_completer:
            self._lazy_restore_completer.prepare_message()
        kernel = getattr(self.shell, "kernel", None)
        if kernel and kernel.get_parent().get("msg_type") == "comm_msg":
            self.engine.record_callback()
        self._saved_digest_cache = thread_digest_cache.detach_entries()

    def _on_pre_run_cell(self, execution_info: Any) -> None:
        if threading.get_ident() != self._thread_id:
            if split_header_and_body(execution_info.raw_cell)[0] is None:
                subshell_writes.update(
                    compile_cell(self.shell, execution_info.raw_cell, "#")[0].def_use.writes
                )
            return
        self._cell_nesting_depth += 1
        if self._cell_nesting_depth > 1 or self.engine.is_running:
            return
        if not _is_cell_execution(execution_info):
            self._request_reader.begin_hidden_request()
            self.engine.complete_lazy_restores()
            return
        thread_digest_cache.reattach_entries(self._saved_digest_cache)
        self._saved_digest_cache = {}
        self._request = request = self._read_request(execution_info)
        self._background_cells.on_cell_start()
        self._sync_from_saved_file()
        self._is_task_request = split_header_and_body(request.source)[0] is not None
        if not self._is_task_request:
            key = self._register_request(request)
            if self._background_cells.may_block_cell(request.source) or self.engine.reads_deferred_outputs(
                key
            ):
                self._wait_transformer = WaitTransformer(
                    self.shell, partial(self._wait_for_dependencies, key)
                )
            else:
                self._track_plain_cell(key)

    def _track_plain_cell(self, key: str) -> None:
        with defer_interrupts():
            self._plain_cell_run = self.engine.track_plain_cell(key)

    def _read_request(self, execution_info: Any) -> CellRequest:
        kernel = getattr(self.shell, "kernel", None)
        request = self._request_reader.begin_request(
            execution_info.raw_cell, execution_info.cell_id, kernel.get_parent() if kernel else {}
        )
        self._locator.record_execution(Cell(request.source, request.cell_id))
        return request

    def _register_request(self, request: CellRequest) -> str:
        self._requested_key = key = self._cell_order.register_request(request)
        self._background_cells.reset_output_routing(key, request.cell_id)
        return key

    def _wait_for_dependencies(self, key: str) -> str | None:
        """Bind the outputs of `parallel` tasks and the deferred outputs that the plain node `key` reads.

        Return an error message if a task that produces one of them fails.
        """
        report = self.engine.collect_remote_results(key)
        if not report.errors:
            was_quiet, self._is_quiet = self._is_quiet, False
            # The result of a recomputed task must not be added to `_` and `Out` a second time.
            patches = PatchSet()
            patches.set_attribute(self.shell.displayhook, "cache_size", 0)
            try:
                report = self.engine.resolve_deferred_outputs(key)
            finally:
                patches.restore()
                self._is_quiet = was_quiet
        if failed_key := next(iter(report.errors), None):
            reason = format_reason(self.engine.get_status(failed_key).reason)
            return f"this cell needs the task {failed_key!r}: {reason}"
        self._track_plain_cell(key)
        return None

    def _on_post_run_cell(self, result: Any) -> None:
        is_blank = result is not None and not (result.info.raw_cell or "").strip()
        if is_blank or threading.get_ident() != self._thread_id:
            return
        self._cell_nesting_depth = max(self._cell_nesting_depth - 1, 0)
        if self._cell_nesting_depth:
            return
        # A task cell has nothing left to commit, and would only be slowed down by `defer_interrupts`.
        with defer_interrupts() if self._plain_cell_run else nullcontext():
            self._end_cell(result)

    def _end_cell(self, result: Any) -> None:
        release_leaked_locks()
        self._apply_pending_context()
        if self._request:
            self._background_cells.on_cell_end()
        if self._wait_transformer:  # The transformer is still registered if the cell had a syntax error.
            self._wait_transformer.unregister()
        tracker = self._plain_cell_run
        self._plain_cell_run = self._request = self._wait_transformer = None
        self._is_task_request = False
        if result is not None and not result.success:
            self.shell.last_execution_succeeded = False
        if tracker:
            tracker.commit_result(result and (result.error_before_exec or result.error_in_exec))
            self._cell_order.record_writes(self._requested_key)
            thread_digest_cache.clear()
        if self._was_reset and not self.engine.is_running:
            self._was_reset = False
            self._cell_order.remove_unlisted_cells(self._requested_key if tracker else None)
        self._request_reader.end_request()
        self._flush_patches = self._flush_patches or skip_empty_flushes()
        if self.engine.has_lazy_restores and can_complete_when_idle(self.shell):
            self._lazy_restore_completer = self._lazy_restore_completer or LazyRestoreCompleter(
                self.shell, self.engine
            )
            self._lazy_restore_completer.schedule_completion()

    def _wrap_reset(self, reset: Callable[..., None]) -> Callable[..., None]:
        def reset_shell(*arguments: Any, **keywords: Any) -> None:
            self._was_reset = True
            reset(*arguments, **keywords)

        return reset_shell

    def _apply_pending_context(self) -> None:
        """Copy the context variables that synchronous nodes set on the event loop to the kernel's context.

        The kernel runs an asynchronous cell in a copy of its context, and discards the copy. A synchronous
        task cell also runs asynchronously if `_may_await` is true for it, but its changes to context
        variables, such as NumPy's print options, must persist.
        """
        context, self._pending_context = self._pending_context, Context()
        for variable, value in context.items():
            if variable is not is_on_event_loop:
                variable.set(value)

    def _may_await(self, body: str) -> bool:
        """Return whether `body`, or an outdated node that may run before it, contains `await`."""
        if input_transformer.contains_await(body):
            return bool(self.shell.autoawait)
        outdated_keys = self.engine.outdated_keys
        if len(outdated_keys) >= MAX_NODES_SEARCHED_FOR_AWAIT:
            return False
        nodes = self.engine.graph.nodes
        return any(input_transformer.contains_await(nodes[key].source) for key in outdated_keys)

    def _sync_cells(self, cells: Sequence[Cell], live: bool, strict: bool, saved_at: float) -> None:
        if self.engine.is_running or self._plain_cell_run:
            return
        try:
            self._cell_order.sync_cells(cells, live, strict, saved_at)
            self._track_task_renames()
        except NbdagError:
            if strict:
                raise

    def _sync_from_saved_file(self, must_search: bool = False) -> None:
        """Follow renames of the notebook's file, and make the graph match the cells in that file.

        The file's cells are not used if the browser page reports the cells, or if a batch client such as
        nbclient is executing every cell in order.
        """
        if not self._locator.has_candidate or self.engine.is_running or self._plain_cell_run:
            return
        request = self._request
        has_all_cells = self._cell_order.is_live
        if request:
            has_all_cells = request.is_batch or self._cell_order.is_on_page(request.cell_id)
        saved_cells = self._locator.poll_file(must_search)
        self.path = self._locator.path
        self._track_file()
        if saved_cells and not has_all_cells:
            self._sync_cells(saved_cells.cells, False, False, saved_cells.saved_at)

    def _track_file(self) -> None:
        if self.path:
            from nbdag.documents.tracker import DocumentTracker  # deferred for start-up time

            self._document_tracker = self._document_tracker or DocumentTracker(self.engine)
            self._document_tracker.track_file(self.path)

    def _track_task_renames(self, may_postpone: bool = False) -> None:
        if self._document_tracker:
            self._document_tracker.track_task_renames(self._get_saved_cell_id, may_postpone)

    def _record_postponed_tasks(self) -> None:
        """Save the new and edited tasks that `_track_task_renames` has not yet put in the document record."""
        # An error is ignored, because the next session detects the same changes and reports the error.
        with suppress(NbdagError):
            self._track_task_renames()

    def _get_saved_cell_id(self, key: str) -> str | None:
        cell = self._cell_order.cells.get(key)
        return (cell.listed_id or cell.client_id) if cell else None

    def _locate_notebook(self) -> Path | None:
        self._sync_from_saved_file(must_search=True)
        return self.path


def _is_cell_execution(execution_info: Any) -> bool:
    """Return False for an editor's own request, such as one from VS Code's variable viewer."""
    return not execution_info.silent and bool(execution_info.store_history or execution_info.cell_id)
