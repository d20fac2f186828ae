"""A restore that would import a library waits until other code runs, and that code cannot notice the wait."""

import queue
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from nbdag.analysis.cell_parser import Cell
from nbdag.kernel.session import get_current_session
from tests.support.notebook_driver import split_cells

LIBRARY_SOURCE = """
import sys
if getattr(sys, "is_import_interrupted", False):
    del sys.is_import_interrupted
    raise KeyboardInterrupt
if getattr(sys, "is_import_broken", False):
    raise ImportError("broken")

class Table:
    def __init__(self, rows):
        self.rows = rows
"""
NOTEBOOK = """
    %%task load
    import random, tables_library
    random.seed(1)
    table = tables_library.Table([1, 2])
    scratch = 1
    %%task alias
    holder = {"rows": table.rows}
    del scratch
    %%task extend
    table.rows.append(random.randrange(100))
    %%task total
    print(holder["rows"])
    sum(holder["rows"])
    """
EXPECTED_STATES = dict.fromkeys(["load", "alias", "extend", "total"], "cached")


@pytest.fixture(autouse=True)
def installed_library(tmp_path, monkeypatch):
    directory = tmp_path / "site-packages"
    directory.mkdir()
    (directory / "tables_library.py").write_text(LIBRARY_SOURCE)
    monkeypatch.syspath_prepend(directory)
    yield
    sys.modules.pop("tables_library", None)


def restart_and_run(shell):
    """Return the text that each cell prints in a run that allows lazy restores, as in a new process."""
    shell.restart()
    del sys.modules["tables_library"]
    return shell.run_headless(allows_lazy_restores=True)


def store_notebook(shell, notebook=NOTEBOOK):
    shell.write_cells(notebook)
    return shell.run_headless()


def test_lazy_restore_displays_outputs_and_imports_nothing(shell):
    expected_text = store_notebook(shell)
    assert restart_and_run(shell) == expected_text
    assert "tables_library" not in sys.modules
    assert get_current_session().engine.get_status("total").summary.scalar == 20


def test_plain_cell_finds_values_aliases_and_settings(shell):
    store_notebook(shell)
    expression = "holder['rows'] is table.rows, table.rows, total, 'scratch' in globals(), random.random()"
    expected_values = shell.evaluate_literal(expression)
    restart_and_run(shell)
    assert shell.evaluate_literal(expression) == expected_values
    assert shell.get_states() == EXPECTED_STATES


def test_task_that_runs_finds_library_imported(shell):
    store_notebook(shell)
    shell.write_cells([*shell.cells, "%%task probe\nimport sys; print('tables_library' in sys.modules)"])
    assert restart_and_run(shell)[-1] == "True\n"


def test_inserted_mutation_invalidates_reader_of_alias(shell):
    store_notebook(shell)
    shell.write_cells([*shell.cells[:3], "%%task clear\ntable.rows.clear()"])
    restart_and_run(shell)
    shell.write_cells([*shell.cells, '%%task total\nprint(holder["rows"])\nsum(holder["rows"])'])
    assert restart_and_run(shell)[-1] == "[]\n"


@pytest.mark.parametrize("source", ["limit", "open('limit.txt').read()"])
def test_changed_input_runs_task_after_lazy_restore(shell, source):
    Path("limit.txt").write_text("1")
    store_notebook(shell, f"limit = open('limit.txt').read()\n{NOTEBOOK}".replace("\n    ", "\n"))
    shell.write_cells([*shell.cells, f"%%task show\nprint(table.rows[0], {source})"])
    assert restart_and_run(shell)[-1] == "1 1\n"
    Path("limit.txt").write_text("2")
    assert restart_and_run(shell)[-1] == "1 2\n"


def test_result_after_untracked_mutation_is_not_reused(shell):
    shell.write_cells([*split_cells(NOTEBOOK)[:1], "%%task show\nprint(table.rows)"])
    shell.run_cell("load")
    shell.ipython.user_ns["table"].rows.clear()  # A thread or a widget's callback mutates outside any cell.
    assert shell.run_cell("show").stdout == "[]\n"
    assert restart_and_run(shell)[-1] == "[1, 2]\n"


@pytest.mark.parametrize("edited_order", [[0, 1, 3], [0, 2, 1, 3]])
def test_result_after_removing_or_moving_executed_task_is_not_reused(shell, edited_order):
    cells = [
        "%%task load\nimport tables_library",
        "%%task first\nrows = [1]",
        "%%task second\nrows = [2]",
        "%%task show\nprint(rows)",
    ]
    shell.write_cells(cells)
    for index in range(3):
        shell.run_cell(index)
    get_current_session().sync_cells([Cell(cells[index], f"cell-{index}") for index in edited_order])
    assert shell.run_cell("show").stdout == "[1]\n"
    assert restart_and_run(shell)[-1] == "[2]\n"


def test_lazy_restore_keeps_earlier_value_bound(shell):
    store_notebook(shell, ["step = 1", "%%task load\nimport tables_library\nstep = 2"])
    restart_and_run(shell)
    assert shell.ipython.user_ns["step"] == 1
    assert shell.evaluate_literal("step") == 2


def test_restore_is_not_lazy_while_thread_runs_notebook_code(shell):
    start_source = """
        import threading, time
        is_stopped = False
        def poll():
            started.set()
            while not is_stopped:
                time.sleep(0.001)
        started = threading.Event()
        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        started.wait()
        """
    store_notebook(
        shell, [*split_cells(start_source), "%%task stop\nimport tables_library\nis_stopped = True"]
    )
    shell.ipython.user_ns["thread"].join()
    restart_and_run(shell)
    assert shell.ipython.user_ns["is_stopped"]
    assert shell.evaluate_literal("thread.join()") is None
    assert shell.get_states() == {"stop": "cached"}


def test_ordinary_restore_records_new_sequence(shell):
    store_notebook(shell)
    shell.write_cells(["unused = 0", *shell.cells])
    restart_and_run(shell)
    assert "tables_library" in sys.modules
    restart_and_run(shell)
    assert "tables_library" not in sys.modules


def test_task_runs_if_its_values_cannot_be_loaded_later(shell, monkeypatch):
    store_notebook(shell)
    restart_and_run(shell)
    with monkeypatch.context() as patch:
        patch.setattr("nbdag.execute.record.ExecutionRecord.load_values", lambda *_: 1 / 0)
        assert shell.evaluate_literal("holder['rows'] is table.rows, total") == (True, 20)
    assert shell.get_states()["load"] == "ran"


def test_import_error_is_reported_by_its_task(shell, monkeypatch):
    store_notebook(shell)
    restart_and_run(shell)
    monkeypatch.setattr(sys, "is_import_broken", True, raising=False)
    assert shell.execute("table", "reader").error_name
    assert shell.get_states()["load"] == "failed"


def test_interrupted_completion_is_repeated(shell):
    store_notebook(shell)
    restart_and_run(shell)
    sys.is_import_interrupted = True
    with pytest.raises(KeyboardInterrupt):
        get_current_session().engine.complete_lazy_restores()
    assert shell.evaluate_literal("table.rows, total") == ([1, 2, 17], 20)
    assert shell.get_states() == EXPECTED_STATES


def test_reader_of_groupby_that_cached_a_view_is_restored(shell):
    shell.run_all("""
        %%task bin
        import pandas
        frame = pandas.DataFrame({"value": range(8)})
        bins = pandas.cut(frame["value"], 2)
        %%task group
        grouped = frame.groupby(bins)
        grouped.apply(len)
        %%task total
        grouped.sum()
        """)
    shell.restart()
    shell.run_all()
    assert set(shell.get_states().values()) == {"cached"}


def test_result_is_not_reused_if_thread_mutated_input_without_fingerprint(shell, monkeypatch):
    requests, replies = queue.Queue(), queue.Queue()
    monkeypatch.setitem(sys.modules, "channels", SimpleNamespace(requests=requests, replies=replies))
    shell.write_cells("""
        import sys, threading
        def serve():
            while sys.modules["channels"].requests.get():
                sys.modules["channels"].replies.put(rows.pop())
        threading.Thread(target=serve, daemon=True).start()
        %%task build
        rows = [{"id": index} for index in range(200_000)]
        %%task count
        len(rows)
        """)
    shell.run_cell(0)
    shell.run_cell("build")
    requests.put(True)
    replies.get()
    assert shell.run_cell("count").displays == ["199999"]
    requests.put(False)
    shell.restart()
    assert shell.run_all()[-1].displays == ["200000"]
    requests.put(False)
