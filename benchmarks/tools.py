"""Generates, for each tool, the code that its user would write for a workload."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from textwrap import indent
from typing import Any

from benchmarks.workloads import Phase, Query, Task

DefinitionBuilder = Callable[[Phase], list[str]]
QueryBuilder = Callable[[Phase, Query], str]


@dataclass(frozen=True)
class Tool:
    label: str
    setup: tuple[str, ...]  # untimed; the first element imports the tool
    define: DefinitionBuilder
    build_query: QueryBuilder
    notebook: bool = False
    close: str = ""  # runs after the last query
    prepare: DefinitionBuilder = lambda _: []  # untimed

    def build_job(self, phase: Phase) -> dict[str, Any]:
        """Return the input of probe.py. A `phase` without tasks measures the import of the tool."""
        job = {"notebook": self.notebook, "setup": [], "define": [], "close": ""}
        if not phase.tasks:
            return job | {"queries": ["\n".join([*self.setup[:1], "answer = True"])]}
        return job | {
            "setup": [*self.setup, phase.imports, *self.prepare(phase)],
            "define": self.define(phase),
            "queries": [self.build_query(phase, query) for query in phase.queries],
            "close": self.close,
        }


def format_function(task: Task, decorator: str = "") -> str:
    inputs = ", ".join(f"{name}: object" for name in task.inputs)  # Hamilton needs annotations
    body = indent(f"{task.before}\nreturn {task.value}".strip(), "    ")
    return f"{decorator}\ndef {task.name}({inputs}) -> object:\n{body}\n".lstrip()


def make_function_builder(decorator: str = "", prologue: str = "", epilogue: str = "") -> DefinitionBuilder:
    """Return a builder of one function per task. `decorator` may refer to `{task}`."""
    return lambda phase: [
        prologue,
        *(format_function(task, decorator.format(task=task)) for task in phase.tasks),
        epilogue,
    ]


def make_cell_builder(header: str = "") -> DefinitionBuilder:
    return lambda phase: [
        "\n".join(filter(None, [header.format(task.name), task.before, f"{task.name} = {task.value}"]))
        for task in phase.tasks
    ]


def make_query_builder(template: str) -> QueryBuilder:
    return lambda _, query: "answer = " + query.read.format(template.format(query.target, query.params))


def make_call_builder(parallel_code: str = "") -> QueryBuilder:
    """Return a builder of direct calls. `parallel_code` maps `callables` and `argument` to `results`."""

    def build_source(phase: Phase, query: Query) -> str:
        tasks = phase.list_required_tasks(query.target)
        parallel_tasks = [task for task in tasks if task.parallel and parallel_code]
        lines = [f"_{name} = {value}" for name, value in query.params.items()]
        for task in tasks:
            inputs = ", ".join(f"_{name}" for name in task.inputs)
            if task not in parallel_tasks:
                lines.append(f"_{task.name} = {task.name}({inputs})")
            elif task is parallel_tasks[0]:
                lines.append(f"callables = [{', '.join(task.name for task in parallel_tasks)}]")
                lines += [f"argument = {inputs}", parallel_code]
                lines.append(", ".join(f"_{task.name}" for task in parallel_tasks) + " = results")
        return "\n".join([*lines, "answer = " + query.read.format(f"_{query.target}")])

    return build_source


def build_pickle_stages(phase: Phase) -> list[str]:
    """Cache each stage in a lazily read file, named by a hash of its code and its ancestors' code."""
    stages = {
        task.name: (
            hashlib.sha256(repr(phase.list_required_tasks(task.name)).encode()).hexdigest(),
            task.inputs,
        )
        for task in phase.tasks
    }
    return make_function_builder(prologue=f"STAGES = {stages!r}", epilogue=FETCH)(phase)


def build_pipefunc_pipeline(phase: Phase) -> list[str]:
    names = ", ".join(task.name for task in phase.tasks)
    cache = "cache_type='disk', cache_kwargs={'cache_dir': 'cache', 'with_lru_cache': False}"
    epilogue = f"pipeline = pipefunc.Pipeline([{names}], {cache})"
    return make_function_builder("@pipefunc.pipefunc({task.name!r}, cache=True)", epilogue=epilogue)(phase)


def build_hamilton_cells(phase: Phase) -> list[str]:
    cells = [format_function(task, f"%%incr_cell_to_module flow {i}") for i, task in enumerate(phase.tasks)]
    return [*cells, HAMILTON.format("flow")]


def write_marimo_notebook(phase: Phase) -> list[str]:
    """Save a marimo notebook that has one cell for each task and each query, and caches every cell."""
    tasks = [f"{task.before}\n{task.name} = {task.value}".strip() for task in phase.tasks]
    answers = [f"answer{i} = {query.read.format(query.target)}" for i, query in enumerate(phase.queries)]
    cells = filter(None, [phase.imports, *tasks, *answers])
    text = MARIMO_HEADER + "".join(
        f"@app.cell\ndef _():\n{indent(cell, '    ')}\n    return\n" for cell in cells
    )
    return [f"pathlib.Path('notebook.py').write_text({text!r})"]


def build_marimo_query(phase: Phase, query: Query) -> str:
    index = phase.queries.index(query)
    run = "" if index else "from notebook import app\nvariables = app.run()[1]\n"
    return f"{run}answer = variables['answer{index}']"


def make_notebook_writer(*commands: str) -> DefinitionBuilder:
    """Save the cells as a notebook whose last cell writes the answer to a file, then run `commands`."""

    def prepare(phase: Phase) -> list[str]:
        answer = f"# task: report\npathlib.Path('answer').write_text(str({phase.queries[0].target}))"
        sources = [f"import pathlib\n{phase.imports}", *make_cell_builder("# task: make_{}")(phase), answer]
        text = "".join(f"# %%\n{source_code}\n\n" for source_code in sources)
        return [f"pathlib.Path('notebook.py').write_text({text!r})", *commands]

    return prepare


def make_program_runner(*argv: str, start: str) -> QueryBuilder:
    run = f"sys.argv = {list(argv)}\ntry:\n    {start}\nexcept SystemExit as end:\n    assert not end.code"
    return lambda *_: f"{run}\nanswer = int(pathlib.Path('answer').read_text())"


FETCH = """def fetch(name):
    path, inputs = STAGES[name]
    if os.path.exists(path):
        with open(path, 'rb') as file:
            return pickle.load(file)
    value = globals()[name](*map(fetch, inputs))
    with open(path, 'wb') as file:
        pickle.dump(value, file, protocol=5)
    return value"""
MARIMO_HEADER = """# /// script
# [tool.marimo.runtime]
# cache_cells = true
# ///
import marimo
app = marimo.App()
"""
FORK = """with ProcessPoolExecutor(2, multiprocessing.get_context('fork')) as pool:
    results = list(pool.map(call_by_index, range(len(callables))))"""
LOKY = "results = joblib.Parallel(n_jobs=2)(joblib.delayed(callable_)(argument) for callable_ in callables)"
DASK = """client = globals().get('client') or Client(LocalCluster(
    n_workers=2, threads_per_worker=1, processes=True, host='127.0.0.1',
    dashboard_address='127.0.0.1:0', scheduler_kwargs={'dashboard': False}))
argument = argument if isinstance(argument, int) else client.scatter(argument, hash=False, direct=True)
results = client.gather([client.submit(callable_, argument, pure=False) for callable_ in callables])"""
HAMILTON = "graph = driver.Builder().with_modules({}).with_cache(path='cache').build()"
HAMILTON_SETUP = "import sys\nfrom hamilton import driver\nsys.setrecursionlimit(100_000)"
# Hamilton's default frame hash iterates over rows in Python, which takes minutes at this size.
FAST_HASH = """import hashlib, pandas
from hamilton.caching.fingerprinting import hash_value
@hash_value.register(pandas.DataFrame)
def _frame_hash(frame, *args, **kwargs):
    return hashlib.sha256(pandas.util.hash_pandas_object(frame).to_numpy()).hexdigest()"""
HAMILTON_QUERY = make_query_builder("graph.execute([{0!r}])[{0!r}]")
NBDAG = make_function_builder("@dag.task(parallel={task.parallel})", prologue="dag = nbdag.Dag()")
PROGRAM_SETUP = ("import pathlib, runpy, subprocess, sys",)
EXPORT = "subprocess.run([sys.executable, *'-m nbdag export notebook.py -o script.py'.split()], check=True)"

TOOLS = {
    "plain": Tool("no cache", (), make_function_builder(), make_call_builder()),
    "ipython": Tool("plain cells", (), make_cell_builder(), make_query_builder("{0}"), notebook=True),
    "fork": Tool(
        "two forks",
        ("import multiprocessing\nfrom concurrent.futures import ProcessPoolExecutor",),
        make_function_builder(epilogue="def call_by_index(k):\n    return callables[k](argument)"),
        make_call_builder(FORK),
    ),
    "pickle": Tool("pickle", ("import os, pickle",), build_pickle_stages, make_query_builder("fetch({0!r})")),
    "joblib": Tool(
        "joblib",
        ("import joblib",),
        make_function_builder("@memory.cache", "memory = joblib.Memory('cache', verbose=0)"),
        make_call_builder(),
    ),
    "marimo": Tool(
        "marimo",
        ("import marimo",),
        make_function_builder("@marimo.persistent_cache(save_path='cache')"),
        make_call_builder(),
    ),
    "marimo-cells": Tool(
        "marimo `cache_cells`",
        ("import marimo", "import pathlib"),
        lambda _: [],
        build_marimo_query,
        prepare=write_marimo_notebook,
    ),
    "joblib-pool": Tool("joblib", ("import joblib",), make_function_builder(), make_call_builder(LOKY)),
    "dask": Tool(
        "Dask",
        ("from distributed import Client, LocalCluster",),
        make_function_builder(),
        make_call_builder(DASK),
        close="cluster = client.cluster\nclient.close()\ncluster.close()",
    ),
    "hamilton": Tool(
        "Hamilton",
        (HAMILTON_SETUP, FAST_HASH),
        make_function_builder(epilogue=HAMILTON.format("sys.modules[__name__]")),
        HAMILTON_QUERY,
    ),
    "hamilton-cells": Tool(
        "Hamilton",
        ("%load_ext hamilton.plugins.jupyter_magic", HAMILTON_SETUP),
        build_hamilton_cells,
        HAMILTON_QUERY,
        notebook=True,
    ),
    "pipefunc": Tool(
        "pipefunc", ("import pipefunc",), build_pipefunc_pipeline, make_query_builder("pipeline({0!r})")
    ),
    "cash": Tool(
        "cash",
        ("%load_ext cash", "%cash_on", "%cash_persist on"),
        make_cell_builder(),
        make_query_builder("{0}"),
        notebook=True,
    ),
    "nbdag": Tool("nbdag `Dag`", ("import nbdag",), NBDAG, make_query_builder("dag.run({0!r})")),
    "nbdag-pool": Tool(
        "nbdag", ("import nbdag",), NBDAG, make_query_builder("dag.run({0!r}, params={1}, jobs=2)")
    ),
    "nbdag-cells": Tool(
        "nbdag `%%task`",
        ("%load_ext nbdag",),
        make_cell_builder("%%task make_{}"),
        make_query_builder("{0}"),
        notebook=True,
    ),
    "nbdag-cli": Tool(
        "`nbdag run`",
        PROGRAM_SETUP,
        lambda _: [],
        make_program_runner(
            "nbdag", "run", "notebook.py", start="runpy.run_module('nbdag', run_name='__main__')"
        ),
        prepare=make_notebook_writer(),
    ),
    "nbdag-script": Tool(
        "exported script",
        PROGRAM_SETUP,
        lambda _: [],
        make_program_runner("script.py", start="runpy.run_path('script.py', run_name='__main__')"),
        prepare=make_notebook_writer("pathlib.Path('script.py').unlink(missing_ok=True)", EXPORT),
    ),
}
