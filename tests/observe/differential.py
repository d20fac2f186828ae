"""Compare a small notebook with the same notebook without headers. Each run has its own process.

A case has setup code that creates files or sets environment variables, and a notebook that assigns `out`.
`<N>` in either is replaced by a number. Runs with 1, 1 and 2 must each agree with plain Python.
"""

import multiprocessing
import os
import runpy
import shutil
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.notebook_driver import split_cells, strip_headers

FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
FORKSERVER_CONTEXT.set_forkserver_preload(["tests.observe.preloaded"])
IMPORTS_SOURCE = """\
import datetime, glob, json, logging, os, random, shutil, sqlite3, sys, time, warnings
from pathlib import Path
import duckdb, h5py, numpy as np, pandas as pd, polars as pl, pyarrow as pa, pyarrow.parquet as pq
"""


@dataclass(frozen=True)
class DifferentialCase:
    task_source: str  # This is the body of the task `t`.
    setup_source: str = ""
    preceding_cells: str = ""
    following_cell: str = ""  # This plain cell follows the task.
    rerun_reason: str = ""  # If the task cannot be reused, this is a substring of the reason.
    compared_files_glob: str = ""  # The files that match this pattern are compared too.
    notebook_only: bool = False  # If this is true, the case is not also run as a function.

    def render_notebook(self):
        preceding, task, following = map(
            textwrap.dedent, (self.preceding_cells, self.task_source, self.following_cell)
        )
        return f"{IMPORTS_SOURCE}\n---\n{preceding}\n%%task t\n{task}\n---\n{following}"

    def render_program(self):
        preceding, task, following = map(
            textwrap.dedent, (self.preceding_cells, self.task_source, self.following_cell)
        )
        function = f"def t():\n    out = None\n{textwrap.indent(task, '    ')}\n    return out"
        return f"{IMPORTS_SOURCE}\n{preceding}\n{function}\nout = globals().pop('RUN')(t)\n{following}"


def parametrize_cases(cases_by_name):
    """Parametrize a test by `cases_by_name`. A case with preceding cells also runs as a function."""
    parameters = [pytest.param(case, run_as_notebook, id=name) for name, case in cases_by_name.items()]
    function_cases = [
        (name, case)
        for name, case in cases_by_name.items()
        if not case.notebook_only and (case.preceding_cells or os.getenv("NBDAG_LONG"))
    ]
    parameters += [
        pytest.param(case, run_as_program, id=f"{name}, as a function") for name, case in function_cases
    ]
    return pytest.mark.parametrize(("case", "run_source"), parameters)


def assert_matches_plain_python(case, run_source):
    """Compare runs with and without nbdag, through `run_as_notebook` or `run_as_program`."""
    source = case.render_notebook() if run_source is run_as_notebook else case.render_program()
    Path("work").mkdir()
    expected, variables = [], {}
    for number, is_new_input in ((1, True), (1, False), (2, True)):
        numbered_source = source.replace("<N>", str(number))
        setup_source = case.setup_source.replace("<N>", str(number))
        if is_new_input and setup_source:
            variables = call_in_subprocess(_run_setup_source, setup_source)
        if is_new_input or case.rerun_reason:
            shutil.copytree("work", "plain", symlinks=True)
            expected.append(
                call_in_subprocess(
                    _run_case,
                    "plain",
                    run_source,
                    numbered_source,
                    False,
                    variables,
                    case.compared_files_glob,
                )[0]
            )
            shutil.rmtree("plain")
        actual, (state, reason) = call_in_subprocess(
            _run_case, "work", run_source, numbered_source, True, variables, case.compared_files_glob
        )
        assert actual == expected[-1], f"with {number}, it was {state}: {reason}"
        if not is_new_input:
            assert (state, case.rerun_reason in reason) == (
                "ran" if case.rerun_reason else "cached",
                True,
            ), reason
    assert expected[0] != expected[-1] or "<N>" not in source + case.setup_source, (
        "the change makes no difference"
    )


def run_as_notebook(source, with_nbdag):
    from tests.support.shell import InProcessShell

    shell = InProcessShell()
    if with_nbdag:
        results = shell.run_all(source)
    else:
        shell.ipython.run_line_magic("unload_ext", "nbdag")
        results = [shell.execute(cell) for cell in strip_headers(split_cells(source))]
    assert not any(result.error_name for result in results), [result.traceback for result in results]
    task = sys.modules["nbdag"].current()["t"] if with_nbdag else None
    outputs = [(result.stdout, result.displays) for result in results]
    return (repr(shell.ipython.user_ns.get("out")), outputs), task


def run_as_program(source, with_nbdag):
    import nbdag

    dag = nbdag.Dag()
    Path("../program.py").write_text(source)
    run = (lambda function: dag.run(dag.task(function))) if with_nbdag else lambda function: function()
    out = runpy.run_path(os.path.abspath("../program.py"), {"RUN": run}, "__main__")["out"]
    return repr(out), dag["t"] if with_nbdag else None


def call_in_subprocess(function, *arguments):
    """Call a function in a new process, with the current working directory and environment."""
    receiver, sender = FORKSERVER_CONTEXT.Pipe(duplex=False)
    process = FORKSERVER_CONTEXT.Process(
        target=_call_and_send_result, args=(sender, dict(os.environ), function, arguments)
    )
    process.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        process.join()


def _call_and_send_result(sender, variables, function, arguments):
    os.environ.update(variables)
    sys.dont_write_bytecode = True  # a cached .pyc would hide an edit in the same second
    sender.send(function(*arguments))


def _run_setup_source(setup_source):
    os.chdir("work")
    before = dict(os.environ)
    exec(IMPORTS_SOURCE + textwrap.dedent(setup_source), {"put": _write_file})
    return dict(os.environ.items() - before.items())


def _write_file(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(source)


def _run_case(directory, run_source, source, with_nbdag, variables, files_glob):
    os.chdir(directory)
    os.environ.update(variables)
    sys.path.insert(0, working_directory := os.getcwd())
    outputs, task = run_source(source, with_nbdag)
    files = sorted(Path(working_directory).glob(files_glob)) if files_glob else []
    contents = [
        (str(file.relative_to(working_directory)), file.is_file() and file.read_bytes()) for file in files
    ]
    return (outputs, contents), task and (str(task.state), task.reason)
