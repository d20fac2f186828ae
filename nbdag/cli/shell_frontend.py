"""The frontend of `nbdag` in a shell. IPython is imported only by commands that open an engine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nbdag.cli import exit_codes
from nbdag.cli.frontend import FrontendKind
from nbdag.cli.process_frontend import ProcessFrontend
from nbdag.cli.startup_gc import suspend_gc_during_startup

if TYPE_CHECKING:
    from nbdag.cli.headless_session import HeadlessSession
    from nbdag.core.requests import RunReport, RunRequest
    from nbdag.engine.engine import Engine
    from nbdag.notebook.files import Notebook
    from nbdag.render.tables import Rows
    from nbdag.results.comparison import RunTable

MAX_HISTORY_RUNS = 50


class ShellFrontend(ProcessFrontend):
    kind = FrontendKind.SHELL
    path: Path | None = None  # The callback of the `NB` argument sets `path`.
    headless_session: HeadlessSession

    def log_progress(self, text: str) -> None:
        from nbdag.schedule.supervisor import print_line

        print_line(text)

    def show_table(self, heading: Sequence[str], rows: Rows) -> None:
        from nbdag.render.tables import format_text_table

        self.show_message(format_text_table(heading, [list(map(self.redact_secrets, row)) for row in rows]))

    def show_run_table(self, table: RunTable) -> None:
        self.show_table(*table.format_rows())

    def show_history(self) -> None:
        from nbdag.history.reader import list_runs
        from nbdag.render.history import build_history_output

        recent_runs = list_runs(str(self.get_scope()), max_count=MAX_HISTORY_RUNS)
        self.show_message(build_history_output(recent_runs)["data"]["text/plain"])
        for state, log_path in {run.state: run.log for run in recent_runs if run.log}.items():
            self.show_message(f"Latest log ({state}): {log_path}")

    def get_current_notebook(self) -> Notebook:
        from nbdag.notebook.files import read_notebook

        assert self.path
        return read_notebook(self.path)

    get_saved_notebook = get_current_notebook

    def get_scope(self) -> str | None:
        """Return the scope of `path`. A deleted notebook is accepted if it has results or history."""
        from nbdag.documents.resolution import resolve_notebook_scope
        from nbdag.history import reader
        from nbdag.store import maintenance

        if self.path is None:
            return None
        scope = resolve_notebook_scope(self.path)
        if not (reader.list_runs(scope, max_count=1) or maintenance.get_cache_usage(scope).tasks):
            self.get_current_notebook()  # The call raises an error unless `path` is a readable notebook.
        return scope

    def get_parameter_defaults(self) -> Mapping[str, object]:
        from nbdag.notebook.parameters import infer_parameter_defaults

        return infer_parameter_defaults(self.get_current_notebook())

    def open_engine(self, parameters: Mapping[str, object]) -> Engine:
        assert self.path
        with suspend_gc_during_startup():
            from nbdag.cli.headless_session import open_headless_session

            self.headless_session = open_headless_session(self.path, parameters)
        self.path = self.headless_session.notebook.path
        self.secrets = self.headless_session.engine.secrets
        return self.headless_session.engine

    def run_request(self, request: RunRequest, output_path: Path | None = None) -> RunReport:
        return self.headless_session.run_request(request, output_path)

    def refresh_statuses(self, tasks: Sequence[str]) -> None:
        self.reserve_stdout()
        for key in self.headless_session.preview_tasks(tasks).errors:
            self.show_error(self.headless_session.format_traceback(key))

    def debug_task(self, task: str | None) -> int:
        """Run `task`, and open the debugger if it fails. The store keeps no earlier failure to debug."""
        from nbdag.core.requests import RunRequest

        report = self.run_request(RunRequest((task,) if task else ()))
        failed_tasks = [name for name in report.errors if name in report.statuses]
        if failed_tasks and not report.interrupted:
            self.headless_session.session.debug_task(failed_tasks[0])
        elif not report.interrupted:
            self.show_message("No task failed, so there is nothing to debug.")
        return exit_codes.get_exit_code(report)
