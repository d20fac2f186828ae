"""Without an interactive front end, the graph and status lines are static HTML or text."""

import json
import subprocess
import sys

import nbformat
import papermill
import pytest
from nbclient import NotebookClient

CELLS = (
    "%load_ext nbdag",
    "%%task load\nrows = [1, 2]\nprint('loaded')",
    "%%task total\nsum(rows)",
    "%dag",
    "%dag history",
    "import sys\n'anywidget' in sys.modules",
)


def execute_with_nbclient(notebook):
    return NotebookClient(notebook).execute()


def execute_with_papermill(notebook):
    nbformat.write(notebook, "in.ipynb")
    return papermill.execute_notebook("in.ipynb", "out.ipynb", progress_bar=False)


@pytest.mark.parametrize("execute", [execute_with_nbclient, execute_with_papermill])
def test_headless_run_saves_small_static_outputs(execute):
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    executed = execute(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)), metadata=metadata)
    )
    nbformat.validate(executed)
    _, (stream, status_line), _, [graph], [history], [has_widgets] = (cell.outputs for cell in executed.cells)
    assert stream.text == "loaded\n" and status_line.data["text/plain"].startswith("✓ load · ran")
    assert len(json.dumps(status_line)) < 2000 and "<button" not in status_line.data["text/html"]
    assert 'data-task="total" data-state="ran"' in graph.data["text/html"]
    assert "nbdag-timeline" in history.data["text/html"]
    assert has_widgets.data["text/plain"] == "False" and "widgets" not in executed.metadata


def test_terminal_ipython_displays_plain_text():
    stdin = "\n\n\n".join(CELLS[:-1]) + "\n"
    command = [
        sys.executable,
        "-X",
        "utf8",
        "-m",
        "IPython",
        "--simple-prompt",
        "--no-banner",
        "--no-confirm-exit",
    ]
    stdout = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", check=True).stdout
    # Each task is listed once in its status line and once by `%dag`.
    assert stdout.count("✓ load · ran") == stdout.count("✓ total · ran") == 2
    assert "Outcome" in stdout and "success" in stdout
    assert not [markup for markup in ("<div", "<svg", "<IPython", "Error") if markup in stdout]
