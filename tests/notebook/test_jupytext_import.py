"""Tests of `import_jupytext` and `import_reader_temporarily`."""

import json
import subprocess
import sys

PROGRAM = """
import sys
from pathlib import Path
from nbdag.notebook.canonical_path import resolve_canonical_path

resolve_canonical_path(Path(sys.argv[1]))
print("jupytext" in sys.modules, "jupyter_server" in sys.modules)

from jupytext import TextFileContentsManager
from jupyter_server.services.contents.manager import ContentsManager

print(issubclass(TextFileContentsManager, ContentsManager), hasattr(sys.modules["jupytext"], "missing"))
"""


def test_jupyter_server_is_imported_on_first_use(tmp_path):
    (notebook := tmp_path / "notebook.py").write_text("# %%\nx = 1\n")
    stdout = subprocess.check_output([sys.executable, "-c", PROGRAM, notebook], text=True)
    assert stdout.splitlines() == ["True False", "True False"]


PERCENT_NOTEBOOK = """\
# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent,md:myst
# ---

# %% [markdown]
# A title

# %% tags=["parameters"]
count = 1

# %%
import sys

print(count, sorted({"jsonschema", "jupytext", "markdown_it", "nbformat"} & sys.modules.keys()))

import jupytext
import nbformat

print(len(jupytext.reads("A title", "md:myst").cells))
try:
    nbformat.v4.new_code_cell(metadata={"tags": 1})
except nbformat.ValidationError:
    print("invalid")
"""


def test_notebook_code_imports_complete_packages_after_temporary_reader(tmp_path):
    (tmp_path / "notebook.py").write_text(PERCENT_NOTEBOOK)
    command = [sys.executable, "-m", "nbdag", "run", "notebook.py", "-p", "count", "2", "-o", "out.ipynb"]
    stdout = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert stdout.splitlines() == ["2 []", "1", "invalid"]
    cells = json.loads((tmp_path / "out.ipynb").read_text())["cells"]
    assert [cell["cell_type"] for cell in cells] == ["markdown", "code", "code", "code"]
