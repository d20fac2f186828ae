"""A cell's calls to a library with unobservable state are inputs of the library's later tasks."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from nbdag.analysis.source_facts import collect_source_facts
from nbdag.core.reasons.scheduling import RanInWorker
from nbdag.kernel.session import get_current_session
from nbdag.observe.code_units import CodeUnit
from nbdag.observe.configuration_log import clear_configuration_log
from nbdag.observe.extension_points import LibraryTraits, get_all_library_traits
from nbdag.observe.probable_setters import iter_called_packages

# The state is in an array, whose items no observer compares, as the state of native code would be.
LIBRARY_SOURCE = """
from array import array
_memory = array('d', [0])
def tune(level):
    previous = _memory[0]
    _memory.__setitem__(0, level / 2)
    return previous
def init(level): return tune(level)
def seedRNG(level): return tune(level)
def select(name): return _memory
def measure(): return _memory[0]
def double(level): return 2 * level
def draw(): return _memory[0]
_scale, _options, _statistics = 1, {"unit": 1}, {"calls": 0}
class Scale:
    def __init__(self, size):
        global _scale
        _scale = size * 10
class Unit:
    def __init__(self, size): _options["unit"] = size * 10
class Sample:
    def __init__(self, size): _statistics["calls"] += 1
def get_factor(): return _scale * _options["unit"]
class Probe:
    def __init__(self, size): self.size = size
    def add_to(self, other): other.size += self.size
"""
TASK = "%%task read\nout = meter.measure()"


@pytest.fixture(autouse=True)
def library(monkeypatch):
    Path("site-packages").mkdir()
    Path("site-packages/meter.py").write_text(LIBRARY_SOURCE)
    monkeypatch.syspath_prepend("site-packages")
    monkeypatch.setenv("LEVEL", "2")
    yield
    sys.modules.pop("meter", None)


def restart_and_run_all(shell):
    shell.restart()
    del sys.modules["meter"]
    clear_configuration_log()
    assert not any(output.error_name for output in shell.run_all())
    return shell.get_states()["read"]


@pytest.mark.parametrize(
    "sources",
    [
        ["previous = meter.tune(2)"],
        ["level = 2", "print(meter.tune(level))"],
        ["levels = [2]", "for level in levels:\n    assert meter.tune(level) >= 0"],
        ["def prepare():\n    return meter.tune(level)", "level = 2", "previous = prepare()"],
        ["os.environ['LEVEL'] = '2'", "previous = meter.tune(int(os.environ['LEVEL']))"],
        ["memory = meter.select('main')\nmemory[0] = 2 / (1 + 1)"],
    ],
)
def test_edited_call_reruns_task_after_restart(shell, sources):
    shell.run_all(["import meter, os", *sources, TASK])
    assert restart_and_run_all(shell) == "cached"
    shell.edit_cell("2", "6")
    assert (restart_and_run_all(shell), shell.evaluate_literal("out")) == ("ran", 3)


def test_new_call_reruns_task(shell):
    shell.run_all(["import meter", "previous = 0", TASK])
    shell.edit_cell("= 0", "= meter.tune(6)")
    assert (restart_and_run_all(shell), shell.evaluate_literal("out")) == ("ran", 3)


def test_edited_call_makes_task_stale_and_reverting_it_restores(shell):
    shell.run_all(["import meter", "previous = meter.tune(2)", TASK, "%%task double\ntwice = 2 * out"])
    shell.run_cell(shell.edit_cell("tune(2)", "tune(6)"))
    assert shell.get_states()["read"] == "stale"
    shell.run_cell("double")
    assert shell.evaluate_literal("twice") == 6
    shell.run_cell(shell.edit_cell("tune(6)", "tune(2)"))
    shell.run_cell("read")
    assert (shell.get_states()["read"], shell.evaluate_literal("out")) == ("cached", 1)


@pytest.mark.parametrize(
    "sources",
    [
        ["size = 2\nprevious = meter.tune(4)", TASK],
        ["probe = meter.Probe(2)", TASK],
        ["password = 'tr0ub4dor2'\nmemory = meter.select(password)", TASK],
        [TASK, "memory = meter.select(2)"],
    ],
)
def test_unrelated_edit_reuses_task(shell, sources):
    shell.run_all(["import meter", *sources])
    shell.edit_cell("2", "6")
    shell.run_all()
    assert shell.get_states()["read"] == "cached"
    assert restart_and_run_all(shell) == "cached"


def test_worker_result_is_accepted_after_call(shell):
    source = "%%task read parallel\nout = meter.measure()"
    shell.write_cells(["import meter", "memory = meter.select('main')", source])
    shell.run_headless()
    assert RanInWorker() in get_current_session().engine.get_status("read").notes
    assert restart_and_run_all(shell) == "cached"


@pytest.mark.parametrize("sources", [["%%task read\nhandle = meter.init(2)"], ["meter.seedRNG(2)", TASK]])
def test_task_runs_after_initializing_or_seeding(shell, sources):
    shell.run_all(["import meter", *sources])
    assert restart_and_run_all(shell) == "ran"


SETTER_TASK = "%%task setup\nprevious = meter.tune(2)"


def test_edited_setter_in_task_reruns_later_task(shell):
    shell.run_all(["import meter", SETTER_TASK, TASK])
    assert (restart_and_run_all(shell), shell.get_states()["setup"]) == ("cached", "cached")
    shell.edit_cell("2", "6")
    assert (restart_and_run_all(shell), shell.evaluate_literal("out")) == ("ran", 3)


@pytest.mark.parametrize(("later_setter", "expected"), [("pass", 11), ("previous = meter.tune(8)", 14)])
def test_restored_setter_runs_before_task_that_uses_library(shell, later_setter, expected):
    shell.run_all(["import meter", SETTER_TASK, later_setter, TASK])
    shell.edit_cell("measure()", "measure() + 10")
    assert (restart_and_run_all(shell), shell.evaluate_literal("out")) == ("ran", expected)


def test_restored_setter_runs_before_plain_cell_that_uses_library(shell):
    shell.run_all(["import meter", SETTER_TASK, TASK, "level = meter.measure()"])
    restart_and_run_all(shell)
    assert shell.evaluate_literal("level") == 1


@pytest.mark.parametrize(
    ("expression", "expected"), [("meter.tune(2)", "ran"), ("meter.select('a')", "cached")]
)
def test_last_expression_is_a_setter_only_if_its_value_is_a_scalar(shell, expression, expected):
    shell.run_all(["import meter", f"%%task read\n{expression}", "level = meter.measure()"])
    assert restart_and_run_all(shell) == expected


def test_restored_setter_does_not_run_for_other_task(shell):
    shell.run_all(["import meter", SETTER_TASK, "%%task read\nout = abs(-10)"])
    shell.edit_cell("10", "20")
    assert (restart_and_run_all(shell), shell.get_states()["setup"]) == ("ran", "cached")


@pytest.mark.parametrize("header", ["", "%%task setup\n"])
def test_result_computed_under_deleted_setter_is_not_restored(shell, header):
    shell.run_all(["import meter", f"{header}previous = meter.tune(2)", TASK])
    shell.edit_cell("meter.tune(2)", "0")
    shell.run_all()
    assert (restart_and_run_all(shell), shell.evaluate_literal("out")) == ("ran", 0)


def test_task_after_setter_does_not_run_in_worker(shell):
    source = "%%task read parallel\nout = meter.measure()"
    shell.write_cells(["import meter", "previous = meter.tune(2)", source])
    shell.run_headless()
    assert shell.evaluate_literal("out") == 1


PROGRAM_SOURCE = """
import sys; sys.path.append("site-packages")
import meter
from nbdag import Dag
dag = Dag("program")
{setup}
@dag.task
def read(previous):
    return meter.measure() + int(sys.argv[1])
print(dag.run("read"))
"""


@pytest.mark.parametrize(
    "setup",
    [
        "old = meter.tune(2)\n@dag.task\ndef previous(): return 0",
        "@dag.task\ndef previous():\n    old = meter.tune(2)\n    return 0",
    ],
)
def test_setter_in_program_is_input_of_task(setup):
    def run_program(level, offset):
        Path("program.py").write_text(PROGRAM_SOURCE.format(setup=setup.replace("2", level)))
        return float(subprocess.check_output([sys.executable, "program.py", offset], text=True))

    assert [run_program("2", "0"), run_program("6", "0"), run_program("6", "10")] == [1, 3, 13]


def test_integration_does_not_exempt_library_state():
    unit = CodeUnit(collect_source_facts(ast.parse("import rdkit; previous = rdkit.tune(2)")), {})
    assert list(iter_called_packages([unit])) == ["rdkit"]


@pytest.mark.parametrize(
    ("task_source", "expected"),
    [
        ("out = meter.measure()", "cached"),
        ("out = meter.draw()", "ran"),
        ("out = meter.measure() + next(iter(meter.draw, None))", "ran"),
    ],
)
def test_deterministic_function_of_seeded_library_is_reused(shell, monkeypatch, task_source, expected):
    traits = LibraryTraits(deterministic_pattern=r"meter\.measure$")
    monkeypatch.setitem(get_all_library_traits(), "meter", traits)
    shell.run_all(["import meter", "meter.seedRNG(2)", f"%%task read\n{task_source}"])
    assert restart_and_run_all(shell) == expected


def test_method_of_new_instance_mutates_its_argument(shell):
    shell.run_all(["import meter", "%%task read\nout = meter.Probe(1)\nmeter.Probe(2).add_to(out);"])
    assert (restart_and_run_all(shell), shell.evaluate_literal("out.size")) == ("cached", 3)


@pytest.mark.parametrize("header", ["", "%%task setup\n"])
@pytest.mark.parametrize(
    ("class_name", "expected"), [("Scale", ("ran", 60)), ("Unit", ("ran", 60)), ("Sample", ("cached", 1))]
)
def test_setting_computed_by_class_is_input_of_task(shell, header, class_name, expected):
    sources = [f"{header}instance = meter.{class_name}(2)", "%%task read\nout = meter.get_factor()"]
    shell.run_all(["import meter", *sources])
    shell.edit_cell("(2)", "(6)")
    assert (restart_and_run_all(shell), shell.evaluate_literal("out")) == expected


@pytest.mark.parametrize("header", ["", "%%task quick\n"])
def test_editing_a_call_to_a_pure_function_keeps_later_tasks(shell, header):
    shell.run_all(["import meter", f"{header}size = meter.double(3)", TASK])
    shell.edit_cell("double(3)", "double(4)")
    assert restart_and_run_all(shell) == "cached"
