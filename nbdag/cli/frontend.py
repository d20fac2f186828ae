"""The interface between a command and the environment that invoked it: a shell, a kernel or a script."""

from collections.abc import Mapping, Sequence
from enum import Flag, auto
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from nbdag.core.requests import RunReport, RunRequest
    from nbdag.engine.engine import Engine
    from nbdag.notebook.files import Notebook
    from nbdag.render.tables import Rows
    from nbdag.results.comparison import RunTable


class FrontendKind(Flag):
    SHELL = auto()  # nbdag COMMAND NB
    KERNEL = auto()  # %dag COMMAND
    SCRIPT = auto()  # python pipeline.py


class RunFrontend(Protocol):
    """The subset of `Frontend` that the `run` command needs. A script implements only this."""

    kind: FrontendKind

    def show_message(self, text: str) -> None:
        """Show `text` as the command's output."""

    def show_note(self, text: str) -> None:
        """Show `text` as a diagnostic message, which a shell or a script writes to stderr."""

    def reserve_stdout(self) -> None:
        """Reserve stdout for the command's output, and redirect all other writes to stderr."""

    def get_parameter_defaults(self) -> Mapping[str, object]:
        """Return the defaults of the parameters, as far as they are known without running code."""

    def open_engine(self, parameters: Mapping[str, object]) -> Engine:
        """Return the engine with every task registered and `parameters` injected. No cell runs."""

    def run_request(self, request: RunRequest, output_path: Path | None = None) -> RunReport:
        """Run `request` with progress output, and write the executed notebook to `output_path`."""


class Frontend(RunFrontend, Protocol):
    def log_progress(self, text: str) -> None:
        """Show one line of a schedule's progress. Any thread may call this."""

    def show_table(self, heading: Sequence[str], rows: Rows) -> None:
        """Show a table as the command's output."""

    def show_run_table(self, table: RunTable) -> None:
        """Show a comparison of runs as the command's output."""

    def show_history(self) -> None:
        """Show past runs."""

    def get_current_notebook(self) -> Notebook:
        """Return the notebook including unsaved edits."""

    def get_saved_notebook(self) -> Notebook:
        """Return the notebook as read from its file. Raise an error if a task has unsaved edits."""

    def get_scope(self) -> str | None:
        """Return the notebook's identifier in the store, or None if the command has no notebook."""

    def refresh_statuses(self, tasks: Sequence[str]) -> None:
        """Recompute the statuses of `tasks` in the open engine without running them."""

    def debug_task(self, task: str | None) -> int:
        """Debug the failure of `task`, or of any task if None, and return the exit code."""
