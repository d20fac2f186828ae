# Written by `nbdag export`, which will not overwrite your edits. Checksum: 39c1d255b844
"""Exported from pipeline.py.

Run this file, with --help for its flags, or import it and call `dag.run()`.
"""

import asyncio
import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import nbdag
from nbdag.export.runtime.display import (
    HTML,
    Latex,
    Markdown,
    captured,
    clear_output,
    closes_figures,
    display,
)
from nbdag.export.runtime.files import run_script, set_folder, set_variable, write_file
from nbdag.export.runtime.loop import on_event_loop
from nbdag.export.runtime.shell import run_bash, run_program, run_shell, shell_lines
from nbdag.export.runtime.timing import time_it, timed
from nbdag.export.runtime.variables import UNSET, share, uses_globals

FOLDER = Path(__file__).resolve().parent  # the notebook's folder, where tasks run

sys.path.insert(0, str(FOLDER))  # for the modules beside the notebook

PARAMETERS = {
    "count": 3,
}

dag = nbdag.Dag(params=PARAMETERS, folder=FOLDER)


@dag.task(
    outputs=("numbers", "rate", "apply_rate"),
    retries=1,
    timeout="300s",
    cache="off",
)
@uses_globals
def load(count):
    global numbers, rate
    numbers = list(range(1, count + 1))
    rate = 2

    def apply_rate(value):
        return value * rate
    return numbers, rate, apply_rate


@dag.task(outputs=("rate", "numbers"))
@uses_globals
def mutate(numbers, apply_rate, rate=UNSET):
    share(globals(), numbers=numbers, rate=rate)
    return mutate_body(apply_rate)


def mutate_body(apply_rate):
    global rate
    numbers.append(10)
    rate = 5
    print("rate", apply_rate(1))
    return rate, numbers


@dag.task(map="number:numbers")
def squares(number):
    return number * number


@dag.task(branch=True)
def choose(squares):
    return "large" if sum(squares) > 100 else "small"


@dag.task(outputs=("size",), deps=["choose"])
def large():
    size = "large"
    return size


@dag.task(outputs=("size",), deps=["choose"])
def small():
    size = "small"
    return size


@dag.task(deps=["large", "small"])
def join(size, squares, logical_date):
    print("join", size, squares, logical_date.tzinfo is not None)


@dag.task(when="count > 100")
def optional():
    print("optional")


@dag.task(outputs=("shout",))
def shout(size):
    return run_bash('echo "bash $size"', size=size)


@dag.task(outputs=("doubled",))
def scripted(numbers):
    script_names = run_script("step.py", numbers=numbers)
    doubled = script_names["doubled"]
    return doubled


@dag.task()
def write_note():
    write_file("note.txt", "written\n")


@dag.task()
def shell(count, shout, doubled):
    set_variable("PIPELINE_MODE", "fast")
    run_shell(f"echo shell {count}")
    lines = shell_lines("cat note.txt")
    print("lines", list(lines), os.environ["PIPELINE_MODE"], shout, doubled)


@dag.task(plain=True)
def show_2():
    run_program("bash", "echo program\n")


@dag.task(outputs=("numbers",))
@uses_globals
def timing(numbers):
    share(globals(), numbers=numbers)
    return timing_body()


def timing_body():
    with timed():
        total = sum(numbers)
    time_it(lambda: sum(numbers), number=1, repeat=1)
    print("total", total)
    return numbers


@dag.task(outputs=("maximum",), plain=True)
def make_maximum(numbers):
    with timed():
        maximum = max(numbers)
    return maximum


@dag.task(outputs=("output",), plain=True)
def show_3():
    with captured() as output:
        print("hidden")
    return output


@dag.task()
@closes_figures
@on_event_loop
async def show(numbers, output, maximum):
    clear_output()
    display(HTML("<b>html</b>"), Markdown("*markdown*"), Latex("$x$"))
    plt.plot(numbers)
    plt.close("all")
    print("captured", output.stdout.strip(), maximum, await asyncio.sleep(0, "awaited"))


@dag.task(deps=["optional", "show"], trigger="all_done")
def finish():
    set_folder(".", quiet=True)
    print("finished", Path("note.txt").read_text().strip())


if __name__ == "__main__":
    dag.main()
