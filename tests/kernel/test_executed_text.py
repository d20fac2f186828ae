"""The text in an execute request decides what runs, whatever the saved file or the page holds."""

import json
import sys

import pytest

from nbdag.analysis.cell_parser import Cell
from nbdag.engine.engine import Engine
from nbdag.kernel.session import get_current_session
from tests.support.editor import CLIENTS, Editor, ProcessKernel

LOAD = "%load_ext nbdag"
CHAIN = (LOAD, "%%task one\nx = 1", "%%task add\nx = x + 10", "%%task double\nx = x * 2", "print(x)")
RATE = (LOAD, "rate = 2", "%%task show\nprint(rate * 10)")
ID_CLIENTS = ("jupyterlab", "vscode")


def get_last_stdout(outputs):
    assert not outputs[-1].error_name, outputs[-1].error_message
    return outputs[-1].stdout.strip()


@pytest.mark.parametrize("client", CLIENTS)
def test_edited_loading_cell_is_not_replaced_by_saved_text(tmp_path, client):
    with Editor(tmp_path, client, [f"{LOAD}\nleast = 10", "%%task show\nprint(least)"]) as editor:
        editor.run_all()
        editor.cells[0].source = f"{LOAD}\nleast = 30"
        editor.restart()
        assert get_last_stdout(editor.run_all()) == "30"


@pytest.mark.parametrize("client", CLIENTS)
def test_cell_above_loading_cell_runs_once_with_its_executed_text(tmp_path, client):
    with Editor(tmp_path, client, ["least = 10", LOAD, "%%task show\nprint(least)"]) as editor:
        editor.cells[0].source = "least = 30"
        assert get_last_stdout(editor.run_all()) == "30"
        assert len(get_current_session().engine.graph.nodes) == 3


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("saves", [False, True])
def test_vscode_edit_of_plain_cell_reaches_task(tmp_path, saves, restarts):
    with Editor(tmp_path, "vscode", RATE) as editor:
        editor.run_all()
        for rate in (3, 4):
            editor.cells[1].source = f"rate = {rate}"
            if saves:
                editor.save()
            if restarts:
                editor.restart()
            assert get_last_stdout(editor.run_all()) == str(rate * 10)
            assert len(get_current_session().engine.graph.nodes) == 3


@pytest.mark.parametrize("client", ID_CLIENTS)
def test_single_executions_use_edited_cell_and_refresh_ancestors(tmp_path, client):
    with Editor(tmp_path, client, [LOAD, "rate = 2", *CHAIN[1:3], "%%task show\nprint(x * rate)"]) as editor:
        editor.cells[1].source = "rate = int('3')"
        for index in (0, 1):
            editor.run_cells(index)
        assert get_last_stdout(editor.run_cells(4)) == "33"
        editor.cells[2].source = "%%task one\nx = 2"
        editor.run_cells(2)
        assert get_last_stdout(editor.run_cells(4)) == "36"


@pytest.mark.parametrize("placeholder_cells", [[], [Cell("", "placeholder")]])
def test_placeholder_notebook_changes_nothing(tmp_path, placeholder_cells):
    with Editor(tmp_path, "vscode", CHAIN) as editor:
        editor.run_all()
        get_current_session().report_page_cells(placeholder_cells, strict=False)
        assert editor.get_states() == {"one": "ran", "add": "ran", "double": "ran"}
        assert get_last_stdout(editor.run_cells(4)) == "22"


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("index, expected", [(2, "22"), (3, "12")])
def test_deleted_and_restored_cell_runs_at_its_index(tmp_path, client, index, expected):
    with Editor(tmp_path, client, CHAIN) as editor:
        editor.run_all()
        editor.insert_cell(index, editor.remove_cell(2))
        editor.restart()
        assert get_last_stdout(editor.run_all()) == expected
        assert len(editor.get_states()) == 3


def test_cell_reported_as_deleted_is_not_supplied_by_saved_file(tmp_path):
    with Editor(tmp_path, "jupyterlab", CHAIN) as editor:
        editor.remove_cell(2)
        editor.run_cells(0)
        editor.run_cells(2)
        assert get_last_stdout(editor.run_cells(3)) == "2"


@pytest.mark.parametrize("client", ["jupyterlab", "vscode", "nbclient"])
@pytest.mark.parametrize("saves", [False, True])
@pytest.mark.parametrize("index", [2, 3, 4])
def test_pasted_task_with_same_name_is_an_error(tmp_path, client, saves, index):
    with Editor(tmp_path, client, CHAIN) as editor:
        editor.insert_cell(index, CHAIN[2])
        if saves:
            editor.save()
        assert "two cells are both the task 'add'" in editor.run_all()[-1].error_message


@pytest.mark.parametrize("client", ["console", "nbclient"])
def test_latest_write_wins_without_cell_ids(tmp_path, client):
    with Editor(tmp_path, client, RATE) as editor:
        editor.run_cells(0)
        for rate in (2, 3, 2, 3):
            editor.cells[1].source = f"rate = {rate}"
            assert get_last_stdout(editor.run_cells(1, 2)) == str(rate * 10)


@pytest.mark.parametrize("client", ["console", "nbclient"])
@pytest.mark.parametrize("is_hidden", [False, True])
def test_reset_discards_variables_and_nodes(tmp_path, client, is_hidden):
    with Editor(tmp_path, client, [*RATE, "%reset -f"]) as editor:
        editor.run_cells(0, 1, 2)
        editor.send_hidden_request("%reset -f") if is_hidden else editor.run_cells(3)
        assert editor.run_cells(2)[0].error_name == "NameError"
        assert get_last_stdout(editor.run_cells(0, 1, 2)) == "20"


@pytest.mark.parametrize("client", ["console", "nbclient"])
def test_file_without_executed_cell_supplies_nothing(tmp_path, client):
    with Editor(tmp_path, "jupyterlab", [LOAD, "x = 'parent'", "%%task parent\nx += '!'"]) as editor:
        editor.client = client
        editor.cells[1].source = "%%task child\nprint(globals().get('x'))"
        assert get_last_stdout(editor.run_cells(0, 1)) == "None"
        assert list(editor.get_states()) == ["child"]


def test_child_notebook_computes_its_own_values(tmp_path):
    child_source = f"""
import nbclient, nbformat
sources = {[LOAD, "import os", "rate = 5", RATE[2], "print(get_ipython().nbdag_session.path)"]!r}
child = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
nbclient.execute(child)
print([output.text for cell in child.cells for output in cell.outputs if "text" in output])
"""
    sources = [LOAD, "import os", *RATE[1:], child_source]
    with Editor(tmp_path, "jupyterlab", sources, ProcessKernel) as editor:
        assert get_last_stdout(editor.run_all()) == repr(["50\n", "None\n"])


@pytest.mark.parametrize("client", ID_CLIENTS)
@pytest.mark.parametrize(
    "setup_source",
    [
        "os.chdir('data')",
        "%cd -q data",
        "%env SOURCE=data/input.txt",
        "os.environ['SOURCE'] = 'data/input.txt'",
        "sys.path.append('data')",
        "%run configure.py",
        "_ = os.chdir('data')",
        "variables = os.environ\nvariables['SOURCE'] = 'data/input.txt'",
        "source = os.environ.setdefault('SOURCE', 'data/input.txt')",
        "from dotenv import load_dotenv\nassert load_dotenv('settings.env')",
        "from os import chdir as enter\nenter('data')",
        "def enter():\n    os.chdir('data')\nenter()",
    ],
)
def test_setup_cell_runs_before_last_task_after_restart(tmp_path, monkeypatch, client, setup_source):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "data").mkdir()
    (tmp_path / "input.txt").write_text("wrong")
    (tmp_path / "data/input.txt").write_text("right")
    (tmp_path / "settings.env").write_text("SOURCE=data/input.txt")
    (tmp_path / "configure.py").write_text("import os\nos.chdir('data')")
    task_source = """%%task read
from sys import path
from os import getenv
print(open(getenv('SOURCE', 'data/input.txt' if 'data' in path else 'input.txt')).read())"""
    sources = [LOAD, "import os, sys", setup_source, "os.mkdir('unneeded')", task_source]
    with Editor(tmp_path, client, sources) as editor:
        assert editor.run_cells(0)[0].error_name == ""
        assert get_last_stdout(editor.run_cells(4)).endswith("right")
        assert not list(tmp_path.rglob("unneeded"))


@pytest.mark.parametrize("header", ["%%task plot\n", ""])
def test_stale_plot_does_not_run_for_unrelated_task(tmp_path, header):
    plot_source = f"{header}import matplotlib.pyplot as plt\nplt.plot(rows)\nplt.title('first')\nplt.show()"
    sources = [LOAD, "%%task load\nrows = [1, 2]", plot_source, "%%task total\nprint(sum(rows))"]
    with Editor(tmp_path, "jupyterlab", sources, ProcessKernel) as editor:
        editor.run_all()
        editor.cells[2].source = plot_source.replace("first", "second")
        editor.save()
        editor.restart()
        editor.run_cells(0)
        assert get_last_stdout(editor.run_cells(3)) == "3"
        assert set(editor.get_states().values()) <= {"cached", "pending"}
        assert editor.send_hidden_request("plt").error_name == "NameError"


@pytest.mark.parametrize("client", CLIENTS)
def test_new_notebook_is_current_after_run_all(tmp_path, client):
    with Editor(tmp_path, client, [""]) as editor:
        editor.cells[0].source = LOAD
        for source in CHAIN[1:]:
            editor.insert_cell(len(editor.cells), source)
        for expected_state in ("ran", "cached"):
            assert get_last_stdout(editor.run_all()) == "22"
            assert set(editor.get_states().values()) == {expected_state}
            editor.restart()


@pytest.mark.parametrize("name, call", [("f", "f()"), ("Model", "Model().f()")])
def test_autoreloaded_function_reruns_its_caller_first(tmp_path, name, call):
    module_source = "def f():\n    return {0}\nclass Model:\n    def f(self):\n        return {0}\n"
    (tmp_path / "helpers.py").write_text(module_source.format(1))
    setup_source = f"%load_ext autoreload\n%autoreload 2\nfrom helpers import {name}"
    sources = [LOAD, setup_source, f"%%task caller\nx = {call}", "%%task show\nprint(x)"]
    with Editor(tmp_path, "jupyterlab", sources, ProcessKernel) as editor:
        editor.run_all()
        (tmp_path / "helpers.py").write_text(module_source.format(1000))
        assert get_last_stdout(editor.run_cells(3)) == "1000"


@pytest.mark.parametrize("client", ID_CLIENTS)
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("new_name", ["report.ipynb", "archive/report.ipynb"])
def test_export_finds_renamed_notebook(tmp_path, client, restarts, new_name):
    (tmp_path / "archive").mkdir()
    with Editor(tmp_path, client, [*CHAIN, "%dag export -o pipeline.py"]) as editor:
        editor.run_cells(0, 1)
        old_path = editor.path
        editor.rename_file(new_name)
        other_cell = {"cell_type": "code", "id": "other", "source": "%%task other\nx = 5"}
        old_path.write_text(json.dumps({"nbformat": 4, "cells": [other_cell]}))
        if restarts:
            editor.restart()
            editor.run_cells(0)
        assert not editor.run_cells(5)[0].error_name
        assert get_current_session().path == editor.path
    exported_source = (tmp_path / "pipeline.py").read_text()
    assert "x * 2" in exported_source and "x = 5" not in exported_source


@pytest.mark.parametrize("client", CLIENTS)
def test_run_all_rebuilds_graph_a_constant_number_of_times(tmp_path, monkeypatch, client):
    calls = []
    set_nodes = Engine.set_nodes
    monkeypatch.setattr(Engine, "set_nodes", lambda *arguments: calls.append(set_nodes(*arguments)))
    sources = [LOAD, "x = 0", *(f"%%task t{number}\nx = x + 1" for number in range(60)), "print(x)"]
    with Editor(tmp_path, client, sources) as editor:
        editor.run_all()
        editor.cells.insert(5, editor.cells.pop(50))
        del editor.cells[10]
        assert get_last_stdout(editor.run_all()) == "59"
    assert len(calls) <= 6


def test_variable_takes_precedence_over_magic_of_its_name(shell):
    outputs = shell.run_all(["%%task fit\npwd = 21", "%%task show\npwd * 2"])
    assert outputs[1].displays == ["42"]
