"""A cell that is meant to fail is tagged by `convert`, and an export continues after it."""

import ast
import json
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from nbdag.export.convert import convert_notebook
from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
from tests.export.export_driver import export_cells, run_export, write_notebook
from tests.support.command_line import run_nbdag

CONVERTED_PATH = Path("converted.ipynb")


def write_saved_notebook(later_execution_count, exception_name="KeyError", metadata=None):
    error = new_output("error", ename=exception_name, evalue="", traceback=[])
    cells = [
        new_code_cell("prices = dict(tea=1)", execution_count=1),
        new_code_cell("prices['coffee']", execution_count=2, outputs=[error], metadata=metadata or {}),
        new_code_cell("prices['tea']", execution_count=later_execution_count),
    ]
    nbformat.write(new_notebook(cells=cells), "saved.ipynb")
    return Path("saved.ipynb")


@pytest.mark.parametrize("target", ["script", "plain"])
def test_export_continues_after_saved_error(target, capsys):
    convert_notebook(write_saved_notebook(3), CONVERTED_PATH)
    export_notebook(read_notebook(CONVERTED_PATH), Path("export.py"), target)
    assert run_export(Path("export.py")) == "1\n"
    assert "KeyError: 'coffee'" in capsys.readouterr().err


@pytest.mark.parametrize("metadata", [{}, {"collapsed": True}, {"tags": []}, {"tags": ["slow"]}])
def test_convert_adds_tag_once_and_keeps_metadata(metadata):
    conversion = convert_notebook(write_saved_notebook(3, metadata=metadata), CONVERTED_PATH)
    assert conversion.warnings[0].startswith("cell 2 of the original raised KeyError in the saved run.")
    expected_metadata = metadata | {"tags": ["raises-exception", *metadata.get("tags", ())]}
    assert json.loads(CONVERTED_PATH.read_bytes())["cells"][2]["metadata"] == expected_metadata
    assert convert_notebook(CONVERTED_PATH, CONVERTED_PATH).warnings == []


@pytest.mark.parametrize(
    ("later_execution_count", "exception_name"),
    [(None, "KeyError"), (1, "KeyError"), (3, "KeyboardInterrupt")],
)
def test_error_that_ended_the_saved_run_is_not_tagged(later_execution_count, exception_name):
    convert_notebook(write_saved_notebook(later_execution_count, exception_name), CONVERTED_PATH)
    assert "raises-exception" not in CONVERTED_PATH.read_text()


@pytest.mark.parametrize(
    ("cell", "is_tagged"),
    [
        ("'5' + 5", True),
        ("pair = tuple([1, 2])\npair[0] = 3", True),
        ("print(1)\nfloat('text')", True),
        ("hash((1, [2]))", True),
        ("rows = [1]\nrows[0] = 3", False),
        ("rows = []\nrows.append(1)\nrows[0]", False),
        ("rows = [[]]\nfirst = rows[0]\nfirst[0:0] = [1]\nrows[0][0]", False),
        ("float = str\nfloat('text')", False),
        ("try:\n    1 / 0\nexcept ZeroDivisionError:\n    pass", False),
    ],
)
def test_convert_tags_cell_that_always_raises(cell, is_tagged):
    convert_notebook(write_notebook([cell]), CONVERTED_PATH)
    assert bool(read_notebook(CONVERTED_PATH).cells[-1].tags) == is_tagged


def test_convert_reports_failing_cell_of_percent_file():
    Path("in.py").write_text("# %%\n1 / 0\n")
    stdout = run_nbdag("convert", "in.py", "-o", "out.py").stdout
    assert "Warning: cell 1 of the original always raises ZeroDivisionError. Correct it, or tag" in stdout


def export_with_warnings(cells):
    return export_notebook(read_notebook(write_notebook(cells)), Path("export.py"), "plain")


def test_untagged_failing_cell_is_reported_and_is_not_merged():
    [warning] = export_with_warnings(["#markdown\n# Title\n## Types", "print(1)", "'5' + 5", "print(2)"])
    assert warning.startswith("cell 3 raises TypeError in the notebook, so the export may fail too.")
    body = ast.parse(Path("export.py").read_text()).body
    assert sum(getattr(node, "name", "").startswith("explore_types") for node in body) == 3


def test_package_that_no_cell_imports_is_imported_with_a_warning():
    [warning] = export_with_warnings(
        ["from json import dumps", "print(json.loads(dumps(1)))", "json.__name__"]
    )
    assert warning.startswith("cell 2 uses `json`, which no cell imports")
    assert run_export(Path("export.py")) == "1\n'json'\n"


def test_tagged_cell_that_succeeds_prints_its_result():
    assert run_export(export_cells(["#tag raises-exception\nx = 1; x, 2"])) == "(1, 2)\n"
