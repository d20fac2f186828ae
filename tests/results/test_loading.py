"""`load_result` and `run_notebook`, from this process and from another notebook's task."""

import sys
from pathlib import Path

import pytest

import nbdag
from nbdag import NbdagError, load_result, run_notebook
from nbdag.documents.resolution import resolve_notebook_scope
from nbdag.execute import storage_cost
from nbdag.results import stored_values
from tests.support.command_line import (
    count_executions,
    find_files_containing,
    read_history,
    run_command,
    run_nbdag,
    write_notebook,
)
from tests.support.format1 import install_fixture
from tests.support.notebook_driver import split_cells

ETL = """
    # parameters
    least = 2
    ---
    %%task clean
    rows = [number for number in range(5) if number >= least]
    sum(rows)
"""


def run_cells(shell, text):
    """Run `text` as the saved notebook nb.ipynb."""
    write_notebook(text)
    nbdag.current().engine.set_scope(resolve_notebook_scope(Path("nb.ipynb")))
    shell.write_cells(split_cells(text))
    shell.run_headless()


def test_notebook_class_loads_with_its_globals_and_without_ipython():
    write_notebook("""
        import math
        from dataclasses import dataclass
        SCALE = 10
        def scale(value): return math.floor(value * SCALE)
        @dataclass
        class Model:
            weight: float
            def predict(self): return scale(self.weight)
        %%task train
        model = Model(0.25)
        model
    """)
    run_nbdag("run", "nb.ipynb")
    program = """if True:
        import nbdag, sys
        model = nbdag.load_result("nb.ipynb", "train")
        same = model == nbdag.load_result("nb.ipynb", "train", output="model")
        print(model, model.predict(), same, "IPython" in sys.modules)"""
    assert run_command(sys.executable, "-c", program).stdout == "Model(weight=0.25) 2 True False\n"


def test_each_result_loads_with_its_globals_as_they_were_after_its_task(shell):
    definitions = "class Model:\n    def get(self): return Scale.factor\nclass Scale:\n    factor = 1"
    tasks = [f"%%task {name}\nModel()" for name in ("first", "second", "third")]
    run_cells(shell, "\n".join([definitions, *tasks[:2], "%%task change\nScale.factor = 2", tasks[2]]))
    assert [load_result("nb.ipynb", name).get() for name in ("first", "second", "third")] == [1, 1, 2]


def test_loading_own_result_leaves_live_class_unchanged(shell):
    run_cells(shell, "K = 1\nclass Model:\n    def get(self): return K\n%%task train\nmodel = Model()\nmodel")
    loaded = load_result("nb.ipynb", "train")
    shell.execute("K = 2")
    assert (loaded.get(), shell.evaluate_literal("model.get()")) == (1, 2)


def test_mutated_and_aliased_values_load_as_their_task_left_them(shell):
    run_cells(
        shell,
        """
        import pandas as pd
        %%task make
        frame = pd.DataFrame({"a": [1, 2]})
        %%task first
        frame["b"] = frame.a * 2
        view = frame[["a"]]
        %%task second
        frame["c"] = 0
        frame
        """,
    )
    assert load_result("nb.ipynb", "first", output="frame").to_dict("list") == {"a": [1, 2], "b": [2, 4]}
    assert load_result("nb.ipynb", "first", output="view").to_dict("list") == {"a": [1, 2]}
    assert list(load_result("nb.ipynb", "second")) == ["a", "b", "c"]


@pytest.mark.parametrize(("items", "expected"), [("[1, 2]", [2, 4]), ("{'a': 1}", {"a": 2}), ("[]", [])])
def test_map_result_loads_whole(shell, items, expected):
    run_cells(shell, f"items = {items}\n%%task double map=item:items\nitem * 2")
    assert load_result("nb.ipynb", "double") == expected


def test_pinned_result_loads_after_cache_is_cleared(shell):
    run_cells(shell, "rows = [1]\n%%task grow\nrows.append(2)\nrows")
    nbdag.current().pin("grow")
    run_nbdag("cache", "clear")
    assert load_result("nb.ipynb", "grow") == [1, 2]


def test_value_that_shares_plain_cell_data_is_not_copied(shell, nbdag_home):
    run_cells(shell, "rows = ['pri' + 'vate']\n%%task first\nrows.append(1)\n%%task second\nrows.append(2)")
    for task in "first", "second":
        with pytest.raises(NbdagError, match="Add a header to the cell that binds `rows`"):
            load_result("nb.ipynb", task, output="rows")
    assert find_files_containing("private", nbdag_home / "cache") == []


def test_secret_in_mutated_input_is_not_copied(shell, nbdag_home):
    run_cells(shell, "%%task make\nconfig = {'password': 'Zq81-vault-77x'}\n%%task tune\nconfig['rate'] = 2")
    with pytest.raises(NbdagError, match="not stored: it keeps or prints a secret"):
        load_result("nb.ipynb", "tune", output="config")
    assert find_files_containing("Zq81-vault-77x", nbdag_home) == []


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("other.ipynb", "bind"), {}, "there is no notebook 'other.ipynb'"),
        (("nb.ipynb", "bnid"), {}, "Did you mean 'bind'"),
        (("nb.ipynb", "bind"), {}, "has no result.*Its outputs are total"),
        (("nb.ipynb", "bind"), {"output": "totl"}, "no output 'totl'. Did you mean 'total'"),
        (("nb.ipynb", "bind"), {"run_id": "1999"}, "there is no run '1999'"),
        (("nb.ipynb", "uncached"), {}, "not stored: .*run_notebook"),
        (("nb.ipynb", "quick"), {}, "quicker to run than to restore"),
    ],
)
def test_error_names_cause(shell, monkeypatch, arguments, options, message):
    monkeypatch.setattr("nbdag.execute.storage_cost.WRITE_BYTES_PER_SECOND", 1e3)
    monkeypatch.setattr("nbdag.results.stored_values.COMMIT_TIMEOUT_SECONDS", 0)
    run_cells(
        shell,
        "import numpy as np\n%%task bind\ntotal = 1\n"
        "%%task uncached cache=off\n2\n%%task quick\nnp.zeros(10**6)",
    )
    with pytest.raises(NbdagError, match=message):
        load_result(*arguments, **options)


def test_earlier_run_loads_until_evicted():
    write_notebook(ETL)
    assert run_notebook("nb.ipynb", "clean") == 9
    assert run_notebook("nb.ipynb", "clean", output="rows", params={"least": 4}) == [4]
    first_id = read_history()[0]["id"]
    assert (load_result("nb.ipynb", "clean", run_id=first_id), load_result("nb.ipynb", "clean")) == (9, 4)
    run_nbdag("cache", "gc")
    with pytest.raises(NbdagError, match="evicted"):
        load_result("nb.ipynb", "clean", run_id=first_id)
    assert load_result("nb.ipynb", "clean") == 4


def test_run_notebook_returns_unstored_value_and_reports_failures():
    write_notebook("""
        %%task fresh cache=off
        import array
        array.array("b", bytes(300_000))
        %%task broken
        1 / 0
        %%task recursive
        import nbdag
        nbdag.run_notebook("nb.ipynb", "recursive")
    """)
    assert len(run_notebook("nb.ipynb", "fresh")) == 300_000
    with pytest.raises(NbdagError, match="'broken' raised ZeroDivisionError"):
        run_notebook("nb.ipynb", "broken")
    with pytest.raises(NbdagError, match="calls `run_notebook` on itself"):
        run_notebook("nb.ipynb", "recursive")


def test_reader_is_reused_until_loaded_value_changes(shell):
    write_notebook(ETL)
    run_nbdag("run", "nb.ipynb")
    shell.run_all(
        "import nbdag\n%%task read\ntotal = nbdag.load_result('nb.ipynb', 'clean')\n%%task last\ntotal"
    )
    write_notebook(ETL.replace("sum(rows)", "sum(rows) + 0"))
    run_nbdag("run", "nb.ipynb")
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"read": "cached", "last": "cached"}
    run_nbdag("run", "nb.ipynb", "-p", "least", "4")
    assert shell.run_cell("last").displays == ["4"]


def test_run_notebook_in_task_updates_other_notebook(shell):
    write_notebook(ETL)
    shell.run_all("import nbdag\n%%task read\nnbdag.run_notebook('nb.ipynb', 'clean')")
    write_notebook(ETL.replace("sum(rows)", "sum(rows) + 0"))
    shell.restart()
    shell.run_all()
    assert (shell.get_states(), count_executions("clean")) == ({"read": "cached"}, 2)
    write_notebook(ETL.replace("sum(rows)", "len(rows)"))
    assert shell.run_cell("read").displays == ["3"]
    assert count_executions("clean") == 3


def test_unstored_task_runs_once_for_validation_and_reader(shell):
    write_notebook("%%task count\nopen('calls', 'a').write('x')\nlen(open('calls').read())")
    shell.run_all("import nbdag\n%%task read\nnbdag.run_notebook('nb.ipynb', 'count')")
    assert shell.run_cell("read").displays == ["2"]


def test_status_runs_no_task_of_other_notebook():
    write_notebook(ETL)
    write_notebook("import nbdag\n%%task read\nnbdag.run_notebook('nb.ipynb', 'clean')", "reader.ipynb")
    run_nbdag("run", "reader.ipynb")
    write_notebook(ETL.replace("sum(rows)", "len(rows)"))
    assert "the result of clean in nb.ipynb changed" in run_nbdag("status", "reader.ipynb").stdout
    assert count_executions("clean") == 1


@pytest.mark.parametrize("python_version", ["3.11", "3.14"])
def test_format_1_results_load_or_name_the_cause(python_version, nbdag_home, tmp_path):
    install_fixture(python_version, nbdag_home, tmp_path)
    assert load_result("values.py", "frames", output="frame").units.tolist() == [3, 4, 5]
    assert load_result("values.py", "squares") == [1, 4, 9]
    with pytest.raises(NbdagError, match="its functions read `math`"):
        load_result("definitions.py", "classes", output="point")
    with pytest.raises(NbdagError, match="did not record its results"):
        load_result("values.py", "frames", run_id=read_history("values.py")[0]["id"])


@pytest.mark.parametrize("item", ["[number] * 20", "decimal.Decimal(number)"])
def test_frame_that_is_quicker_to_compute_than_to_store_loads_with_cache_on(shell, monkeypatch, item):
    monkeypatch.setattr(storage_cost, "SLOW_TASK_SECONDS", 60)
    monkeypatch.setattr(stored_values, "COMMIT_TIMEOUT_SECONDS", 0)
    body = f"frame = pd.DataFrame({{'a': [{item} for number in range(200_000)]}})\nframe"
    run_cells(shell, f"import decimal, pandas as pd\n%%task quick\n{body}\n%%task kept cache=on\n{body}")
    for output in (None, "frame"):
        with pytest.raises(NbdagError, match=r"quicker to run than to restore.*run_notebook"):
            load_result("nb.ipynb", "quick", output=output)
    assert load_result("nb.ipynb", "kept").shape == (200_000, 1)


def test_quick_task_stores_frame_with_moderate_object_column(shell):
    source = "frame = pd.DataFrame({'price': [decimal.Decimal(number) for number in range(20_000)]})"
    run_cells(shell, f"import decimal, pandas as pd\n%%task quick\n{source}")
    assert load_result("nb.ipynb", "quick", output="frame")["price"].sum() == sum(range(20_000))
