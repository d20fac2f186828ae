"""Executes cells in a new kernel, and reduces their outputs to what can be compared between tools."""

import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_notebook

from benchmarks.measure import TIMEOUT_SECONDS, build_environment

ADDRESS_PATTERN = re.compile(r"0x[\da-f]{6,}")
TIMING_PATTERN = re.compile(r"^(CPU times|Wall time|The slowest run).*\n?|^.* per loop .*\n?", re.MULTILINE)


class CellSummary(NamedTuple):
    stdout: str
    displayed_texts: tuple[str, ...]
    image_count: int
    error_names: tuple[str, ...]


class KernelRun(NamedTuple):
    seconds: float  # The time runs from the first cell's request to the last cell's reply.
    cells: list[CellSummary]


def run_in_kernel(
    sources: Sequence[str],
    notebook_path: Path,
    home_directory: Path,
    hash_seed: int,
    is_interactive: bool = False,
) -> KernelRun:
    """Save `sources` at `notebook_path` and execute them in order, continuing after an error.

    If `is_interactive`, the requests allow input, as an editor's do.
    """
    notebook = new_notebook(cells=list(map(new_code_cell, sources)))
    nbformat.write(notebook, notebook_path)
    environment = build_environment(home_directory) | {
        "JPY_SESSION_NAME": str(notebook_path),
        "PYTHONHASHSEED": str(hash_seed),
        "OMP_NUM_THREADS": "1",
    }
    timestamps: list[float] = []

    def record_time(**_):
        timestamps.append(time.perf_counter())

    def configure_client(**_):
        client.kc.allow_stdin = is_interactive

    client = NotebookClient(
        notebook,
        # Without a directory of kernel specifications, the kernel runs this interpreter.
        km=AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[])),
        allow_errors=True,
        timeout=TIMEOUT_SECONDS,
        on_cell_start=configure_client,
        on_cell_execute=record_time,
        on_cell_executed=record_time,
    )
    client.execute(cwd=notebook_path.parent, env=environment, stderr=subprocess.DEVNULL, cleanup_kc=True)
    return KernelRun(timestamps[-1] - timestamps[0], list(map(_summarize_cell, notebook.cells)))


def _summarize_cell(cell: NotebookNode) -> CellSummary:
    outputs = [output for output in cell.outputs if not _is_status_output(output)]
    bundles = [output.data for output in outputs if "data" in output]
    return CellSummary(
        _remove_volatile_text("".join(output.text for output in outputs if output.get("name") == "stdout")),
        tuple(_remove_volatile_text(bundle.get("text/plain", "")) for bundle in bundles),
        sum("image/png" in bundle or "image/svg+xml" in bundle for bundle in bundles),
        tuple(output.ename for output in outputs if output.output_type == "error"),
    )


def _is_status_output(output: NotebookNode) -> bool:
    """Return whether `output` is a status line of nbdag or a badge of cash."""
    return "nbdag" in output.get("metadata", {}) or "cash" in output.get("data", {}).get("text/html", "")


def _remove_volatile_text(text: str) -> str:
    return ADDRESS_PATTERN.sub("0x", TIMING_PATTERN.sub("", text))
