"""The front end through which the commands of `%dag` use the session and display their output."""

from collections.abc import Mapping, Sequence
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nbdag.cli import exit_codes
from nbdag.cli.frontend import FrontendKind
from nbdag.core.errors import NbdagError
from nbdag.core.requests import RunMode, RunReport, RunRequest
from nbdag.engine.engine import Engine
from nbdag.kernel.session import Session
from nbdag.notebook.files import Notebook
from nbdag.render import tables
from nbdag.render.status_line import escape_html

if TYPE_CHECKING:
    from nbdag.results.comparison import RunTable


class KernelFrontend:
    """Shows a command's output as `display_data` messages, so that it is not mixed into the cell's stdout."""

    kind = FrontendKind.KERNEL

    def __init__(self, session: Session) -> None:
        self.session = session
        self.result: object = None  # The `%dag` magic returns this value.

    def show_message(self, text: str) -> None:
        self._publish_display(text, f"<pre>{escape_html(text)}</pre>")

    log_progress = show_note = show_message

    def show_run_table(self, table: RunTable) -> None:
        self.result = table.to_frame()

    def reserve_stdout(self) -> None:
        """Do nothing, because this front end does not write to stdout."""

    def show_table(self, heading: Sequence[str], rows: tables.Rows) -> None:
        self._publish_display(
            tables.format_text_table(heading, rows), tables.format_html_table(heading, rows)
        )

    def show_history(self) -> None:
        from nbdag.widgets.display import show_history

        show_history(self.session)

    def get_current_notebook(self) -> Notebook:
        return self.session.build_current_notebook()

    def get_saved_notebook(self) -> Notebook:
        return self.session.require_saved_notebook()

    def get_scope(self) -> str:
        return self.session.engine.scope

    def get_parameter_defaults(self) -> Mapping[str, object]:
        from nbdag.notebook.parameters import infer_parameter_defaults

        return infer_parameter_defaults(self.get_current_notebook())

    def open_engine(self, parameters: Mapping[str, object]) -> Engine:
        return self.session.engine

    def run_request(self, request: RunRequest, out: Path | None = None) -> RunReport:
        report = self.session.run_request(replace(request, origin="magic"))
        if request.mode is RunMode.RUN and report.is_successful and not report.statuses:
            self.show_message("Nothing needs to run.")
        if report.errors and not self.session.cell_ends_with_run_command():
            if report.interrupted:
                raise KeyboardInterrupt
            raise NbdagError("the run failed, so the rest of this cell was not run.")
        return report

    def refresh_statuses(self, tasks: Sequence[str]) -> None:
        """Check for changed files and environment variables. The statuses already reflect cell edits."""
        if not self.session.engine.is_running:
            self.session.engine.check_external_changes()

    def debug_task(self, task: str | None) -> int:
        self.session.debug_task(task)
        return exit_codes.SUCCESS

    def _publish_display(self, text: str, html: str) -> None:
        data = {"text/plain": text, "text/html": html}
        self.session.shell.display_pub.publish(data, {"nbdag": {"answer": True}})
