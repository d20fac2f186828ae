"""The edges of an Airflow export, and the cost of computing them."""

import itertools
import random
import sys
import tracemalloc
from pathlib import Path

import pytest

from nbdag import NbdagError
from nbdag.export.plan.ordering_edges import compute_parents
from nbdag.export.plan.plan import build_export_plan
from nbdag.export.runtime.control_flow import find_reachable
from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
from tests.export.export_driver import export_cells, write_notebook

IMPORTS = "import logging, sqlite3, torch, warehouse\nimport pandas as pd\nfrom pathlib import Path"
CELL_TEMPLATES = [
    "x{0} = x{1} + [1]",
    "x{0} = x{1}\nx{0}.append(1)",
    "open('{0}.txt', 'w').write(open(str(x0)).read())",
    "def f{0}():\n    return x{1}\nx{0} = f{0}()",
]


def compute_cell_parents(cells):
    return compute_parents(build_export_plan(read_notebook(write_notebook(cells)), "airflow"))


def measure_export(template, task_count):
    """Return the number of function calls, and the peak of allocated bytes, of one export."""
    cells = ["%%task start\nx0 = [0]"]
    cells += [f"%%task t{n}\n" + template.format(n + 1, n) for n in range(task_count)]
    notebook = read_notebook(write_notebook(cells))
    call_counter = itertools.count()
    tracemalloc.start()
    sys.setprofile(lambda *_: next(call_counter))
    try:
        export_notebook(notebook, Path("dag.py"), "airflow")
        return next(call_counter), tracemalloc.get_traced_memory()[1]
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


@pytest.mark.parametrize("template", CELL_TEMPLATES)
def test_calls_and_memory_are_linear_in_task_count(template):
    measure_export(template, 2)  # The first export imports modules and compiles patterns.
    (small_calls, small_bytes), (large_calls, large_bytes) = (measure_export(template, n) for n in (12, 36))
    assert large_calls < 3.03 * small_calls
    assert large_bytes < 3.5 * small_bytes


@pytest.mark.parametrize(
    ("first", "second", "is_ordered"),
    [
        ("count = warehouse.stage([1])", "rows = warehouse.take()", True),
        ("warehouse.stage([1])", "rows = pd.read_csv('staged.csv')", True),
        ("client.push(1)", "rows = client.pull()", True),
        ("pd.DataFrame().to_html('page.html')", "text = open('page.html').read()", True),
        ("Path('a.csv').rename('b.csv')", "rows = pd.read_csv('b.csv')", True),
        ("logging.getLogger('audit').addHandler(logging.NullHandler())", "logging.warning('x')", True),
        ("pd.DataFrame().to_csv('a.csv')", "rows = pd.read_csv('b.csv')", False),
        ("total = sum([1])", "rows = warehouse.take()", False),
    ],
)
def test_task_waits_for_task_that_may_affect_it(first, second, is_ordered):
    cells = [IMPORTS, "client = warehouse.connect()", f"%%task first\n{first}", f"%%task second\n{second}"]
    assert compute_cell_parents(cells)["second"] == ["first"] * is_ordered


def test_parallel_tasks_that_use_unknown_library_have_no_edge():
    cells = [IMPORTS, *(f"%%task {name} parallel\nwarehouse.take()" for name in ("first", "second"))]
    assert compute_cell_parents(cells) == {"first": [], "second": []}


@pytest.mark.parametrize("seed", range(5))
def test_conflicting_file_accesses_keep_notebook_order(seed):
    rng = random.Random(seed)
    paths = ["'a.txt'", "'b.txt'", "'c.txt'", "str(1)"]
    accesses = [(rng.choices(paths, [9, 9, 9, 1])[0], rng.choices("rw", [9, 1])[0]) for _ in range(80)]
    parents = compute_cell_parents(
        [f"%%task t{n}\nopen({path}, '{mode}')" for n, (path, mode) in enumerate(accesses)]
    )
    for (earlier, first), (later, second) in itertools.combinations(enumerate(accesses), 2):
        if "w" in (first[1], second[1]) and (first[0] == second[0] or paths[-1] in (first[0], second[0])):
            assert f"t{earlier}" in find_reachable([f"t{later}"], parents)


@pytest.mark.parametrize(
    "setting", ["torch.set_num_threads(1)", "warehouse.enable_audit()", "warehouse.config.REGION = 'north'"]
)
def test_setting_that_cannot_reach_later_tasks_must_be_in_setup_cell(setting):
    with pytest.raises(NbdagError, match=r"^cannot export cell 2, line 3: .* would apply only to this task"):
        export_cells([IMPORTS, f"%%task first\nx = 1\n{setting}", "%%task second\nprint(x)"], "airflow")
    assert [*compute_cell_parents([IMPORTS, "%%task first\nx = 1", setting, "%%task second\nx"])] == [
        "first",
        "second",
    ]


@pytest.mark.parametrize("later_code", ["rows = warehouse.take()", "client.pull()"])
def test_unknown_call_before_use_of_its_library_needs_setup_tag(later_code):
    call, later_cell = "warehouse.choose_region('north')", f"%%task second\n{later_code}"
    cells = [IMPORTS, "client = warehouse.connect()"]
    for cell in (f"%%task first\n{call}", call):
        with pytest.raises(
            NbdagError, match=r"`warehouse.choose_region` may change a setting .*airflow-setup"
        ):
            export_cells([*cells, cell, later_cell], "airflow")
    assert [*compute_cell_parents([*cells, f"#tag airflow-setup\n{call}", later_cell])] == ["second"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("warehouse.notify()", "print(1)"),
        ("torch.ones(1)", "x = torch.sum(first)"),
        ("torch.save(1, 'a.pt')", "x = torch.load('a.pt')"),
    ],
)
def test_unknown_call_that_cannot_affect_later_task_is_exported(first, second):
    assert len(compute_cell_parents([IMPORTS, f"%%task first\n{first}", f"%%task second\n{second}"])) == 2


def test_setter_whose_result_is_used_is_rejected_before_use_of_its_library():
    cells = [IMPORTS, "%%task first\nold = torch.set_grad_enabled(False)", "%%task second\nx = torch.ones(1)"]
    with pytest.raises(NbdagError, match=r"`torch.set_grad_enabled` may change a setting"):
        export_cells(cells, "airflow")
    assert len(compute_cell_parents([cell.replace("old =", "_ =") for cell in cells])) == 2


@pytest.mark.parametrize(
    "code", ["warehouse.get_config().update(a=1)", "config = warehouse.get_config()\nconfig.a = 1"]
)
def test_mutation_of_library_state_is_rejected(code):
    with pytest.raises(NbdagError, match=r"`warehouse.get_config` may change a setting"):
        export_cells([IMPORTS, f"%%task first\n{code}", "%%task second\nx = warehouse.take()"], "airflow")


def test_setup_tag_is_rejected_on_cell_that_reads_from_task():
    with pytest.raises(NbdagError, match=r"cell 2, .* cannot depend on a task"):
        export_cells(["%%task first\nx = 1", "#tag airflow-setup\nprint(x)"], "airflow")
