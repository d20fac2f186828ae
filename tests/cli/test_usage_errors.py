"""Usage errors and help output."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.support.command_line import NBDAG_EXECUTABLE, run_command, run_nbdag, write_notebook

VALID_NOTEBOOK = "# parameters\nalpha = 1\n%%task clean\nopen('ran', 'w').close()"


def assert_usage_error(line, message):
    completed = run_nbdag(*shlex.split(line), status=2)
    [error_line] = completed.stderr.splitlines()
    assert message in error_line
    assert completed.stdout == ""
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu nb.ipynb", "Did you mean 'run'?"),
        ("remove nb.ipynb clean", "use `%dag remove`"),
        ("run", "missing argument 'NB'"),
        ("run absent.ipynb", "cannot read absent.ipynb"),
        ("history absent.ipynb", "cannot read absent.ipynb"),
        ("run nb.ipynb claen", "Did you mean 'clean'?"),
        ("run nb.ipynb -p alhpa 2", "Did you mean 'alpha'?"),
        ("run nb.ipynb -j 0", "0 is not in the range"),
        ("run nb.ipynb -o nb.ipynb/out.ipynb", "is not a writable directory"),
        ("run nb.ipynb -o ~no-such-user", "ends in .ipynb"),
        ("graph nb.ipynb -o graph.pdf", "End the name in .svg"),
        ("graph nb.ipynb -o nb.ipynb/graph.svg", "cannot write"),
        ("export nb.ipynb -o pipeline.ipynb", "must end in .py"),
        ("schedule nb.ipynb a.csv b.csv", "in quotes"),
        ("schedule nb.ipynb @daily --tz Europe/Pariss", "Did you mean 'Europe/Paris'?"),
        ("schedule nb.ipynb @daily claen", "Did you mean 'clean'?"),
        ("backfill nb.ipynb @daily --start 01/02/2025 --end 2025-03-01", "is not a date"),
    ],
)
def test_usage_error_prints_one_line(line, message):
    write_notebook(VALID_NOTEBOOK)
    assert_usage_error(line, message)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("%%task clean\n2", "code cell 4: two cells are both the task 'clean'"),
        ("%%task a deps=b\n%%task b deps=a", "a → b → a"),
        ("%%task a deps=claen", "Did you mean 'clean'?"),
        ("%%task a retry=2", "retry"),
    ],
)
def test_invalid_notebook_runs_no_cell(cells, message):
    write_notebook(f"{VALID_NOTEBOOK}\n{cells}")
    assert_usage_error("run nb.ipynb", message)


def test_convert_reports_cell_with_invalid_header():
    write_notebook(f"{VALID_NOTEBOOK}\n%%task clean\n2")
    assert_usage_error("convert nb.ipynb -o out.ipynb", "cell 4: two cells are both the task 'clean'")


def test_help_command_matches_help_flag():
    assert run_nbdag("help", "run").stdout == run_nbdag("run", "--help").stdout


def test_help_imports_neither_the_engine_nor_ipython():
    completed = run_command(sys.executable, "-X", "importtime", NBDAG_EXECUTABLE, "--help")
    assert "backfill" in completed.stdout
    assert "nbdag.cli.main" in completed.stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert "click" in imported_modules
    assert imported_modules.isdisjoint({"nbdag.engine", "IPython", "rich", "yaml"})
