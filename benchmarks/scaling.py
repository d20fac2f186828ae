"""Measure costs that must not grow with the files that other tasks read, or with the cells below a task."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import build_environment
from benchmarks.tables import format_markdown_rows

# This program prints the median milliseconds of a cell, after the cells of `setup`.
SHELL_PROGRAM = """
import statistics, time
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config({{'HistoryManager': {{'enabled': False}}}}))
def run_cell(cell_id, source):
    start_seconds = time.process_time()
    shell.run_cell(source, store_history=True, cell_id=cell_id).raise_error()
    return time.process_time() - start_seconds
for index, source in enumerate(['%load_ext nbdag', *({setup})]):
    run_cell(f'cell{{index}}', source)
print('\\n', 1000 * statistics.median(run_cell({cell_id!r}, {source}) for step in range(40)))
"""
READER = "%%task read\nimport glob\ntotal = sum(len(open(path).read()) for path in glob.glob('data/*'))"
CELL_COUNT_PAST_LIMIT = 1_000_000


def run_python(directory: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    environment = build_environment(Path(directory))
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, check=False
    )


def measure_cell(directory: str, setup: str, cell_id: str, source: str) -> str:
    """`setup` and `source` are expressions. `source` may use `step`, which counts the repetitions."""
    process = run_python(directory, "-c", SHELL_PROGRAM.format(setup=setup, cell_id=cell_id, source=source))
    process.check_returncode()
    return f"{float(process.stdout.split()[-1]):.2f}"


def measure_cell_after_reader(file_count: int) -> str:
    with TemporaryDirectory() as directory:
        Path(directory, "data").mkdir()
        for index in range(file_count):
            Path(directory, "data", str(index)).write_text("1")
        return measure_cell(directory, repr([READER]), "sum", repr("1 + 1"))


def measure_early_task(task_count: int, is_edited: bool) -> str:
    """Execute again the second of `task_count` tasks that each rebind `x`."""
    setup = f"f'%%task t{{i}}\\nx = {{\"x + 1\" if i else 0}}' for i in range({task_count})"
    source = "f'%%task t1\\nx = x + {step + 2}'" if is_edited else repr("%%task t1\nx = x + 1")
    with TemporaryDirectory() as directory:
        return measure_cell(directory, setup, "cell2", source)


def measure_refusal(*arguments: str) -> str:
    """Return the milliseconds that a command takes to refuse a percent file, start-up included."""
    with TemporaryDirectory() as directory:
        Path(directory, "huge.py").write_text("# %%\nx = 1\n" * CELL_COUNT_PAST_LIMIT)
        start_seconds = time.perf_counter()
        process = run_python(directory, "-m", "nbdag", *arguments)
        milliseconds = 1000 * (time.perf_counter() - start_seconds)
    return (
        f"{milliseconds:,.0f}" if process.returncode and "is limited to" in process.stderr else "not refused"
    )


def main() -> None:
    rows = [
        [f"`1 + 1` after a task that read {count:,} files", measure_cell_after_reader(count)]
        for count in (10, 10_000)
    ]
    rows += [
        [
            f"an early task, {state}, above {count:,} that rebind its variable",
            measure_early_task(count, state == "edited"),
        ]
        for state in ("unchanged", "edited")
        for count in (300, 3000)
    ]
    rows += [
        [
            f"`nbdag {command}` refuses {CELL_COUNT_PAST_LIMIT:,} cells",
            measure_refusal(command, "huge.py", *options),
        ]
        for command, options in (("run", ()), ("convert", ("-o", "huge.ipynb")))
    ]
    print(format_markdown_rows(["", "ms"], rows))


if __name__ == "__main__":
    main()
