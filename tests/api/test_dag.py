"""Tests of the decorator API."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import nbdag
from nbdag.core.requests import RunMode, RunRequest
from tests.support.command_line import run_command

PROGRAM = """
import sys, nbdag
RATE = {rate}
def helper(x): return x * RATE
dag = nbdag.Dag()
@dag.task()
def base(start=2): return start
@dag.task(final=True)
def scaled(base): return helper(base)
print(dag.run(), *(dag[name].state for name in dag), "IPython" in sys.modules or "pandas" in sys.modules)
"""


def test_results_persist_across_processes_until_global_changes(tmp_path):
    def run_program(rate):
        (tmp_path / "program.py").write_text(PROGRAM.format(rate=rate))
        return subprocess.run(
            [sys.executable, "program.py"], capture_output=True, text=True, check=True
        ).stdout

    assert [run_program(3), run_program(3), run_program(4)] == [
        "6 ran ran False\n",
        "6 cached cached False\n",
        "8 cached ran False\n",
    ]


def test_repr_counts_task_states():
    dag = nbdag.Dag()
    assert repr(dag) == "<Dag: no tasks>"
    for name in "ab":
        dag.task(name=name)(lambda: 1)
    dag.run("a")
    assert repr(dag) == "<Dag: 1 pending · 1 ran>"


def test_visualize_renders_without_graphviz_executable(monkeypatch):
    monkeypatch.setenv("PATH", "")
    dag = nbdag.Dag()
    dag.task(name="only")(lambda: 1)
    assert "only</text>" in dag.visualize()._repr_mimebundle_()["image/svg+xml"]


def test_run_uses_parameter_defaults_and_returns_final_results():
    dag = nbdag.Dag()

    @dag.task(final=True)
    def top(scores, count=2):
        return sorted(scores)[-count:]

    @dag.task(final=True)
    def scores():
        return [3, 1, 2]

    assert dag.run() == ([2, 3], [3, 1, 2])
    assert dag.run("top", params={"count": 1}) == [3]
    assert (dag["top"].deps, top([5, 4], 1)) == (["scores"], [5])
    assert list(dag.status().state) == ["cached", "ran"]


def test_tasks_created_in_loop_differ_by_closure():
    def build_dag(factor):
        dag = nbdag.Dag()
        for n in range(3):
            dag.task(name=f"times_{n}", final=True)(lambda n=n: n * factor)
        return dag

    assert (build_dag(2).run(), build_dag(3).run()) == ((0, 2, 4), (0, 3, 6))


def test_order_only_edges_survive_add_subdag_and_are_visualized(capsys):
    dag, other = nbdag.Dag(), nbdag.Dag("other")
    c, b, a = (other.task(name=name)(lambda name=name: print(name)) for name in "cba")
    a >> [b, c]
    [b] >> c
    dag.add_subdag(other)
    assert (dag.run(), capsys.readouterr().out) == (None, "a\nb\nc\n")
    assert dag.visualize().source.count("->") == 3
    with pytest.raises(nbdag.NbdagError, match="both Dags have a task"):
        dag.add_subdag(other)


def test_plain_function_always_runs_and_is_not_stored(nbdag_home):
    dag = nbdag.Dag()
    dag.task(name="word", plain=True)(lambda: "zebra"[::-1])
    dag.task(name="size")(lambda word: len(word))
    assert (dag.run("size"), dag.run("size"), list(dag)) == (5, 5, ["size"])
    assert not any(b"arbez" in file.read_bytes() for file in nbdag_home.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("tasks", "run_arguments", "message"),
    [
        ({"a": lambda b: 1, "b": lambda a: 1}, {}, "wait for each other: . → . → ."),
        ({"load": lambda: 1, "b": lambda laod: 1}, {}, "Did you mean 'load'?"),
        ({"a": lambda count=1: 1}, {"params": {"cuont": 2}}, "Did you mean 'count'?"),
        ({"a": lambda: 1}, {"start": "b"}, "there is no task 'b'"),
        ({"a": lambda: 1}, {"jobs": 0}, "1 or more"),
    ],
)
def test_usage_error_names_its_cause(tasks, run_arguments, message):
    dag = nbdag.Dag()
    for name, function in tasks.items():
        dag.task(name=name)(function)
    with pytest.raises(nbdag.NbdagError, match=message):
        dag.run(**run_arguments)


def test_run_handles_chain_of_ten_thousand_tasks():
    dag = nbdag.Dag(params={"t0": 0})
    for n in range(10_000, 0, -1):
        dag.task(name=f"t{n}")(eval(f"lambda t{n - 1}: t{n - 1} + 1"))
    assert dag.run("t10000") == 10_000


def test_dags_run_on_threads_and_nested():
    def run_nested_dags(n):
        outer, inner = nbdag.Dag(f"outer{n}"), nbdag.Dag(f"inner{n}")
        inner.task(name="text")(lambda: str(n))
        outer.task(name="twice")(lambda: inner.run("text") * 2)
        return outer.run("twice")

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run_nested_dags, range(8))) == [str(n) * 2 for n in range(8)]


def test_async_function_is_awaited():
    dag = nbdag.Dag()

    @dag.task(final=True)
    async def later():
        return 1

    assert dag.run() == 1


LOGGING_PROGRAM = """
import logging, sys, nbdag

dag = nbdag.Dag()

@dag.task
def level():
    return logging.getLogger().level

def main(verbosity):
    if verbosity == "loud":
        logging.basicConfig(level=10)
    print(dag.run("level"), dag["level"].state)

main(sys.argv[1])
"""


def test_library_configuration_of_program_invalidates_tasks(tmp_path):
    (tmp_path / "program.py").write_text(LOGGING_PROGRAM)
    outputs = [
        run_command(sys.executable, "program.py", verbosity).stdout for verbosity in ("loud", "loud", "quiet")
    ]
    assert outputs == ["10 ran\n", "10 cached\n", "30 ran\n"]


SETTINGS_PROGRAM = """
import logging, sys
import nbdag

settings = {"verbosity": sys.argv[1], "label": sys.argv[2]}
if settings["verbosity"] == "loud":
    logging.basicConfig(level=logging.DEBUG)
dag = nbdag.Dag()

@dag.task
def level():
    return logging.getLogger().level

print(dag.run("level"), dag["level"].state)
"""


def test_conditional_configuration_depends_only_on_the_item_that_is_read(tmp_path):
    (tmp_path / "program.py").write_text(SETTINGS_PROGRAM)
    outputs = [
        run_command(sys.executable, "program.py", *arguments).stdout
        for arguments in (("loud", "a"), ("loud", "b"), ("quiet", "b"))
    ]
    assert outputs == ["10 ran\n", "10 cached\n", "30 ran\n"]


def build_split_dag():
    dag = nbdag.Dag()

    @dag.task(outputs=["left", "right"])
    def split():
        return [1], [2]

    @dag.task
    def whole(split, left):
        return split[0] is left, split[1].copy()

    @dag.task
    def grow(right):
        right.append(3)

    return dag


def test_result_of_multiple_outputs_aliases_the_outputs():
    for state in ("ran", "cached"):
        dag = build_split_dag()
        assert dag.run("split", "whole", "grow") == (([1], [2]), (True, [2]), None)
        assert [dag[name].state for name in dag] == [state] * 3


def test_result_of_multiple_outputs_can_be_pinned_and_verified():
    dag = build_split_dag()
    dag.run("split")
    report = dag.run_request(RunRequest(("split",), mode=RunMode.VERIFY))
    assert [result[1:3] for result in report.verification_results] == [("left", "same"), ("right", "same")]
    dag.pin("split")
    assert build_split_dag().run("split") == ([1], [2])


class PrintsWhenLoaded:
    def __getstate__(self):
        return "loaded"

    def __setstate__(self, state):
        print(state)


def test_outputs_are_loaded_lazily(capsys):
    for _ in range(2):
        capsys.readouterr()  # the first run loads the value to verify its round trip
        dag = nbdag.Dag()
        dag.task(lambda: (PrintsWhenLoaded(), 1), name="make", outputs=["thing", "size"])
        assert dag.run(dag.task(lambda thing: type(thing).__name__, name="read")) == "PrintsWhenLoaded"
    assert (dag["make"].state, capsys.readouterr().out) == ("cached", "")
    thing, size = dag["make"].result
    assert (type(thing), size, capsys.readouterr().out) == (PrintsWhenLoaded, 1, "loaded\n")
