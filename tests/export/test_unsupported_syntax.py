"""Code that static analysis cannot handle is a clear export error, and `convert` leaves it plain."""

from pathlib import Path

import pytest

from nbdag import NbdagError
from nbdag.analysis import supported_syntax
from nbdag.export.convert import convert_notebook
from tests.export.export_driver import TARGETS, export_cells, run_export, write_notebook

UNSUPPORTED_STATEMENT = "assert x"


@pytest.fixture
def disable_assert_support(monkeypatch):
    """Make `assert` stand for the syntax of a future Python version."""
    monkeypatch.setattr(
        supported_syntax, "SUPPORTED_NODE_TYPES", supported_syntax.SUPPORTED_NODE_TYPES - {"Assert"}
    )


@pytest.mark.usefixtures("disable_assert_support")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("cell", "line"),
    [
        pytest.param(f"%%task a\nx = 1\n{UNSUPPORTED_STATEMENT}", 3, id="task"),
        pytest.param(f"x = 1\ndef check():\n    {UNSUPPORTED_STATEMENT}", 2, id="function"),
        pytest.param(f"%%time\nx = 1\n{UNSUPPORTED_STATEMENT}", 3, id="cell_magic"),
        pytest.param("%%task a script=check.py", 1, id="script"),
    ],
)
def test_export_rejects_unsupported_syntax(cell, line, target):
    Path("check.py").write_text(f"x = 1\n{UNSUPPORTED_STATEMENT}")
    with pytest.raises(
        NbdagError, match=f"^cannot export cell 1, line {line}: .*unsupported syntax `Assert`"
    ):
        export_cells([cell], target)


@pytest.mark.parametrize("target", ["script", "plain"])
def test_export_evaluates_expression_of_600_terms(target):
    cells = [
        "x = [1]",
        "%%task a\ny = " + " + ".join(["x"] * 600),
        "print(len(y))",
        "len(" + " + ".join(["y"] * 600) + ")",
    ]
    assert run_export(export_cells(cells, target)) == "600\n360000\n"


def test_convert_and_airflow_export_accept_expression_of_600_terms():
    source = "y = " + " + ".join(["x"] * 600)
    assert convert_notebook(write_notebook(["x = [1]", source]), Path("converted.ipynb")).task_count == 2
    assert source in export_cells(["x = [1]", f"%%task a\n{source}"], "airflow").read_text()


@pytest.mark.parametrize("term_count", [1500, 3000])
def test_export_rejects_deeply_nested_expression(term_count):
    with pytest.raises(
        NbdagError, match=r"^cannot export .*(nested too deeply|analysis raised RecursionError)"
    ):
        export_cells(["x = 1", "%%task a\ny = " + " + ".join(["x"] * term_count)])


@pytest.mark.usefixtures("disable_assert_support")
def test_convert_leaves_unsupported_syntax_plain():
    source_path = write_notebook(["x = [1]", f"y = [x]\n{UNSUPPORTED_STATEMENT}"])
    assert convert_notebook(source_path, Path("converted.ipynb")).task_count == 1
