"""State that outlives an edit in a live kernel, as in plain Jupyter, never reaches a new kernel's results."""

import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def identifier_module(monkeypatch):
    Path("identifiers.py").write_text("import itertools\ncounter = itertools.count()\n")
    monkeypatch.syspath_prepend(".")
    yield
    sys.modules.pop("identifiers", None)


@pytest.mark.parametrize(
    ("source", "expected_value"),
    [
        ("import identifiers\n%%task take\nout = [next(identifiers.counter) for _ in range(1)]", [0, 1]),
        (
            "import duckdb\nconnection = duckdb.connect()\n"
            "%%task query\ncursor = connection.execute('from range(9)')\n"
            "%%task take\nout = [cursor.fetchone()[0] for _ in range(1)]",
            [0, 1],
        ),
        ("values = [1]\n---\nvalues[0] *= len(range(1)) + 1\n%%task take\nout = values[0]", 3),
    ],
)
def test_result_of_retained_state_is_not_restored_after_restart(shell, source, expected_value):
    shell.run_all(source)
    shell.run_cell(shell.edit_cell("range(1)", "range(2)"))
    shell.run_cell("take")
    shell.restart()
    sys.modules.pop("identifiers", None)
    shell.run_all()
    assert shell.evaluate_literal("out") == expected_value
