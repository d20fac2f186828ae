"""Measure the seconds that a task's prints take under `nbdag run`, against the same code without nbdag."""

import os
import pty
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import nbformat
from nbformat.v4 import new_code_cell, new_notebook

from benchmarks.measure import build_environment
from benchmarks.tables import format_markdown_rows

SOURCE = "# task: report\nline = 'x' * {length}\nfor _ in range({line_count}):\n    print(line)\n"
# Each case holds the destination, the bytes in a line and the megabytes in total.
CASES = (
    ("file", 1000, 0),
    ("file", 1000, 100),
    ("pipe", 1000, 100),
    ("file", 100, 100),
    ("pipe", 100, 100),
    ("pipe", 20, 100),
    ("terminal", 100, 10),
)


@click.command(help=__doc__)
@click.option("--repeat", type=click.IntRange(1), default=3, help="Report the median of this many passes.")
def main(repeat: int) -> None:
    rows = []
    for destination, line_bytes, megabytes in CASES:
        source = SOURCE.format(length=line_bytes - 1, line_count=megabytes * 1_000_000 // line_bytes)
        seconds = [
            median(measure_seconds(arguments, source, destination) for _ in range(repeat))
            for arguments in (["-c", source], ["-m", "nbdag", "run", "notebook.ipynb"])
        ]
        title = f"{megabytes} MB in lines of {line_bytes:,} bytes, to a {destination}"
        rows.append([title if megabytes else "no output", *(f"{value:.2f}" for value in seconds)])
    print(format_markdown_rows(["seconds, start-up included", "no nbdag", "`nbdag run`"], rows))


def measure_seconds(arguments: list[str], source: str, destination: str) -> float:
    """Return the duration of a Python process that gets `arguments`, beside a notebook of `source`."""
    with TemporaryDirectory(prefix="nbdag-benchmark-") as name:
        directory = Path(name)
        nbformat.write(new_notebook(cells=[new_code_cell(source)]), directory / "notebook.ipynb")
        with open_destination(destination, directory) as descriptor:
            start_time = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments],
                cwd=directory,
                env=build_environment(directory),
                stdout=descriptor,
                stderr=descriptor,
                check=True,
            )
            return time.perf_counter() - start_time


@contextmanager
def open_destination(destination: str, directory: Path) -> Iterator[int]:
    """Yield the descriptor of a file in `directory`, or of a pipe or a terminal that `cat` drains."""
    if destination == "file":
        with (directory / "output").open("wb") as file:
            yield file.fileno()
        return
    reader, writer = os.pipe() if destination == "pipe" else pty.openpty()
    with subprocess.Popen(["cat"], stdin=reader, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        os.close(reader)
        try:
            yield writer
        finally:
            os.close(writer)


if __name__ == "__main__":
    main()
