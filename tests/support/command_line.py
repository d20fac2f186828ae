"""Runs the `nbdag` executable as a subprocess, on notebooks built from strings."""

import json
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from tests.support.notebook_driver import split_cells

NBDAG_EXECUTABLE = str(Path(sysconfig.get_path("scripts"), "nbdag"))
TIMEOUT_SECONDS = 120
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, a terminal or file modes")


def run_command(*command, status=0, **options):
    """Run `command` and assert that its exit code is `status`."""
    completed = subprocess.run(
        list(map(str, command)), capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS, **options
    )
    assert completed.returncode == status, completed.stdout + completed.stderr
    return completed


def run_nbdag(*arguments, **options):
    return run_command(NBDAG_EXECUTABLE, *arguments, **options)


def start_nbdag(*arguments):
    return subprocess.Popen(
        [NBDAG_EXECUTABLE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def parse_task_states(completed):
    """Map each task to its state, from the `--json` output of the process `completed`."""
    return {name: task["state"] for name, task in json.loads(completed.stdout)["tasks"].items()}


def read_history(path="nb.ipynb"):
    return json.loads(run_nbdag("history", path, "--json").stdout)


def count_executions(task):
    return sum(run["tasks"][task]["state"] == "ran" for run in read_history() if task in run["tasks"])


def write_notebook(text, path="nb.ipynb"):
    """Write the cells in `text`. A cell that starts with `# parameters` gets that tag."""
    cells = [
        {
            "cell_type": "code",
            "id": f"cell-{index}",
            "metadata": {"tags": ["parameters"] if source.startswith("# parameters") else []},
            "source": source,
            "outputs": [],
            "execution_count": None,
        }
        for index, source in enumerate(["%load_ext nbdag", *split_cells(text)])
    ]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells}))


def wait_for_file(path, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not Path(path).exists():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def find_files_containing(text, *directories):
    paths = (path for directory in directories for path in Path(directory).rglob("*") if path.is_file())
    return [path for path in paths if text.encode() in path.read_bytes()]
