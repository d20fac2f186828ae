"""Builds notebooks from strings, exports them, and runs the exports."""

import io
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from functools import cache
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from nbdag.analysis.cell_parser import parse_cell
from nbdag.export.cells.ipython import parse_ipython_source
from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
from tests.support.kernel import KernelDriver
from tests.support.notebook_driver import split_cells, strip_headers
from tests.support.shell import InProcessShell

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "notebooks"
EXAMPLE_NAMES = sorted(path.stem for path in EXAMPLES_DIRECTORY.glob("*.ipynb"))
TARGETS = ("script", "plain", "airflow")


def write_notebook(text, path="notebook.ipynb"):
    """Write the cells that `split_cells` finds. A first line `#markdown` or `#tag NAME` is a directive."""
    cells = []
    for source in split_cells(text) if isinstance(text, str) else text:
        first_line, _, body = source.partition("\n")
        if first_line == "#markdown":
            cells.append(new_markdown_cell(body))
        elif first_line.startswith("#tag "):
            cells.append(new_code_cell(body, metadata={"tags": [first_line.removeprefix("#tag ")]}))
        else:
            cells.append(new_code_cell(source))
    nbformat.write(new_notebook(cells=cells), path)
    return Path(path)


def export_cells(text, target="script", output_path=None, **options):
    output_path = Path(output_path or f"{target}_export.py")
    export_notebook(read_notebook(write_notebook(text)), output_path, target, **options)
    return output_path


def run_notebook(text):
    """Return the stdout and the results of the cells in `text`, run in order without their headers."""
    with chdir("."), InProcessShell(knows_order=False) as shell:
        results = [shell.execute(cell) for cell in strip_headers(split_cells(text))]
    assert not any(cell.error_name for cell in results), [cell.traceback for cell in results]
    return "".join(cell.stdout + "".join(f"{text}\n" for text in cell.displays) for cell in results)


def run_export(path, **parameters):
    """Run a `script` or `plain` export in this process, and return its stdout."""
    with chdir("."), redirect_stdout(io.StringIO()) as stdout:
        module = runpy.run_path(str(path.resolve()), run_name="__main__export")
        if "dag" in module:
            module["dag"].run(params=parameters)
        else:
            module["main"](**parameters)
    return stdout.getvalue()


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@cache
def run_example(name):
    """Run an example notebook in a kernel, and return the expected stdout of its export and its states."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(EXAMPLES_DIRECTORY, directory, dirs_exist_ok=True)
        with KernelDriver(Path(directory)) as kernel:
            cells = read_notebook(EXAMPLES_DIRECTORY / f"{name}.ipynb").get_code_cells()
            sources = [cell.source for cell in cells if cell.source != kernel.load_source]
            results = kernel.run_all(sources)
            assert not results[-1].error_name, results[-1].traceback
            texts = (
                result.stdout + "".join(f"{text}\n" for text in result.displays if text != "<image>")
                if _has_unread_result(source, sources[index + 1 :])
                else result.stdout
                for index, (source, result) in enumerate(zip(sources, results, strict=True))
            )
            return "".join(texts), kernel.get_states()


def _has_unread_result(source, later_sources):
    node, _ = parse_cell(source, "", parse_ipython_source)
    later_reads = {
        name
        for later in later_sources
        for name in parse_cell(later, "", parse_ipython_source)[0].def_use.reads
    }
    is_read = node.key in later_reads and node.key not in node.def_use.writes
    return not (is_read or node.options.branch or source.startswith("%dag"))
