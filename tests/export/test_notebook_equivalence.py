"""`script` and `plain` exports produce the same output as the notebook."""

import ast
import builtins
import io
import os
import random
from contextlib import chdir, redirect_stdout

import pytest

from nbdag.export.airflow.state_transfer import preserve_process_state
from tests.export.cases import CONTROL_FLOW_CASES, DATAFLOW_CASES, FAILURE_CASE
from tests.export.export_driver import export_cells, run_export, run_notebook, run_python
from tests.export.random_notebooks import generate_notebook
from tests.support.notebook_driver import strip_headers

pytestmark = pytest.mark.parametrize("target", ["script", "plain"])


def run_isolated_notebook(text):
    """Run the notebook in a separate directory, so that the export cannot read its files or settings."""
    os.mkdir("kernel")
    with chdir("kernel"), preserve_process_state():
        return run_notebook(text)


@pytest.mark.parametrize("case", DATAFLOW_CASES)
def test_export_matches_notebook_output(case, target):
    expected = run_isolated_notebook(DATAFLOW_CASES[case])
    output_path = export_cells(DATAFLOW_CASES[case], target)
    with preserve_process_state():
        assert run_export(output_path) == expected != ""
    assert run_export(output_path) == expected  # The second run of a script uses the cache.


@pytest.mark.parametrize("case", CONTROL_FLOW_CASES)
def test_export_preserves_control_flow(case, target):
    text, expected, _ = CONTROL_FLOW_CASES[case]
    assert run_export(export_cells(text, target)) == expected


def test_helper_reads_item_of_map(target):
    cells = [
        "sizes = (1, 2)\ndef scale():\n    return size * factor",
        "%%task prepare\nfactor = 10",
        "%%task scaled map=size:sizes\nscale()",
    ]
    assert run_export(export_cells(cells, target)) == "[10, 20]\n"


def test_triggered_tasks_run_after_failure_and_exit_code_is_1(target):
    completed = run_python(export_cells(FAILURE_CASE, target))
    assert (completed.returncode, completed.stdout) == (1, "alert [1]\ntidy\n")
    assert "ZeroDivisionError" in completed.stderr


def test_one_done_does_not_count_blocked_parent(target):
    cells = [
        "%%task broken\nx = 1 / 0",
        "%%task blocked\nx",
        "%%task last trigger=one_done deps=blocked\nprint(1)",
    ]
    completed = run_python(export_cells(cells, target))
    assert (completed.returncode, completed.stdout) == (1, "")
    assert "ZeroDivisionError" in completed.stderr


@pytest.mark.parametrize("seed", range(60))
def test_export_matches_random_notebook(seed, target, monkeypatch):
    # Code that is compiled in "single" mode binds `builtins._`.
    monkeypatch.setattr(builtins, "_", None, raising=False)
    cells = generate_notebook(random.Random(seed))
    with redirect_stdout(io.StringIO()) as expected:
        namespace = {}
        # Code that is compiled in "single" mode prints the value of its expression.
        for cell in strip_headers(cells):
            *statements, last_statement = ast.parse(cell).body
            exec(compile(ast.Module(statements, []), "<cell>", "exec"), namespace)
            exec(compile(ast.Interactive([last_statement]), "<cell>", "single"), namespace)
    output_path = export_cells(cells, target)
    assert [run_export(output_path), run_export(output_path)] == [expected.getvalue()] * 2, "\n---\n".join(
        cells
    )
