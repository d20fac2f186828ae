"""Reads of the clock that no source shows: deep inside a library, in native code and in SQL."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

LIBRARY_SOURCE = """
import datetime, time
IMPORT_TIME = datetime.datetime.now()
def read(source, depth=5):
    if depth:
        return read(source, depth - 1)
    if source == 'datetime':
        return datetime.datetime.now().year
    return datetime.date.fromtimestamp(time.time() if source == 'seconds' else 0).year
"""
SETUP_CELL = """
import json, sqlite3
from pathlib import Path
import duckdb, numpy as np, pandas as pd, sqlalchemy
from dateutil import rrule
settings = json.loads(Path('settings.json').read_text())
lite = sqlite3.connect('shop.db')
"""
SETTINGS_TEXT = """{"relative": "today", "fixed": "2020-01-01", "modifier": "now",
    "clock_query": "select current_time is null", "fixed_query": "select date('2020-01-01')"}"""


@pytest.fixture(autouse=True)
def project_files(monkeypatch):
    Path("site-packages").mkdir()
    Path("site-packages/almanac.py").write_text(LIBRARY_SOURCE)
    monkeypatch.syspath_prepend("site-packages")
    Path("settings.json").write_text(SETTINGS_TEXT)
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript("""
            create view clock as select julianday('now') > 0; create view recent as select * from clock;
            create view fixed as select date('2020-01-01', 'localtime')
        """)
    yield
    sys.modules.pop("almanac", None)


def run_twice(shell, source):
    """Return the state and the reason of the task `source` after a restart."""
    outputs = shell.run_all([SETUP_CELL, f"%%task read\n{source}"])
    assert [output.error_message for output in outputs if output.error_name] == []
    shell.restart()
    shell.run_all()
    return shell.get_states()["read"], shell.get_reason("read")


@pytest.mark.parametrize(
    "source",
    [
        "import almanac\nout = almanac.read('datetime')",
        "import almanac\nout = almanac.read('seconds')",
        "out = rrule.rrule(rrule.DAILY, count=1)[0]",
        "out = pd.Timestamp(json.load(open('settings.json'))['relative'])",
        "out = pd.to_datetime([json.load(open('settings.json'))['relative']])",
        "out = pd.Series(pd.to_datetime(['2020'])) < settings['relative']",
        "out = np.datetime64(json.load(open('settings.json'))['relative'])",
        "out = lite.execute('select * from recent').fetchall()",
        "out = lite.execute('select date(?)', [settings['modifier']]).fetchall()",
        "out = pd.read_sql(settings['clock_query'], sqlite3.connect(':memory:'))",
        "out = pd.read_sql(sqlalchemy.select(sqlalchemy.func.current_time()), 'sqlite://')",
        "out = duckdb.connect().execute(settings['clock_query']).fetchall()",
    ],
)
def test_indirect_clock_read_reruns_task(shell, source):
    state, reason = run_twice(shell, source)
    assert (state, "current date" in reason) == ("ran", True), reason


@pytest.mark.parametrize(
    "source",
    [
        "import almanac\nout = almanac.read('epoch')",
        "out = pd.Timestamp(settings['fixed']), np.datetime64(settings['fixed'])",
        "out = lite.execute('select * from fixed').fetchall()",
        "import matplotlib.dates\nout = type(matplotlib.dates.YearLocator()).__name__",
        "out = duckdb.connect().execute(settings['fixed_query']).fetchall()",
    ],
)
def test_fixed_date_is_restored(shell, source):
    state, reason = run_twice(shell, source)
    assert state == "cached", reason


def test_duckdb_view_that_reads_the_clock_reruns_task(shell):
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute("create view recent as select year(current_date)")
    source = "with duckdb.connect('shop.duckdb') as shop: out = shop.sql('from recent').fetchall()"
    assert "current date" in run_twice(shell, source)[1]


def test_task_keeps_the_trace_callback_of_the_user(shell):
    shell.run_all(f"""{SETUP_CELL}
%%task read
statements = []
lite.execute('select 1').fetchall()
lite.set_trace_callback(statements.append)
---
lite.execute('select 2').fetchall()
""")
    assert shell.evaluate_literal("statements") == ["select 2"]


@pytest.mark.parametrize(
    ("function", "argument", "expected_state"),
    [
        ("almanac.read", "'datetime'", "ran"),
        ("pd.to_datetime", "json.load(open('settings.json'))['relative']", "ran"),
        ("pd.to_datetime", "json.load(open('settings.json'))['fixed']", "cached"),
    ],
)
def test_clock_read_in_pool_worker_reruns_task(shell, function, argument, expected_state):
    source = f"""import almanac, multiprocessing
with multiprocessing.get_context('spawn').Pool(1) as pool:
    out = pool.map({function}, [{argument}])
del pool"""
    state, reason = run_twice(shell, source)
    assert (state, "current date" in reason) == (expected_state, expected_state == "ran"), reason


TIMER_SOURCE = """
import time
class Timer:
    def __init__(self):
        self.start = None
    def __enter__(self):
        self.start = time.time()
        return self
    def __exit__(self, *exception_info):
        self.end = time.time()
        self.elapsed = self.end - self.start
with Timer() as timer:
    out = 1
"""


@pytest.mark.parametrize(
    ("last_statement", "expected"),
    [("print(timer.elapsed > 9)", "cached"), ("out = timer.start", "ran"), ("out = time.time()", "ran")],
)
def test_timer_class_reads_clock_only_if_absolute_time_is_used(shell, last_statement, expected):
    definition, _, body = TIMER_SOURCE.partition("with ")
    shell.run_all([definition, f"%%task read\nwith {body}{last_statement}"])
    shell.restart()
    shell.run_all()
    assert shell.get_states()["read"] == expected


def test_function_named_after_current_time_reads_clock(shell):
    Path("site-packages/almanac.py").write_text("from time import time as now_in_system_tz")
    assert run_twice(shell, "import almanac\nout = almanac.now_in_system_tz()")[0] == "ran"
