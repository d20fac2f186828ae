"""An opt-in reuses a task that only reads what cannot be checked, and waives nothing else."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest


def test_task_that_writes_through_an_open_file_runs_again(shell):
    notebook = """
        import csv
        file = open("rows.csv", "w"); writer = csv.writer(file)
        %%task write cache=on
        writer.writerow([1]);
        ---
        file.close()
        """
    shell.run_all(notebook)
    shell.restart()
    shell.run_all()
    assert Path("rows.csv").read_text() == "1\n"
    assert "writes to `writer`" in shell.get_reason("write")


def test_task_that_assigns_into_an_input_runs_again(shell):
    notebook = """
        import threading
        counter = threading.local(); counter.count = 0
        %%task count cache=on
        counter.count += 1
        %%task read cache=on
        out = counter.count
        """
    shell.run_all(notebook)
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("counter.count") == 1
    assert shell.get_states() == {"count": "ran", "read": "cached"}


def test_database_behind_an_input_without_fingerprint_is_tracked(shell):
    shell.run_all("""
        import sqlite3, threading
        holder = threading.local(); holder.connection = sqlite3.connect("shop.db")
        holder.connection.executescript("create table t as select 1 as x");
        %%task query cache=on
        rows = holder.connection.execute("select x from t").fetchall()
        %%task report
        out = rows
        """)
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript("update t set x = 2")
    shell.run_cell("report")
    assert shell.evaluate_literal("out, holder.connection.close()") == ([(2,)], None)


@pytest.mark.parametrize("command", ["echo $STAGE", "sh stage.sh"])
def test_variable_that_a_command_names_is_an_input(shell, monkeypatch, command):
    Path("stage.sh").write_text("echo ${STAGE}")
    notebook = f"import subprocess\n%%task ask ttl=1h\nout = subprocess.getoutput({command!r})"
    for stage, expected_state in (("staging", "ran"), ("staging", "cached"), ("production", "ran")):
        monkeypatch.setenv("STAGE", stage)
        shell.restart()
        shell.run_all(notebook)
        assert (shell.evaluate_literal("out"), shell.get_states()) == (stage, {"ask": expected_state})


def test_new_file_of_a_relation_invalidates_its_reader(shell):
    Path("first.csv").write_text("amount\n1\n")
    shell.run_all("""
        import duckdb
        relation = duckdb.connect().read_csv("*.csv")
        %%task count cache=on
        out = len(relation.fetchall())
        """)
    Path("second.csv").write_text("amount\n2\n")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("out") == 2
