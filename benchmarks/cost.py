"""Measure peak memory and CPU time against the same cells without nbdag."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import nbformat
from nbformat.v4 import new_code_cell, new_notebook

from benchmarks.kernel_runs import run_in_kernel
from benchmarks.measure import build_environment
from benchmarks.object_cases import OBJECT_CASES
from benchmarks.tables import format_markdown_rows

HEADERS = {"plain cells": "", "tasks": "%%task c{index}\n", "`cache=off`": "%%task c{index} cache=off\n"}
FRAME = "df = pd.DataFrame(np.random.default_rng(0).random(({row_count}, 8)), copy=False)"
MEMORY_STEPS = {
    "rebind": ["df = df * 1.5"],
    "result": ["df = df * 1.5\ndf"],
    "mutate": ["df *= 1.5"],
    "both": ["df[0] = df[0] * 2", "df = df * 1.5"],
    "dict": ["box['df'] = box['df'] * 1.5"],
}
START_PROBE = "import time\nstart_seconds = time.process_time()"
END_PROBE = """print(
    'cost',
    next(int(line.split()[1]) / 1024 for line in open('/proc/self/status') if line.startswith('VmHWM')),
    time.process_time() - start_seconds,
)"""
SPIN = "for _ in range({}):\n    pass\n"
SPINS_PER_SECOND = 50_000_000

kernel_option = click.option(
    "--kernel", "in_kernel", is_flag=True, help="Use an interactive kernel instead of `nbdag run`."
)


class Cost(NamedTuple):
    peak_mebibytes: float
    cpu_seconds: float  # The first cell is excluded.


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("memory", help="Print the peak memory in MiB of steps that transform one frame.")
@click.argument("cases", nargs=-1, type=click.Choice(list(MEMORY_STEPS)))
@click.option("--megabytes", default=16)
@click.option("--steps", "step_count", default=50)
@kernel_option
def report_memory(cases: tuple[str, ...], megabytes: int, step_count: int, in_kernel: bool) -> None:
    frame = FRAME.format(row_count=megabytes * 1_000_000 // 64)
    rows = []
    for name in cases or MEMORY_STEPS:
        producer = f"{frame}\nbox = {{'df': df}}\ndel df" if name == "dict" else frame
        cells = [
            "import numpy as np, pandas as pd",
            producer,
            *(MEMORY_STEPS[name] * step_count)[:step_count],
        ]
        costs = [measure_cells(cells, header, in_kernel)[0] for header in (None, *HEADERS.values())]
        rows.append([name, *(f"{cost.peak_mebibytes:,.0f}" for cost in costs)])
    print(format_markdown_rows(["peak memory, MiB", "no nbdag", *HEADERS], rows))


@main.command("objects", help="Print the CPU seconds to produce and use a value of many small objects.")
@click.argument("cases", nargs=-1, type=click.Choice(list(OBJECT_CASES)))
@click.option("--producer-seconds", default=0.0, help="Add about this much work to the producer.")
@click.option("--reader-seconds", default=0.0, help="Add about this much work to the reader.")
@kernel_option
def report_objects(
    cases: tuple[str, ...], producer_seconds: float, reader_seconds: float, in_kernel: bool
) -> None:
    producer_work, reader_work = (
        SPIN.format(int(seconds * SPINS_PER_SECOND)) if seconds else ""
        for seconds in (producer_seconds, reader_seconds)
    )
    rows = []
    for name in cases or OBJECT_CASES:
        case = OBJECT_CASES[name]
        cells = [case.definitions, f"{producer_work}value = {case.producer}", reader_work + case.reader]
        costs = measure_cells(cells, None, in_kernel) + measure_cells(cells, HEADERS["tasks"], in_kernel, 2)
        rows.append([case.title, *(f"{cost.cpu_seconds:.2f}" for cost in costs)])
    print(format_markdown_rows(["CPU seconds", "no nbdag", "cold", "after a restart"], rows))


def measure_cells(cells: list[str], header: str | None, in_kernel: bool, run_count: int = 1) -> list[Cost]:
    """Run `cells` in `run_count` successive processes. If `header` is None, nbdag is not used."""
    bodies = [(header or "").format(index=index) + cell for index, cell in enumerate(cells[1:])]
    sources = [f"{cells[0]}\n{START_PROBE}", *bodies, END_PROBE]
    with TemporaryDirectory(prefix="nbdag-benchmark-") as directory:
        outputs = [
            _run_cells(sources, Path(directory), header is not None, in_kernel) for _ in range(run_count)
        ]
    return [Cost(*map(float, output.rpartition("cost ")[2].split())) for output in outputs]


def _run_cells(sources: list[str], directory: Path, uses_nbdag: bool, in_kernel: bool) -> str:
    """Return the standard output, at least that of the last cell."""
    path = directory / "notebook.ipynb"
    if in_kernel:
        load_cell = "%load_ext nbdag" if uses_nbdag else "pass"
        run = run_in_kernel([load_cell, *sources], path, directory, hash_seed=0, is_interactive=True)
        return run.cells[-1].stdout
    nbformat.write(new_notebook(cells=list(map(new_code_cell, sources))), path)
    arguments = ["-m", "nbdag", "run", str(path)] if uses_nbdag else ["-c", "\n".join(sources)]
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        env=build_environment(directory),
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        raise click.ClickException(f"the cells failed:\n{process.stderr}")
    return process.stdout


if __name__ == "__main__":
    main()
