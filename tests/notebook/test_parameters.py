"""Tests of parameter declaration, parsing and validation."""

import json
from pathlib import Path

import pytest
from papermill.cli import _resolve_type

from nbdag.core.errors import NbdagError
from nbdag.notebook.files import Notebook, NotebookCell
from nbdag.notebook.parameters import (
    check_parameters_known,
    find_declared_parameters,
    merge_parameter_sources,
    parse_scalar,
)


def build_notebook_with_parameters(source):
    cells = (NotebookCell("markdown", "Hi"), NotebookCell("code", source, tags=("parameters",)))
    return Notebook(Path("a.ipynb"), cells)


def test_declared_parameters_are_names_assigned_in_tagged_cell():
    source = "import os\n%env A=1\nalpha: float = 0.5  # rate\nhome = os.getenv('HOME')\nlow, high = 1, 2"
    assert find_declared_parameters(build_notebook_with_parameters(source)) == {
        "alpha": "0.5",
        "home": "os.getenv('HOME')",
        "low": "low",
        "high": "high",
    }


def test_notebook_without_tagged_cell_has_no_parameters():
    assert find_declared_parameters(Notebook(Path("a.ipynb"), (NotebookCell("code", "x = 1"),))) == {}


def test_syntax_error_names_its_line():
    with pytest.raises(NbdagError, match="syntax error at line 2"):
        find_declared_parameters(build_notebook_with_parameters("a = 1\nb = = 2"))


@pytest.mark.parametrize("text", ["True", "true", "None", "3", "007", "-1e3", "0.5", "inf", "[1]", "", "é"])
def test_parse_scalar_matches_papermill(text):
    assert repr(parse_scalar(text)) == repr(_resolve_type(text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_parameter_files(tmp_path, encoding):
    path = tmp_path / "my params.yaml"
    path.write_text("a: 1\nb: 1\nc: 1\nday: 2024-01-02\ncities: [Zürich]\n", encoding, newline="\r\n")
    values = merge_parameter_sources([("b", "2"), ("c", "2")], [("c", "3")], [path])
    assert values == {"a": 1, "b": 2, "c": "3", "day": "2024-01-02", "cities": ["Zürich"]}


@pytest.mark.parametrize(
    "content, message",
    [(b"- 1", "name: value"), (b"a: 1\npassword: hunter2: x", "line 2"), (b"a: \xe9", "not UTF-8")],
)
def test_invalid_file_is_rejected_without_quoting_content(tmp_path, content, message):
    (tmp_path / "p.yaml").write_bytes(content)
    with pytest.raises(NbdagError, match=message) as raised:
        merge_parameter_sources(files=[tmp_path / "p.yaml"])
    assert "hunter2" not in str(raised.value)


def test_json_file_is_parsed_as_json(tmp_path):
    values = {"mood": "😀", "limit": float("inf")}
    (tmp_path / "p.json").write_text(json.dumps(values, indent="\t"), "utf-8-sig")
    assert merge_parameter_sources(files=[tmp_path / "p.json"]) == values


def test_unknown_parameter_error_suggests_nearest_name():
    with pytest.raises(NbdagError, match=r"no parameter 'alhpa'\. Did you mean 'alpha'"):
        check_parameters_known(["alhpa"], ["alpha", "rounds"])
