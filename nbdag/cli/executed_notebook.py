"""Writes the executed notebook of `nbdag run -o`, also during the run in case the process is killed."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nbdag.core.errors import NbdagError
from nbdag.core.events import Event, NodeStarted
from nbdag.core.states import TaskState
from nbdag.kernel.session import Session
from nbdag.notebook.executed_copy import HTML_SUFFIX, ExecutedCell, check_output_path, write_executed_notebook
from nbdag.notebook.files import Notebook
from nbdag.render.status_line import build_status_output

# A draft is a copy of the notebook that is written during the run. A draft is skipped if the total time spent
# on drafts has reached `MAX_DRAFT_TIME_FRACTION * (1 + elapsed seconds)`.
MAX_DRAFT_TIME_FRACTION = 0.05


class ExecutedNotebookWriter:
    def __init__(
        self, session: Session, notebook: Notebook, parameters: Mapping[str, object], path: Path
    ) -> None:
        check_output_path(path)
        self.session = session
        self.notebook = notebook
        self.parameters = parameters
        self.path = path
        self._execution_counts: dict[str, int] = {}
        self._start_time = time.monotonic()
        self._draft_seconds = 0.0

    def handle_event(self, event: Event) -> None:
        if isinstance(event, NodeStarted):
            self._write_draft_within_budget()
            self._execution_counts[event.key] = self.session.shell.execution_count - 1

    def _write_draft_within_budget(self) -> None:
        draft_start_time = time.monotonic()
        budget_seconds = MAX_DRAFT_TIME_FRACTION * (1 + draft_start_time - self._start_time)
        # No draft is written for an HTML file, because importing nbconvert alone would exceed
        # `budget_seconds`.
        if self._draft_seconds < budget_seconds and self.path.suffix != HTML_SUFFIX:
            with suppress(NbdagError):  # the run continues, and the final write reports the error
                self.write_notebook()
            self._draft_seconds += time.monotonic() - draft_start_time

    def write_notebook(self) -> None:
        cells = [
            self._build_executed_cell(key) if key else ExecutedCell(None, [])
            for key in self.session.get_listed_keys()
        ]
        write_executed_notebook(self.notebook, self.path, cells, self.parameters, self.session.engine.secrets)

    def _build_executed_cell(self, key: str) -> ExecutedCell:
        engine = self.session.engine
        status = engine.get_status(key)
        outputs = [*engine.get_cell_outputs(key), *filter(None, [self.session.get_error_output(key)])]
        if engine.graph.nodes[key].is_task and status.state is not TaskState.PENDING:
            outputs.append(build_status_output(key, status))
        was_not_executed = status.state in (TaskState.BLOCKED, TaskState.SKIPPED)
        return ExecutedCell(None if was_not_executed else self._execution_counts.get(key), outputs)
