"""Loads a notebook into this process, in the state of a fresh kernel before Run All."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import replace
from pathlib import Path

from nbdag.analysis.cell_parser import Cell
from nbdag.cli.progress import run_with_progress
from nbdag.core.errors import NbdagError
from nbdag.core.events import Event, NodeStarted
from nbdag.core.header import find_task_name
from nbdag.core.requests import RunMode, RunReport, RunRequest
from nbdag.kernel.headless import start_headless_shell
from nbdag.kernel.session import Session
from nbdag.notebook.files import (
    RAISES_EXCEPTION_TAG,
    SKIP_EXECUTION_TAG,
    Notebook,
    NotebookCell,
    read_notebook,
)
from nbdag.notebook.jupytext_import import import_reader_temporarily
from nbdag.notebook.parameters import (
    check_parameters_declared,
    find_declared_parameters,
    find_parameters_cell_index,
    remove_injected_cells,
)
from nbdag.schedule import dates
from nbdag.store import directories

# This pattern matches code that may read IPython's history of cell results (`Out`, `__`, `_3` and so on),
# directly or dynamically. A read of the variable `_` is found by `graph.get_readers` instead.
RESULT_HISTORY_PATTERN = re.compile(
    r"\b(Out|_oh|___?|_\d+|get_ipython|globals|locals|vars|eval|exec|__main__)\b|[%!].*\b_\b|%hist|%run"
)


def open_headless_session(path: Path, parameters: Mapping[str, object]) -> HeadlessSession:
    with import_reader_temporarily() if path.suffix == ".py" else nullcontext():
        return HeadlessSession(read_notebook(path), parameters)


class HeadlessSession:
    def __init__(self, notebook: Notebook, parameters: Mapping[str, object]) -> None:
        check_parameters_declared(parameters, notebook)
        path = notebook.path.absolute()  # `start_headless_shell` changes the current directory
        self.notebook = replace(remove_injected_cells(notebook) if parameters else notebook, path=path)
        self.parameters = parameters
        # Make a relative NBDAG_HOME absolute before the current directory changes.
        os.environ.update(directories.get_child_environment())
        self.session = Session(start_headless_shell(path), path)
        self.engine = engine = self.session.engine
        engine.secrets.add_parameters(parameters)
        engine.subscribe(self._advance_execution_count)
        code_cells = [cell for cell in self.notebook.cells if cell.kind == "code"]
        self.session.sync_cells(
            [Cell("" if SKIP_EXECUTION_TAG in cell.tags else cell.source, cell.id) for cell in code_cells],
            strict=True,
        )
        self._expected_failures = frozenset(
            key
            for key, cell in zip(self.session.get_listed_keys(), code_cells, strict=True)
            if key and RAISES_EXCEPTION_TAG in cell.tags
        )
        self._check_skipped_dependencies(code_cells)
        engine.graph.validate_dependencies(engine.graph.task_names)
        self._inject_parameters()
        if not engine.graph.get_readers("_") and not any(
            RESULT_HISTORY_PATTERN.search(cell.source) for cell in code_cells
        ):
            # No cell reads IPython's `Out` history, so disable it. `Out` would keep every result in memory.
            self.session.shell.displayhook.cache_size = 0

    def run_request(self, request: RunRequest, output_path: Path | None) -> RunReport:
        request = replace(
            request, expected_failures=self._expected_failures, is_batch_run=True, allows_lazy_restores=True
        )
        if not output_path:
            return run_with_progress(self.engine, self.engine.run, request, self.format_traceback)
        from nbdag.cli.executed_notebook import ExecutedNotebookWriter

        writer = ExecutedNotebookWriter(self.session, self.notebook, self.parameters, output_path)
        self.session.shell.drops_displays = False
        self.engine.subscribe(writer.handle_event)
        report = self.run_request(request, None)
        writer.write_notebook()
        return report

    def preview_tasks(self, tasks: Sequence[str]) -> RunReport:
        """Compute the statuses of `tasks`. Preceding plain cells run, since staleness depends on them."""
        if not tasks:
            return RunReport()
        report = self.engine.run(
            RunRequest(
                tuple(tasks),
                mode=RunMode.PREVIEW,
                includes_plain_cells=True,
                expected_failures=self._expected_failures,
            )
        )
        if report.interrupted:
            raise KeyboardInterrupt
        return report

    def format_traceback(self, key: str) -> str:
        output = self.session.get_error_output(key)
        return "\n".join(output["traceback"]) if output else ""

    def _check_skipped_dependencies(self, code_cells: Sequence[NotebookCell]) -> None:
        """Raise `NbdagError` if a `deps=` names a task that is absent because of its `skip-execution` tag."""
        nodes = self.engine.graph.nodes
        skipped_tasks = {
            find_task_name(cell.source) for cell in code_cells if SKIP_EXECUTION_TAG in cell.tags
        }
        for key, node in nodes.items():
            for dependency in node.options.deps:
                if dependency in skipped_tasks and dependency not in nodes:
                    raise NbdagError(
                        f"task {key!r} depends on {dependency!r}, whose cell is tagged "
                        f"`{SKIP_EXECUTION_TAG}`. Remove the tag or the dependency."
                    )

    def _inject_parameters(self) -> None:
        """Bind the parameters and the schedule dates.

        In a scheduled run, the scheduler's dates, such as `logical_date`, override the values that the
        parameters cell assigns to those names.
        """
        tick_dates = dates.read_tick_dates() or {}
        cell_index = find_parameters_cell_index(self.notebook)
        declared_names = find_declared_parameters(self.notebook) if tick_dates else ()
        date_overrides = {name: tick_dates[name] for name in declared_names if name in tick_dates}
        if (values := {**date_overrides, **self.parameters}) and cell_index is not None:
            key = self.session.get_listed_keys()[cell_index]
            if key in self.engine.graph.task_names:
                raise NbdagError(f"the cell tagged `parameters` is the task {key!r}. Remove its header.")
            self.session.inject_parameters(values, after=key)
        if tick_dates:
            self.session.inject_parameters(tick_dates, after=None)
        else:
            self.engine.register_lazy_values(
                dict.fromkeys(dates.DATE_PARAMETER_NAMES, dates.get_default_dates)
            )

    def _advance_execution_count(self, event: Event) -> None:
        """Count cells as a kernel does, so `In[3]` in a traceback matches the executed notebook."""
        if isinstance(event, NodeStarted) and (source := self.session.get_cell_source(event.key)) is not None:
            self.session.shell.history_manager.input_hist_raw.append(source.rstrip("\n"))
            self.session.shell.execution_count += 1
