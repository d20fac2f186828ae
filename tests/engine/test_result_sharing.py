"""A valid result is reused under another notebook, task name or directory, and an invalid one is not."""

import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from nbdag.store import maintenance
from tests.support.command_line import parse_task_states, run_nbdag, write_notebook

RANDOM_SOURCE = "import random\nx = random.Random().random()"
TIMER_SOURCE = "import time\nstart = time.perf_counter()\nx = time.perf_counter() - start"


@pytest.fixture
def run_in_directory(shell, tmp_path, monkeypatch):
    """Return a function that runs `text` in a new shell in `name`. Each directory is another scope."""

    def run_notebook(name, text):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        sys.modules.pop("project_helpers", None)
        sys.path_importer_cache.clear()
        shell.cells = ()
        shell.restart()
        for output in shell.run_all(text):
            assert not output.error_name, output.traceback
        return list(shell.get_states().values()), shell.evaluate_literal("x")

    monkeypatch.syspath_prepend("")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "original").mkdir()
    (tmp_path / "original/data.csv").write_text("n\n1\n")
    (tmp_path / "original/project_helpers.py").write_text("def get_value():\n    return 1\n")
    yield run_notebook
    sys.modules.pop("project_helpers", None)


READERS = [
    "x = int(open('data.csv').read()[2])",
    "import pandas as pd\nx = int(pd.read_csv('data.csv').n[0])",
    "import polars as pl\nx = pl.read_csv('data.csv')['n'][0]",
    "import duckdb\nx = duckdb.sql(\"select n from 'data.csv'\").fetchall()[0][0]",
    "import glob\nx = sum(int(open(path).read()[2]) for path in glob.glob('*.csv'))",
    "from pathlib import Path\nx = sum(int(path.read_text()[2]) for path in Path().glob('*.csv'))",
    "import numpy as np\nx = int(np.loadtxt('data.csv', skiprows=1))",
]


@pytest.mark.parametrize("source", READERS)
def test_copied_project_hits_cache_until_its_input_file_differs(run_in_directory, tmp_path, source):
    text = f"%%task load\n{source}"
    assert run_in_directory("original", text) == (["ran"], 1)
    for name in "same", "edited":
        shutil.copytree(tmp_path / "original", tmp_path / name)
    (tmp_path / "edited/data.csv").write_text("n\n2\n")
    assert run_in_directory("edited", text) == (["ran"], 2)
    shutil.rmtree(tmp_path / "original")
    assert run_in_directory("same", text) == (["cached"], 1)


def test_moved_project_reuses_result_of_local_module(run_in_directory, tmp_path):
    text = "%%task load\nimport project_helpers\nx = project_helpers.get_value()"
    run_in_directory("original", text)
    (tmp_path / "original").rename(tmp_path / "moved")
    assert run_in_directory("moved", text) == (["cached"], 1)
    shutil.copytree(tmp_path / "moved", tmp_path / "edited")
    (tmp_path / "edited/project_helpers.py").write_text("def get_value():\n    return 2\n")
    assert run_in_directory("edited", text) == (["ran"], 2)


@pytest.mark.parametrize(
    "source",
    [
        "import os\nx = os.getcwd()",
        "from pathlib import Path\nx = Path.cwd().name",
        "import os\nx = os.path.abspath('data.csv')",
        "import project_helpers\nx = project_helpers.__file__.split('/')[-2]",
        "import project_helpers\nx = repr(project_helpers)",
        "import subprocess\nx = subprocess.getoutput('basename $PWD')",
    ],
)
def test_result_that_names_its_directory_is_not_reused_elsewhere(run_in_directory, tmp_path, source):
    text = f"%%task locate cache=on\n{source}"
    run_in_directory("original", text)
    assert run_in_directory("original", text)[0] == ["cached"]
    shutil.copytree(tmp_path / "original", tmp_path / "clone")
    assert "clone" in Path(run_in_directory("clone", text)[1].strip("'>")).parts


@pytest.mark.parametrize("dtype", ["S1", "uint8"])
def test_large_array_that_names_its_directory_is_not_reused_elsewhere(run_in_directory, tmp_path, dtype):
    text = (
        "import numpy, project_helpers\n---\n%%task locate\n"
        f"text = numpy.frombuffer(repr(project_helpers).encode() * 2000, {dtype!r}).copy()\n"
        "x = b'clone' in text.tobytes()"
    )
    run_in_directory("original", text)
    assert run_in_directory("original", text) == (["cached"], False)
    shutil.copytree(tmp_path / "original", tmp_path / "clone")
    assert run_in_directory("clone", text) == (["ran"], True)


@pytest.mark.parametrize("expression", ["'{path}'", "open('settings.txt').read()"])
@pytest.mark.parametrize("reader", ["pd.read_csv", "pl.read_csv"])
def test_absolute_path_is_validated_at_that_path(run_in_directory, tmp_path, expression, reader):
    path = tmp_path / "original/data.csv"
    (tmp_path / "original/settings.txt").write_text(str(path))
    imports = "import pandas as pd, polars as pl"
    text = f"{imports}\n%%task load\nx = int({reader}({expression.format(path=path)})['n'][0])"
    run_in_directory("original", text)
    shutil.copytree(tmp_path / "original", tmp_path / "clone")
    path.write_text("n\n2\n")
    assert run_in_directory("clone", text) == (["ran"], 2)


def test_path_in_parent_directory_is_validated_relatively(run_in_directory, tmp_path):
    text = "%%task load\nx = open('../data.csv').read()"
    run_in_directory("original/notebooks", text)
    shutil.copytree(tmp_path / "original", tmp_path / "clone")
    assert run_in_directory("clone/notebooks", text)[0] == ["cached"]
    (tmp_path / "clone/data.csv").write_text("edited")
    assert run_in_directory("clone/notebooks", text) == (["ran"], "edited")


@pytest.mark.parametrize("source", ["x = 1", RANDOM_SOURCE, TIMER_SOURCE])
def test_renamed_task_keeps_result_and_dependents(run_in_directory, source):
    text = "%%task {0}\n" + source + "\n%%task after deps={0}\nprint(1)"
    _, value = run_in_directory("original", text.format("old"))
    assert run_in_directory("original", text.format("new")) == (["cached", "cached"], value)


def test_renamed_map_keeps_items(run_in_directory):
    text = "numbers = [1, 2]\n%%task {0} map=n:numbers\n[n * 2]\n---\nx = {0}"
    run_in_directory("original", text.format("old"))
    assert run_in_directory("original", text.format("new")) == (["cached"], [[2], [4]])


@pytest.mark.parametrize("source", [RANDOM_SOURCE, TIMER_SOURCE])
def test_tasks_with_same_code_keep_their_own_results(run_in_directory, source):
    text = f"%%task a\n{source}\n---\nfirst = x\n%%task b\n{source}\n---\nx = [first, x]"
    states, values = run_in_directory("original", text)
    assert states == ["ran", "ran"]
    assert run_in_directory("original", text) == (["cached", "cached"], values)
    assert run_in_directory("original", text.replace("task a", "task c")) == (["cached", "cached"], values)


@pytest.mark.parametrize(("source", "expected_state"), [(RANDOM_SOURCE, "ran"), (TIMER_SOURCE, "cached")])
def test_random_result_is_shared_unless_unseeded(run_in_directory, source, expected_state):
    run_in_directory("original", f"%%task a\n{source}")
    assert run_in_directory("clone", f"%%task a\n{source}")[0] == [expected_state]


def test_accepted_result_is_not_shared(run_in_directory, shell):
    run_in_directory("original", "%%task a\nx = [1]")
    shell.edit_cell("[1]", "[2]")
    shell.execute("%dag accept a")
    assert run_in_directory("original", "%%task a\nx = [2]") == (["cached"], [1])
    assert run_in_directory("clone", "%%task a\nx = [2]") == (["ran"], [2])


def test_shared_result_is_counted_once(run_in_directory):
    text = "%%task a\nx = list(range(200))"
    run_in_directory("original", text)
    size_bytes = maintenance.get_cache_usage().size_bytes
    assert run_in_directory("clone", text)[0] == ["cached"]
    assert maintenance.get_cache_usage().size_bytes == size_bytes


def test_copied_program_reuses_results_that_do_not_use_its_path(tmp_path):
    source = """
import nbdag
dag = nbdag.Dag()
@dag.task
def total(): return sum(range(9))
@dag.task
def location(): return __file__
dag.run()
"""
    for name in "first.py", "second.py":
        (tmp_path / name).write_text(source)
        dag = runpy.run_path(str(tmp_path / name))["dag"]
    assert (dag["total"].state, dag["location"].state) == ("cached", "ran")


def test_clone_with_another_home_directory_reuses_plot(tmp_path):
    text = "%%task plot\nimport matplotlib.pyplot as plt\nplt.title(open('title.txt').read())\nplt.show()"
    states = []
    for name in "original", "clone":
        write_notebook(f"{text}\n---\n{name!r}", f"{name}/nb.ipynb")
        (tmp_path / name / "title.txt").write_text("growth")
        environment = os.environ | {"HOME": str(tmp_path / f"{name} home")}
        states.append(parse_task_states(run_nbdag("run", f"{name}/nb.ipynb", "--json", env=environment)))
    assert states == [{"plot": "ran"}, {"plot": "cached"}]
