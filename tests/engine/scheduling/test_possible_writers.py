"""An outdated task precedes the readers of a file or a database that it has not written before."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nbdag.engine.execution import write_inference

SETUP_CELL = """
import logging, os, sqlite3
from pathlib import Path
import pandas as pd
root, path, connection = Path('data'), Path('data/a.csv'), sqlite3.connect('shop.db')
frame = pd.DataFrame({'count': [2]})
logger = logging.Logger('counts')
logger.addHandler(logging.FileHandler(path, delay=True))
settings = {'output': {'path': 'data/a.csv'}}
def publish(destination='data/a.csv'): frame.to_csv(destination)
def count_rows(source): return len(pd.read_csv(source))
def count_orders(source): return len(pd.read_sql('select * from orders', source))
def update_orders(target): target.execute('update orders set count = 2')
"""
READ_FILE = "int(pd.read_csv(root / 'a.csv')['count'].sum())"
READ_TABLE = "connection.execute('select max(count) from orders').fetchone()[0]"


@pytest.fixture(autouse=True)
def project_files():
    Path("data").mkdir()
    Path("data/a.csv").write_text("count\n1\n")
    Path("update.sh").write_text("echo 1 >> data/a.csv")
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript("create table orders as select 1 as count")


def enable_write_and_run_reader(shell, write_statement, read_expression):
    shell.run_all(
        [
            SETUP_CELL,
            "is_enabled = False",
            f"%%task write\nif is_enabled: {write_statement}",
            f"%%task read\nvalue = {read_expression}",
        ]
    )
    shell.run_cell(shell.edit_cell("is_enabled = False", "is_enabled = True"))
    assert not shell.run_cell("read").error_name


@pytest.mark.parametrize(
    ("write_statement", "read_expression"),
    [
        ("open('flag', 'w').close()", "1 + os.path.exists('flag')"),
        ("frame.to_csv(root / 'a.csv')", READ_FILE),
        ("frame.to_csv(path)", READ_FILE),
        ("path.write_text('count\\n2')", READ_FILE),
        ("Path('data/a.csv').write_text('count\\n2')", READ_FILE),
        ("publish()", READ_FILE),
        ("frame.to_csv(settings['output']['path'])", READ_FILE),
        ("frame.to_csv(f'{root}/{chr(97)}.csv')", READ_FILE),
        ("[frame.to_csv(each) for each in root.iterdir()]", READ_FILE),
        ("os.system('sh update.sh')", READ_FILE),
        ("logger.error('1')", READ_FILE),
        ("frame.to_csv(root / 'b.csv')", "len(os.listdir('data'))"),
        ("frame.to_sql('orders', connection, if_exists='replace')", READ_TABLE),
        ("update_orders(connection)", READ_TABLE),
        ("connection.executescript('update orders set count = 2')", READ_TABLE),
    ],
)
def test_first_write_precedes_reader(shell, write_statement, read_expression):
    enable_write_and_run_reader(shell, write_statement, read_expression)
    assert shell.evaluate_literal("value") == 2


@pytest.mark.parametrize(
    ("write_statement", "read_expression"),
    [
        ("frame.to_csv(root / 'b.csv')", READ_FILE),
        ("other = pd.read_csv(path).describe()", READ_FILE),
        ("from sklearn.cluster import KMeans; model = KMeans(1).fit(frame)", READ_FILE),
        ("os.system('true')", READ_FILE),
        (
            "import statistics; statistics.fmean(frame['count']); frame.to_csv(Path.cwd() / 'model.bin')",
            READ_FILE,
        ),
        ("import yaml; model = yaml.safe_load('depth: 3')", READ_FILE),
        ("frame.to_csv('model.csv')", "len(os.listdir('data'))"),
        (f"other = {READ_TABLE}", READ_TABLE),
        ("other = len(pd.read_sql('select * from orders', connection).dropna())", READ_TABLE),
        ("print(count_orders(connection), connection.cursor())", READ_TABLE),
    ],
)
def test_task_that_writes_no_input_of_the_reader_stays_stale(shell, write_statement, read_expression):
    enable_write_and_run_reader(shell, write_statement, read_expression)
    assert shell.get_states()["write"] == "stale"


@pytest.mark.parametrize("read_expression", [READ_FILE, "len(os.listdir('data'))"])
@pytest.mark.parametrize(
    ("statement", "expected"),
    [("frame.to_csv('model.csv')", "stale"), ("frame.to_csv(path)", "ran"), ("publish()", "ran")],
)
def test_slow_reader_of_the_file_runs_only_if_its_code_shows_a_write(
    shell, monkeypatch, read_expression, statement, expected
):
    monkeypatch.setattr(write_inference, "SLOW_TASK_SECONDS", 0)
    enable_write_and_run_reader(shell, f"{statement}\nrow_count = count_rows(path)", read_expression)
    assert shell.get_states()["write"] == expected


def test_write_that_an_edit_adds_precedes_reader(shell):
    shell.run_all([SETUP_CELL, "%%task write\ntotal = 0", f"%%task read\nvalue = {READ_FILE}"])
    shell.edit_cell("total = 0", "frame.to_csv(path)")
    shell.run_cell("read")
    assert shell.evaluate_literal("value") == 2


def test_task_that_was_never_executed_does_not_write(shell):
    write_cell = "%%task write\nframe.to_sql('orders', connection, if_exists='append', index=False)"
    shell.write_cells([SETUP_CELL, write_cell, f"%%task read\nvalue = {READ_TABLE}"])
    shell.run_cell(0)
    shell.run_cell("read")
    assert shell.evaluate_literal("value") == 1


def test_failed_tasks_are_not_searched_for_writes_by_each_later_cell(shell, monkeypatch):
    searches = []
    monkeypatch.setattr(
        "nbdag.engine.scheduling.possible_writers.find_possible_writers",
        lambda *arguments: searches.append(arguments) or set(),
    )
    shell.run_all(["%%task broken\nopen('missing.txt')", "%%task later\nname = 'missing.txt'"])
    shell.run_cell("later")
    assert (shell.get_states(), searches) == ({"broken": "failed", "later": "ran"}, [])
