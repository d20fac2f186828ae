"""Exports the notebooks in `notebooks/` from the command line to another directory, and runs them."""

import shutil

import pytest

from tests.export.export_driver import EXAMPLE_NAMES, EXAMPLES_DIRECTORY, run_example, run_python


def export_example(name, target):
    shutil.copytree(EXAMPLES_DIRECTORY, "my notebooks")
    completed = run_python(
        "-m", "nbdag", "export", f"my notebooks/{name}.ipynb", "-o", "out/pipeline.py", "--to", target
    )
    assert not completed.returncode, completed.stderr
    return "out/pipeline.py"


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_script_matches_kernel_output_and_tasks(name):
    expected_stdout, states = run_example(name)
    completed = run_python(export_example(name, "script"))
    assert (completed.returncode, completed.stdout) == (0, expected_stdout), completed.stderr
    assert all(f" {task} · {state}" in completed.stderr for task, state in states.items()), completed.stderr


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_plain_matches_kernel_output_without_nbdag_or_ipython(name):
    completed = run_python("-X", "importtime", export_example(name, "plain"))
    assert (completed.returncode, completed.stdout) == (0, run_example(name)[0]), completed.stderr[-2000:]
    imported_modules = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert imported_modules & {"pathlib", "nbdag", "IPython"} == {"pathlib"}
