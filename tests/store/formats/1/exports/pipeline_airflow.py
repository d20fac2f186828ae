# Written by `nbdag export`, which will not overwrite your edits. Checksum: 16b4267be654
"""Exported from pipeline.py.

Put this file in Airflow's DAG folder. Airflow's environment needs nbdag.
"""

import asyncio
import os
import sys
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import matplotlib.pyplot as plt
from airflow.sdk import DAG
from nbdag.export.airflow.pipeline import Pipeline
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
from nbdag.export.runtime.variables import share, uses_globals

FOLDER = Path(__file__).resolve().parent  # the notebook's folder, where tasks run

sys.path.insert(0, str(FOLDER))  # for the modules beside the notebook

PARAMETERS = {
    "count": 3,
}

dag = DAG(
    "pipeline",
    schedule="0 6 * * *",
    start_date=datetime(2000, 1, 1, tzinfo=ZoneInfo("Europe/Paris")),
    catchup=False,
    max_active_runs=1,
    doc_md=__doc__,
    params=PARAMETERS,
)
pipeline = Pipeline(dag, FOLDER)


@pipeline.task(
    outputs=("numbers", "rate", "apply_rate"),
    retries=1,
    retry_delay=timedelta(seconds=0),
    execution_timeout=timedelta(seconds=300),
)
@uses_globals
def load(count):
    global numbers, rate
    numbers = list(range(1, count + 1))
    rate = 2

    def apply_rate(value):
        return value * rate
    return numbers, rate, apply_rate


@pipeline.task(outputs=("rate", "numbers"), after=["load"])
@uses_globals
def mutate(numbers, apply_rate, rate):
    share(globals(), numbers=numbers, rate=rate)
    return mutate_body(apply_rate)


def mutate_body(apply_rate):
    global rate
    numbers.append(10)
    rate = 5
    print("rate", apply_rate(1))
    return rate, numbers


@pipeline.task(after=["mutate"], map="numbers")
def squares(number):
    return number * number


@pipeline.task(after=["squares"], branch=["large", "small"])
def choose(squares):
    return "large" if sum(squares) > 100 else "small"


@pipeline.task(outputs=("size",), after=["choose"], needs=[["choose chose large"]])
def large():
    size = "large"
    return size


@pipeline.task(outputs=("size",), after=["choose"], needs=[["choose chose small"]])
def small():
    size = "small"
    return size


@pipeline.task(
    after=["squares", "large", "small"],
    needs=[
        ["large", "choose chose small"],
        ["small", "choose chose large"],
        ["small", "large"],
    ],
    trigger_rule="none_failed_min_one_success",
)
def join(size, squares, logical_date):
    print("join", size, squares, logical_date.tzinfo is not None)


@pipeline.task(when=lambda count: count > 100)
def optional():
    print("optional")


@pipeline.task(
    after=["large", "small"],
    needs=[["small", "large"]],
    trigger_rule="none_failed_min_one_success",
)
def shout(size):
    return run_bash('echo "bash $size"', size=size)


@pipeline.task(
    outputs=("doubled",),
    after=["mutate", "shout"],
    trigger_rule="none_failed_min_one_success",
)
def scripted(numbers):
    script_names = run_script("step.py", numbers=numbers)
    doubled = script_names["doubled"]
    return doubled


@pipeline.task(after=["scripted"])
def write_note():
    write_file("note.txt", "written\n")


@pipeline.task(after=["shout", "scripted", "write_note"])
def shell(count, shout, doubled):
    set_variable("PIPELINE_MODE", "fast")
    run_shell(f"echo shell {count}")
    lines = shell_lines("cat note.txt")
    print("lines", list(lines), os.environ["PIPELINE_MODE"], shout, doubled)


@pipeline.task(after=["shell"], trigger_rule="none_failed")
def show_2():
    run_program("bash", "echo program\n")


@pipeline.task(
    outputs=("numbers",),
    after=["mutate", "shell"],
    trigger_rule="none_failed_min_one_success",
)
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


@pipeline.task(outputs=("maximum",), after=["timing"])
def make_maximum(numbers):
    with timed():
        maximum = max(numbers)
    return maximum


@pipeline.task(outputs=("output",), after=["shell"], trigger_rule="none_failed")
def show_3():
    with captured() as output:
        print("hidden")
    return output


@pipeline.task(after=["timing", "make_maximum", "show_3"])
@closes_figures
@on_event_loop
async def show(numbers, output, maximum):
    clear_output()
    display(HTML("<b>html</b>"), Markdown("*markdown*"), Latex("$x$"))
    plt.plot(numbers)
    plt.close("all")
    print("captured", output.stdout.strip(), maximum, await asyncio.sleep(0, "awaited"))


@pipeline.task(after=["optional", "show_2", "show"], trigger_rule="all_done")
def finish():
    set_folder(".", quiet=True)
    print("finished", Path("note.txt").read_text().strip())
