"""Time public notebooks in real kernels: with no tool, with nbdag and with cash, cold and after a restart.

ROOT holds a checkout of each repository in notebooks.tsv, in a directory named OWNER+NAME.
"""

import csv
import shutil
import sys
import warnings
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import nbformat

from benchmarks.kernel_runs import KernelRun, run_in_kernel
from benchmarks.measure import describe_machine
from benchmarks.tables import format_markdown_rows

LIST_PATH = Path(__file__).with_name("notebooks.tsv")
LOAD_CELLS = {"no tool": "pass", "nbdag": "%load_ext nbdag", "cash": "import cash\n%cash_on"}
SEED_CELL = "import random as _random, numpy as _numpy\n_random.seed(0)\n_numpy.random.seed(0)"
SETUP_CELL_COUNT = 2


class Notebook(NamedTuple):
    group: str
    repository: str
    commit: str
    path: str

    def get_checkout(self, root: Path) -> Path:
        return root / self.repository.replace("/", "+")


class ToolResult(NamedTuple):
    cold_seconds: float
    restart_seconds: float
    wrong_cell_count: int  # An output of each of these cells differed from the baseline's in either run.


class NotebookResult(NamedTuple):
    compared_cell_count: int
    baseline_seconds: float
    tools: list[ToolResult]


@click.command(help=__doc__)
@click.argument("root", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "-k", "pattern", default="", help="Only the notebooks whose group, repository or path has this text."
)
@click.option(
    "--tool", "tools", multiple=True, type=click.Choice(["nbdag", "cash"]), default=["nbdag", "cash"]
)
def main(root: Path, pattern: str, tools: Sequence[str]) -> None:
    with LIST_PATH.open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        notebooks = [
            Notebook(**row) for row in rows if pattern in "{group} {repository}/{path}".format(**row)
        ]
    if not notebooks:
        raise click.UsageError(f"no notebook in {LIST_PATH} matches {pattern!r}")
    for notebook in notebooks:
        if not (path := notebook.get_checkout(root) / notebook.path).is_file():
            raise click.UsageError(
                f"{path} is missing. Check out {notebook.repository} at {notebook.commit}."
            )
    table_rows = []
    all_results = []
    for group, members in groupby(notebooks, lambda notebook: notebook.group):
        results = {Path(notebook.path).stem: measure_notebook(notebook, root, tools) for notebook in members}
        table_rows += [_format_row(name, result) for name, result in results.items()]
        table_rows.append(_format_row(f"**{group}, total**", _sum_results(list(results.values()))))
        all_results += results.values()
    columns = [f"{tool}: {column}" for tool in tools for column in ("cold", "restart", "wrong cells")]
    print(
        describe_machine(), format_markdown_rows(["", "cells", "no tool", *columns], table_rows), sep="\n\n"
    )
    if "nbdag" in tools and _sum_results(all_results).tools[tools.index("nbdag")].wrong_cell_count:
        sys.exit("nbdag changed the output of a cell")


def measure_notebook(notebook: Notebook, root: Path, tools: Sequence[str]) -> NotebookResult:
    """Compare `tools` with the faster of two baseline runs, on the cells where those two runs agree."""
    print(f"{notebook.repository}/{notebook.path}", file=sys.stderr)
    first, second = _run_twice(notebook, root, "no tool")
    indexes = [i for i in range(SETUP_CELL_COUNT, len(first.cells)) if first.cells[i] == second.cells[i]]
    results = []
    for tool in tools:
        cold, restart = _run_twice(notebook, root, tool)
        wrong_indexes = [i for i in indexes if not first.cells[i] == cold.cells[i] == restart.cells[i]]
        for index in wrong_indexes:
            actual = restart.cells[index] if cold.cells[index] == first.cells[index] else cold.cells[index]
            print(
                f"  {tool}, cell {index}: {actual!s:.200}, expected {first.cells[index]!s:.200}",
                file=sys.stderr,
            )
        results.append(ToolResult(cold.seconds, restart.seconds, len(wrong_indexes)))
    return NotebookResult(len(indexes), min(first.seconds, second.seconds), results)


def _run_twice(notebook: Notebook, root: Path, tool: str) -> list[KernelRun]:
    """Run a copy of `notebook` in two successive kernels, which share their files and their cache."""
    checkout = notebook.get_checkout(root)
    with warnings.catch_warnings(action="ignore"):  # Some of the notebooks lack cell ids.
        cells = nbformat.read(checkout / notebook.path, 4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code" and cell.source.strip()]
    if tool == "nbdag":  # A cell that starts with another cell magic stays a plain cell.
        sources = [
            source if source.lstrip().startswith("%%") else f"%%task cell{index}\n{source}"
            for index, source in enumerate(sources, SETUP_CELL_COUNT)
        ]
    with TemporaryDirectory(prefix="nbdag-benchmark-") as directory:
        home_directory, copy = Path(directory, "home"), Path(directory, "checkout")
        home_directory.mkdir()
        shutil.copytree(checkout, copy, ignore=shutil.ignore_patterns(".git", "*.ipynb"))
        return [
            run_in_kernel([LOAD_CELLS[tool], SEED_CELL, *sources], copy / notebook.path, home_directory, seed)
            for seed in (1, 2)
        ]


def _sum_results(results: Sequence[NotebookResult]) -> NotebookResult:
    cell_counts, seconds, tools = zip(*results, strict=True)
    totals = [ToolResult(*map(sum, zip(*column, strict=True))) for column in zip(*tools, strict=True)]
    return NotebookResult(sum(cell_counts), sum(seconds), totals)


def _format_row(title: str, result: NotebookResult) -> list[str]:
    row = [title, str(result.compared_cell_count), f"{result.baseline_seconds:.1f} s"]
    for *seconds, wrong_cell_count in result.tools:
        row += [*(f"{value / result.baseline_seconds:.2f}x" for value in seconds), str(wrong_cell_count)]
    return row


if __name__ == "__main__":
    main()
