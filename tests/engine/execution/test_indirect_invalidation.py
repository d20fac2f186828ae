"""Executing only an edited cell and the last cell gives the result of a run from top to bottom."""

import builtins
import calendar
import importlib
import sys
from pathlib import Path

import duckdb
import pytest

REPORT_TASK = "%%task report\nout = value"
NOTEBOOKS = {
    "a table that a plain cell creates": f"""
import duckdb
connection = duckdb.connect()
---
connection.execute("create or replace table t as select 1 + 0 as x");
%%task query
value, = connection.sql("from t").fetchall()[0]
{REPORT_TASK}""",
    "a table of the default DuckDB connection": f"""
import duckdb
---
duckdb.sql("create or replace table t as select 1 + 0 as x")
%%task query
value, = duckdb.sql("from t").fetchall()[0]
{REPORT_TASK}""",
    "a global of an SQLite function": f"""
import sqlite3
connection = sqlite3.connect(":memory:")
---
rate = 1 + 0
---
connection.create_function("get_rate", 0, lambda: rate)
%%task query
value, = connection.execute("select get_rate()").fetchall()[0]
connection.commit()
{REPORT_TASK}""",
    "a large value that a library mutates": f"""
import operator
rows = [[index] for index in range(50_000)]
---
operator.setitem(rows, 0, [1 + 0])
%%task read
value = rows[0][0]
{REPORT_TASK}""",
    "a module that the task imports itself": f"""
import shared_settings
---
shared_settings.VALUES["rate"] = 1 + 0
%%task read
from shared_settings import VALUES as values
value = values["rate"]
del values
{REPORT_TASK}""",
    "a setter in a task": """
import calendar
---
day = 1 + 0
%%task configure
calendar.setfirstweekday(day)
%%task read
out = calendar.firstweekday()""",
    "a subprocess in another directory": """
import subprocess
from pathlib import Path
directory = Path("../elsewhere"); directory.mkdir(exist_ok=True)
---
rate = 1 + 0
%%task write
subprocess.run(f"echo {rate} > rate.txt", shell=True, cwd=directory)
%%task read
out = int((directory / "rate.txt").read_text())""",
    "a renamed directory": """
import os, shutil
from pathlib import Path
---
rate = 1 + 0
%%task write
os.mkdir("staging"); Path("staging/rate").write_text(str(rate))
shutil.rmtree("current", ignore_errors=True); os.rename("staging", "current")
%%task read
out = int(Path("current/rate").read_text())""",
    "a cursor with unfetched rows": """
import sqlite3
connection = sqlite3.connect(":memory:")
%%task query
cursor = connection.execute("values (1), (2), (3), (4)")
%%task read
out, = cursor.fetchmany(1 + 0)[-1]""",
    "a generator in a closure": """
def create_reader():
    numbers = (number for number in range(1, 9))
    return lambda: next(numbers)
%%task create
read_number = create_reader()
%%task read
out = [read_number() for _ in range(1 + 0)][-1]""",
}


@pytest.fixture
def project_directory(monkeypatch):
    """Run in a directory that has a module, and revert the process state that `NOTEBOOKS` change."""
    Path("project").mkdir()
    monkeypatch.chdir("project")
    monkeypatch.syspath_prepend(".")
    Path("shared_settings.py").write_text("VALUES = {}")
    yield
    sys.modules.pop("shared_settings", None)
    calendar.setfirstweekday(0)
    duckdb.sql("drop table if exists t")


@pytest.mark.parametrize("notebook", NOTEBOOKS.values(), ids=NOTEBOOKS)
def test_edit_reaches_the_last_task(project_directory, shell, notebook):
    shell.run_all(notebook)
    assert shell.evaluate_literal("out") == 1
    edited_index = shell.edit_cell("1 + 0", "1 + 1")
    if edited_index != len(shell.cells) - 1:
        shell.run_cell(edited_index)
    shell.run_cell(-1)
    assert shell.evaluate_literal("out") == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_replaced_builtin_invalidates_arithmetic_task(shell, monkeypatch, restarts):
    monkeypatch.setattr(
        builtins, "divmod", divmod
    )  # The fixture restores the function that the cell replaces.
    shell.run_all(f"import builtins\n---\npass\n%%task split\nvalue = divmod(7, 2)\n{REPORT_TASK}")
    edited_index = shell.edit_cell("pass", "builtins.divmod = lambda a, b: (a // b + 0.0, a % b)")
    if restarts:
        shell.restart()
        shell.run_all()
    else:
        shell.run_cell(edited_index)
        shell.run_cell(-1)
    assert shell.evaluate_repr("out") == "(3.0, 1)"


@pytest.mark.parametrize("addition", ["def get_title(): return 'a'", "LIMIT = 3", "class Report: pass"])
def test_addition_to_module_keeps_the_task_that_imports_it(project_directory, shell, addition):
    module_path = Path("shared_settings.py")
    module_path.write_text("def get_rate(): return 1\n")
    shell.run_all("%%task train\nimport shared_settings\nout = shared_settings.get_rate()")
    module_path.write_text(module_path.read_text() + addition)
    del sys.modules["shared_settings"]
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"train": "cached"}


def test_reloaded_module_invalidates_the_task_that_imports_it(project_directory, shell):
    module_path = Path("shared_settings.py")
    module_path.write_text("def get_rate(): return 1")
    shell.run_all(f"%%task read\nimport shared_settings\nvalue = shared_settings.get_rate()\n{REPORT_TASK}")
    module_path.write_text("def get_rate(): return 200")
    importlib.reload(sys.modules["shared_settings"])  # `%autoreload` does this before a cell runs.
    shell.run_cell("report")
    assert shell.evaluate_literal("out") == 200
