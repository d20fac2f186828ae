"""Tests of `read_notebook`."""

import json
import subprocess
import sys

import jupytext
import nbformat
import pytest
from nbformat import v3, v4

from nbdag.core.errors import NbdagError
from nbdag.notebook import files
from nbdag.notebook.files import read_notebook

SOURCES = [
    "%load_ext nbdag",
    "%%task größe deps=load\n%time x = 'é'\n!echo $x\nfiles = !ls\nx",
    "# task: clean\n# copy the frame first\ny = x",
    '%%task shout bash\n# it\'s loud\necho "$x" | tr a-z A-Z\ncd /\nfor n in 1 2; do\n  echo $n\ndone',
    "# task: list bash\nls -l\npython -V",
    "%%task processing script=processing.py",
]


def build_document():
    cells = [v4.new_markdown_cell("# Title"), *map(v4.new_code_cell, SOURCES)]
    cells[1].metadata.tags = ["parameters"]
    return v4.new_notebook(cells=cells)


@pytest.mark.parametrize("suffix, format_name", [(".ipynb", "ipynb"), (".py", "py:percent")])
@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_read_notebook_preserves_cell_sources(tmp_path, suffix, format_name, encoding, newline):
    path = tmp_path / f"mön ami{suffix}"
    path.write_text(jupytext.writes(build_document(), format_name), encoding=encoding, newline=newline)
    notebook = read_notebook(path)
    assert [cell.source for cell in notebook.get_code_cells()] == SOURCES
    assert (notebook.cells[0].kind, notebook.cells[0].source) == ("markdown", "# Title")
    assert notebook.cells[1].tags == ("parameters",)
    assert read_notebook(path) == notebook


def test_nbformat_3_is_upgraded(tmp_path):
    worksheet = v3.new_worksheet(cells=[v3.new_heading_cell("Title"), v3.new_code_cell("x = 1\nx")])
    path = tmp_path / "old.ipynb"
    path.write_text(v3.writes_json(v3.new_notebook(worksheets=[worksheet])))
    assert [(cell.kind, cell.source) for cell in read_notebook(path).cells] == [
        ("markdown", "# Title"),
        ("code", "x = 1\nx"),
    ]


def test_reading_nbformat_4_imports_no_library(tmp_path):
    nbformat.write(build_document(), tmp_path / "a.ipynb")
    code = (
        "import sys; from nbdag.notebook.files import read_notebook; read_notebook(sys.argv[1]);"
        "print({'nbformat', 'jupytext', 'IPython', 'yaml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.ipynb"]).strip() == b"set()"


R_NOTEBOOK = {"nbformat": 4, "cells": [], "metadata": {"kernelspec": {"name": "ir", "language": "R"}}}


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.ipynb", b"", "is not a notebook"),
        ("a.csv", b"a,b\n1,2\n", "is not a notebook"),
        ("a.ipynb", b"[1, 2]", "is not a notebook"),
        ("a.ipynb", b'{"name": "x"}', "is not a notebook"),
        ("a.ipynb", b'{"nbformat": 3}', "is not a notebook"),
        ("a.ipynb", b'{"nbformat": 4, "cells": [{"cell_type": "code", "source": 3}]}', "is not text"),
        ("a.ipynb", b'{"nbformat": 4, "cells": [{"cell_type": "code"}]}', "'source' is missing"),
        ("a.ipynb", b'{"nbformat": "4", "cells": []}', "no `nbformat` number"),
        ("a.ipynb", b'// note\n{"nbformat": 4, "cells": []}', "JSON breaks at line 1"),
        (
            "a.ipynb",
            b'{"nbformat": 4, "cells": [{"cell_type": "Code", "source": ""}]}',
            "type, 'Code', is not",
        ),
        ("a.ipynb", b'{"nbformat": 5}', "needs a newer nbdag"),
        ("a.ipynb", b'{\n"cells": [{"cell_ty', "truncated or corrupt.*line 2"),
        ("a.png", b"\x89PNG\r\n\x1a\n", "not UTF-8"),
        ("a.ipynb", json.dumps(R_NOTEBOOK).encode(), "is written in R"),
        ("a.py", b"print(1)\n", "no line starts a cell"),
        ("a.py", b"# %%\nx = '\xe9'\n", "not UTF-8"),
        ("a.py", b"# ---\n# jupyter:\n#   a: [\n# ---\n\n# %%\n", "not valid YAML"),
        ("a.py", b'# %% tags="parameters"\nx = 1\n', "tags='parameters'. Give a list of strings"),
    ],
)
def test_invalid_file_raises_one_line_error(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NbdagError, match=message) as raised:
        read_notebook(tmp_path / name)
    assert name in str(raised.value)
    assert "\n" not in str(raised.value)


def test_missing_file_and_directory_are_rejected(tmp_path):
    for path in (tmp_path / "absent.ipynb", tmp_path):
        with pytest.raises(NbdagError, match="cannot read"):
            read_notebook(path)


def test_file_over_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_NOTEBOOK_BYTES", 10)
    nbformat.write(build_document(), tmp_path / "a.ipynb")
    with pytest.raises(NbdagError, match="over the limit of 10 bytes"):
        read_notebook(tmp_path / "a.ipynb")
