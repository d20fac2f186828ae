"""An export in another directory finds the notebook's files, and importing it changes no directory."""

import os
import runpy
import sys
from pathlib import Path

import pytest

from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
from tests.export.export_driver import run_export, write_notebook

pytestmark = pytest.mark.parametrize("target", ["script", "plain"])


def export_to_parent_directory(cells, target):
    export_notebook(read_notebook(write_notebook(cells, "project/nb.ipynb")), Path("export.py"), target)
    return Path("export.py").resolve()


@pytest.mark.parametrize(
    "setup",
    [
        "from dotenv import load_dotenv\nload_dotenv()",
        "import dotenv\nprint(end='')\ndotenv.load_dotenv(override=True);",
        "from dotenv import find_dotenv, load_dotenv\nload_dotenv(find_dotenv())",
        "from dotenv import load_dotenv as load\nloaded = load()",
        "from dotenv import load_dotenv\nload_dotenv('.env')",
        "from dotenv import dotenv_values\nos.environ.update(dotenv_values())",
        "%load_ext dotenv\n%dotenv",
    ],
)
def test_dotenv_file_is_found_beside_notebook(setup, target):
    Path("project").mkdir()
    Path("project/.env").write_text("EXPORT_REGION=north")
    cells = ["import os", setup, "%%task show\nprint(os.environ['EXPORT_REGION'])"]
    assert run_export(export_to_parent_directory(cells, target)) == "north\n"


@pytest.mark.parametrize(
    "setup", ["sys.path.append('lib')", "sys.path.append(os.path.abspath('lib'))", "os.chdir('lib')"]
)
def test_import_keeps_current_directory(setup, target, monkeypatch):
    Path("project/lib").mkdir(parents=True)
    Path("project/lib/export_region.py").write_text("NAME = 'north'")
    cells = [f"import os, sys\n{setup}\nimport export_region", "%%task show\nprint(export_region.NAME)"]
    output_path = export_to_parent_directory(cells, target)
    initial_directory = os.getcwd()
    monkeypatch.setattr(sys, "path_importer_cache", {})
    try:
        runpy.run_path(str(output_path))
        assert os.getcwd() == initial_directory
        assert run_export(output_path) == "north\n"
    finally:
        sys.modules.pop("export_region", None)
