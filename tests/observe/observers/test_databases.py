"""Queries on local databases and on a PostgreSQL server, and lazy scans of files."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg
import pytest

from nbdag.kernel.session import get_current_session
from nbdag.observe.files import database_digests, dependencies
from nbdag.serialization.fingerprints import compute_snapshot
from tests.observe.differential import call_in_subprocess, run_as_notebook
from tests.support.postgresql import run_postgresql_server

SQLITE = "import sqlite3\nconnection = sqlite3.connect('shop.db')\n"
ENGINE = "import sqlalchemy as sa\nengine = sa.create_engine('sqlite:///shop.db')\n"
QUERY = "'select x from orders'"
SQLITE_CLIENTS = {
    "connection": (SQLITE, f"connection.execute({QUERY}).fetchall()[0][0]"),
    "cursor": (SQLITE + "cursor = connection.cursor()", f"cursor.execute({QUERY}).fetchone()[0]"),
    "attribute": (
        SQLITE + "class Shop: pass\nshop = Shop()\nshop.link = connection",
        f"shop.link.execute({QUERY}).fetchone()[0]",
    ),
    "attached": (
        SQLITE.replace("shop.db", ":memory:") + "connection.execute(\"attach 'shop.db' as shop\")",
        f"connection.execute({QUERY}).fetchone()[0]",
    ),
    "engine": (ENGINE + "import pandas as pd", f"int(pd.read_sql({QUERY}, engine).x[0])"),
    "engine connection": (ENGINE + "link = engine.connect()", f"link.scalar(sa.text({QUERY}))"),
    "session": (
        ENGINE + "from sqlalchemy.orm import Session\nsession = Session(engine)",
        f"session.scalar(sa.text({QUERY}))",
    ),
    "model": (
        ENGINE
        + """from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
class Base(DeclarativeBase): pass
class Order(Base):
    __tablename__ = "orders"
    x: Mapped[int] = mapped_column(primary_key=True)
session = Session(engine)""",
        "session.scalar(sa.select(Order)).x",
    ),
}


def run_sqlite_script(script, path="shop.db"):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def run_after_restart(shell, task="query"):
    """Return the state of `task` and the variable `value` after running every cell in a new shell."""
    shell.restart()
    assert [output.error_message for output in shell.run_all() if output.error_name] == []
    return shell.get_states()[task], shell.evaluate_literal("value")


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
@pytest.mark.parametrize("client", SQLITE_CLIENTS)
def test_sqlite_query_is_reused_until_data_changes(shell, client, journal_mode):
    setup, expression = SQLITE_CLIENTS[client]
    run_sqlite_script(f"pragma journal_mode={journal_mode}; create table orders as select 1 as x")
    shell.run_all([setup, f"%%task query\nvalue = {expression}", "%%task report\ndouble = value * 2"])
    assert run_after_restart(shell) == ("cached", 1), shell.get_reason("query")
    run_sqlite_script("update orders set x = 2")
    shell.run_cell("report")
    assert shell.evaluate_literal("double") == 4


def test_hashing_keeps_the_locks_of_an_open_database(shell):
    run_sqlite_script("pragma journal_mode=wal; create table orders as select 1 as x")
    shell.run_all([SQLITE, f"%%task query\nvalue = connection.execute({QUERY}).fetchall()"])
    update = f"{SQLITE}connection.executescript('update orders set x = 2'); connection.close()"
    subprocess.run([sys.executable, "-c", update], check=True)
    assert Path("shop.db-wal").exists()
    shell.run_cell("query")
    assert shell.evaluate_literal("value") == [(2,)]


@pytest.mark.parametrize(
    ("setup", "expression"),
    [
        ("connection.create_function('f', 0, lambda: 1)", "connection.execute('select f()').fetchone()[0]"),
        (
            "connection.execute('create temp table t as select 1')",
            "connection.execute('select * from t').fetchone()[0]",
        ),
        ("connection.row_factory = lambda *_: 1", "connection.execute('select 0').fetchone()"),
        ("connection.execute('update orders set x = 1')", f"connection.execute({QUERY}).fetchone()[0]"),
        ("cursor = connection.execute('select 1')", "cursor.fetchone()[0]"),
    ],
    ids=["function", "temporary table", "row factory", "uncommitted", "pending rows"],
)
def test_sqlite_session_state_is_an_input(shell, setup, expression):
    run_sqlite_script("create table orders as select 0 as x")
    shell.run_all([SQLITE, setup, f"%%task query cache=on\nvalue = {expression}"])
    shell.execute("connection.close()", "close")
    shell.edit_cell(setup, setup.replace("1", "2"))
    assert run_after_restart(shell) == ("ran", 2)


@pytest.mark.parametrize(
    "setup", [SQLITE + "cursor = connection.cursor()", "import duckdb\ncursor = duckdb.connect()"]
)
def test_restored_query_sets_cursor_description(shell, setup):
    query = "%%task query\nrows = cursor.execute('select 1 as amount').fetchall()"
    shell.run_all([setup, query, "value = cursor.description[0][0]"])
    assert run_after_restart(shell) == ("cached", "amount")


@pytest.mark.parametrize(
    ("setup", "write", "read"),
    [
        (
            SQLITE,
            "frame.to_sql('t', connection, if_exists='replace')",
            "pd.read_sql('select v from t', connection)",
        ),
        (ENGINE, "frame.to_sql('t', engine, if_exists='replace')", "pd.read_sql('select v from t', engine)"),
        (
            ENGINE.replace("/shop.db", ""),
            "frame.to_sql('t', engine, if_exists='replace')",
            "pd.read_sql('select v from t', engine)",
        ),
        (
            "import sqlite3",
            "frame.to_sql('t', sqlite3.connect('shop.db'), if_exists='replace')",
            "pd.read_sql('select v from t', sqlite3.connect('shop.db'))",
        ),
        (
            SQLITE.replace("shop.db", ":memory:"),
            "frame.to_sql('t', connection)",
            "pd.read_sql('select v from t', connection)",
        ),
        ("import duckdb\nlink = duckdb.connect()", "link.register('t', frame)", "link.sql('from t').df()"),
        (
            "import duckdb\nlink = duckdb.connect('shop.duckdb')",
            "link.sql('create or replace table t as from frame')",
            "link.sql('from t').df()",
        ),
        (
            "import duckdb",
            "duckdb.sql('create or replace table t as from frame')",
            "duckdb.sql('from t').df()",
        ),
    ],
    ids=[
        "sqlite",
        "engine",
        "engine in memory",
        "new connections",
        "memory",
        "register",
        "duckdb",
        "default",
    ],
)
def test_write_creates_edge_to_reader(shell, request, setup, write, read):
    request.addfinalizer(lambda: duckdb.default_connection().sql("drop table if exists t"))
    writer = f"%%task export\nframe = pd.DataFrame({{'v': [scale]}})\n{write}"
    shell.run_all(
        [f"import pandas as pd\n{setup}", "scale = 2", writer, f"%%task query\nvalue = int({read}.v[0])"]
    )
    assert shell.evaluate_literal("value") == 2
    shell.run_cell(shell.edit_cell("scale = 2", "scale = 3"))
    output = shell.run_cell("query")
    assert (output.error_message, shell.evaluate_literal("value")) == ("", 3)
    assert "writes to" in " ".join(output.status_lines)


def test_query_is_reused_after_equal_rows_are_rewritten(shell):
    shell.run_all(f"""
        import sqlite3, pandas as pd
        connection = sqlite3.connect("shop.db")
        %%task export
        pd.DataFrame({{"x": [1]}}).to_sql("orders", connection, if_exists="replace", index=False)
        %%task query
        value = connection.execute({QUERY}).fetchall()
    """)
    assert run_after_restart(shell) == ("cached", [(1,)])


@pytest.mark.parametrize(
    "setup", [SQLITE + "link = connection.cursor()", "import duckdb\nlink = duckdb.connect()"]
)
def test_rows_left_after_chained_fetch_reach_the_next_cell(shell, setup):
    query = "%%task query\nfirst = link.execute('select 1 union all select 2').fetchone()"
    shell.run_all([setup, query, "value = link.fetchall()"])
    assert run_after_restart(shell) == ("ran", [(2,)])


def test_duckdb_query_tracks_source_file_of_view(shell):
    Path("sales.csv").write_text("x\n1\n")
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute("create view sales as from 'sales.csv'")
    shell.run_all("""
        import duckdb
        link = duckdb.connect("shop.duckdb", read_only=True)
        %%task query
        value = link.execute("select sum(x) from sales").fetchone()[0]
    """)
    assert run_after_restart(shell) == ("cached", 1)
    Path("sales.csv").write_text("x\n2\n")
    assert run_after_restart(shell) == ("ran", 2)


@pytest.mark.parametrize(
    ("setup", "expression"),
    [
        ("import polars as pl\nscan = pl.scan_parquet('parts')", "scan.collect()['x'].sum()"),
        ("import polars as pl\nscan = pl.scan_parquet('parts/*.parquet')", "scan.collect()['x'].sum()"),
        ("import dask.dataframe as dd\nscan = dd.read_parquet('parts')", "int(scan.x.sum().compute())"),
    ],
    ids=["polars directory", "polars glob", "dask"],
)
def test_lazy_scan_tracks_source_files(shell, setup, expression):
    Path("parts").mkdir()
    duckdb.sql("copy (select 1 as x) to 'parts/a.parquet'")
    shell.run_all([setup, f"%%task query\nvalue = {expression}"])
    assert run_after_restart(shell) == ("cached", 1), shell.get_reason("query")
    duckdb.sql("copy (select 2 as x) to 'parts/a.parquet'")
    assert run_after_restart(shell) == ("ran", 2)
    duckdb.sql("copy (select 3 as x) to 'parts/b.parquet'")
    assert run_after_restart(shell) == ("ran", 5)


def test_opt_in_still_tracks_address_of_unknown_client(shell, monkeypatch):
    monkeypatch.setenv("ADDRESS", "staging")
    shell.run_all("""
        import os, weakref
        settings = {"address": os.environ["ADDRESS"]}
        ---
        client = [weakref.ref(os), settings]
        %%task query ttl=1h
        value = client[1]["address"]
    """)
    assert run_after_restart(shell) == ("cached", "staging")
    monkeypatch.setenv("ADDRESS", "production")
    assert run_after_restart(shell) == ("ran", "production")


def test_sql_magic_tracks_connection(kernel, monkeypatch):
    for path, value in (("shop.db", 1), ("other.db", 2)):
        run_sqlite_script(f"create table orders as select {value} as x", path)
    kernel.run_all("""
        import os
        os.environ.update(PLOOMBER_STATS_ENABLED="false", PLOOMBER_VERSION_CHECK_DISABLED="true")
        %load_ext sql
        %config SqlMagic.autopandas = True
        ---
        %sql sqlite:///shop.db
        %%task query
        %%sql frame <<
        select x from orders
    """)
    kernel.run_cell("query")
    assert kernel.get_states() == {"query": "cached"}, kernel.get_reason("query")
    kernel.run_cell(kernel.edit_cell("shop.db", "other.db"))
    kernel.run_cell("query")
    assert kernel.evaluate_literal("frame.x.tolist()") == [2]


SERVER_CLIENTS = {
    "psycopg": (
        "import os, psycopg\nlink = psycopg.connect(os.environ['URL'], autocommit=True)",
        "link.execute({!r})",
    ),
    "sqlalchemy": (
        "import os, sqlalchemy as sa\n"
        "url = os.environ['URL'].replace('postgresql', 'postgresql+psycopg', 1)\n"
        "link = sa.create_engine(url, isolation_level='AUTOCOMMIT')",
        "link.connect().exec_driver_sql({!r})",
    ),
}


@pytest.fixture(scope="module")
def socket_directory():
    with run_postgresql_server() as directory:
        with psycopg.connect(host=directory, user="postgres", autocommit=True) as connection:
            connection.execute("create database staging")
            connection.execute("create database production")
        yield directory


@pytest.fixture
def select_database(socket_directory, monkeypatch):
    """Return a function that sets `$URL`, and gives that database's table `orders` one row."""

    def select(database, value, password="first-Passw0rd"):
        url = f"postgresql://postgres:{password}@/{database}?host={socket_directory}"
        monkeypatch.setenv("URL", url)
        with psycopg.connect(url) as connection:
            connection.execute(f"drop table if exists orders; create table orders as select {value} as x")

    return select


@pytest.mark.xdist_group("postgresql")
@pytest.mark.parametrize("client", SERVER_CLIENTS)
class TestServer:
    @staticmethod
    def run_query(shell, client, option, writer=()):
        setup, template = SERVER_CLIENTS[client]
        query = f"%%task query {option}\nvalue = {template.format('select x from orders')}.fetchall()[0][0]"
        shell.run_all([setup, *writer, query])

    def test_query_runs_without_opt_in(self, shell, select_database, client):
        select_database("staging", 1)
        self.run_query(shell, client, "")
        assert run_after_restart(shell) == ("ran", 1)
        assert "it queried PostgreSQL. Add `ttl=1h`" in shell.get_reason("query")

    @pytest.mark.parametrize("option", ["ttl=1h", "cache=on"])
    def test_opt_in_depends_on_address_but_not_password(self, shell, select_database, client, option):
        select_database("staging", 1)
        self.run_query(shell, client, option)
        select_database("staging", 2, password="second-Passw0rd")
        assert run_after_restart(shell) == ("cached", 1), shell.get_reason("query")
        select_database("production", 9)
        assert run_after_restart(shell) == ("ran", 9)

    def test_version_option_invalidates_query_on_data_change(self, shell, select_database, client):
        select_database("staging", 1)
        expression = SERVER_CLIENTS[client][1].format("select max(x) from orders")
        self.run_query(shell, client, f'version="{expression}.fetchall()"')
        assert run_after_restart(shell) == ("cached", 1), shell.get_reason("query")
        select_database("staging", 2)
        assert run_after_restart(shell) == ("ran", 2)

    @pytest.mark.parametrize("header", ["%%task export\n", ""], ids=["task", "plain cell"])
    def test_opt_in_still_tracks_preceding_write(self, shell, select_database, client, header):
        select_database("staging", 1)
        update = SERVER_CLIENTS[client][1].format("update orders set x = 2")
        self.run_query(shell, client, "ttl=1h", [f"{header}{update};"])
        index = shell.edit_cell("x = 2", "x = 3")
        if not header:
            shell.run_cell(index)
        shell.run_cell("query")
        assert shell.evaluate_literal("value") == 3


@pytest.mark.parametrize(
    "body",
    [
        f"{SQLITE}value = connection.execute({QUERY}).fetchall()[0][0]",
        f"{ENGINE}with engine.connect() as link:\n    value = link.scalar(sa.text({QUERY}))",
        f"{ENGINE}from sqlalchemy.orm import Session\nwith Session(engine) as link:\n"
        f"    value = link.scalar(sa.text({QUERY}))",
    ],
    ids=["sqlite", "engine", "session"],
)
def test_task_that_opens_its_own_connection_is_reused(shell, body):
    run_sqlite_script("create table orders as select 1 as x")
    shell.run_all([f"%%task query\n{body}"])
    assert run_after_restart(shell) == ("cached", 1), shell.get_reason("query")
    run_sqlite_script("update orders set x = 2")
    assert run_after_restart(shell) == ("ran", 2)


def test_edit_of_a_mapped_class_invalidates_its_query(shell):
    run_sqlite_script("create table orders as select 1 as x, 2 as y")
    setup, expression = SQLITE_CLIENTS["model"]
    shell.run_all([setup, f"%%task query\nvalue = {expression}"])
    shell.edit_cell("mapped_column(primary", "mapped_column('y', primary")
    assert run_after_restart(shell) == ("ran", 2)


def test_xarray_dataset_tracks_source_file(shell):
    write = (
        "xr.Dataset({{'x': ('day', [{}])}}).to_netcdf('new.nc', engine='scipy'); os.replace('new.nc', 'a.nc')"
    )
    shell.execute(f"import os, xarray as xr; {write.format(1)}", "write")
    shell.run_all(
        ["import os, xarray as xr\ndata = xr.open_dataset('a.nc')", "%%task query\nvalue = int(data.x.sum())"]
    )
    assert run_after_restart(shell) == ("cached", 1), shell.get_reason("query")
    shell.execute(write.format(2), "write")
    assert run_after_restart(shell) == ("ran", 2)


@pytest.mark.xdist_group("postgresql")
def test_restored_query_sets_the_description_of_a_server_cursor(shell, select_database):
    select_database("staging", 1)
    setup = f"{SERVER_CLIENTS['psycopg'][0]}\ncursor = link.cursor()"
    query = f"%%task query ttl=1h\nrows = cursor.execute({QUERY}).fetchall()"
    shell.run_all([setup, query, "value = cursor.description[0].name"])
    assert run_after_restart(shell) == ("cached", "x")


@pytest.mark.parametrize(("engine", "expected"), [("connection", ("cached", 1)), ("duckdb", ("ran", 30))])
def test_duckdb_table_takes_precedence_over_variable_of_its_name(shell, engine, expected):
    shell.run_all(f"""
        import duckdb, pandas as pd
        connection = duckdb.connect()
        connection.execute("create table orders as select 1 as x")
        ---
        orders = pd.DataFrame({{"x": [20]}})
        %%task query
        value = {engine}.sql("select x from orders").fetchall()[0][0]
        """)
    shell.edit_cell("20", "30")
    assert run_after_restart(shell) == expected, shell.get_reason("query")


def test_sqlalchemy_table_name_is_no_variable(shell):
    shell.run_all("""
        import sqlalchemy as sa
        engine, metadata = sa.create_engine("sqlite:///crm.db"), sa.MetaData()
        sa.Table("customers", metadata, sa.Column("x", sa.Integer)).create(engine, checkfirst=True)
        ---
        customers = 20
        %%task query
        with engine.connect() as connection:
            value = len(connection.execute(sa.select(metadata.tables["customers"])).all())
        """)
    shell.edit_cell("20", "30")
    assert run_after_restart(shell) == ("cached", 0), shell.get_reason("query")


def test_file_behind_view_is_tracked_outside_working_directory(shell, tmp_path_factory):
    path = tmp_path_factory.mktemp("outside") / "orders.csv"
    path.write_text("x\n1\n")
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute(f"create view orders as from '{path}'")
    shell.run_all("""
        import duckdb
        %%task query
        with duckdb.connect("shop.duckdb", read_only=True) as connection:
            value = connection.sql("select x from orders").fetchall()[0][0]
        """)
    assert run_after_restart(shell) == ("cached", 1), shell.get_reason("query")
    path.write_text("x\n2\n")
    assert run_after_restart(shell) == ("ran", 2)


def test_dask_csv_scan_is_restored_in_another_process():
    Path("orders.csv").write_text("x\n1\n")
    source = """
        import dask.dataframe as dd
        scan = dd.read_csv('orders.csv')
        %%task t
        out = int(scan.x.sum().compute())
        """
    states = [call_in_subprocess(get_task_state, source) for _ in range(2)]
    assert states == ["ran", "cached"]


def get_task_state(source):
    return str(run_as_notebook(source, True)[1].state)


def test_databases_of_shell_are_no_inputs_of_value_that_refers_to_shell(shell):
    history_path = Path("history.db").absolute()
    with closing(sqlite3.connect(history_path)) as history:
        history.execute("create table lines (source)")
        shell.ipython.history_manager.db = history
        shell.run_all("""
            import threading
            sinks = [threading.local(), get_ipython().history_manager]
            %%task count
            sink_count = len(sinks)
            """)
        record = get_current_session().engine._state.node_results["count"].record
    assert "databases" not in record.observations


@pytest.mark.parametrize(
    "connect", ["sqlite3.connect('built.db', autocommit=True)", "duckdb.connect('built.duckdb')"]
)
def test_query_is_restored_after_database_is_rebuilt_with_equal_rows(shell, monkeypatch, connect):
    monkeypatch.setattr(dependencies, "MIN_SLOW_QUERY_SECONDS", 0)
    monkeypatch.setattr(database_digests, "HASHED_BYTES_PER_SECOND", float("inf"))
    shell.write_cells(f"""
        import duckdb, sqlite3
        connection = {connect}
        %%task build
        for statement in ("drop table if exists t", "create table t as select 1 as x union all select 2"):
            connection.execute(statement).fetchall()
        %%task query
        rows = connection.execute("select x from t").fetchall()
        """)
    for edit, expected in [
        (None, ("ran", [1, 2])),
        (None, ("cached", [1, 2])),
        ("select 3", ("ran", [1, 3])),
    ]:
        if edit:
            shell.edit_cell("select 2", edit)
        shell.restart()
        shell.run_all()
        assert (shell.get_states()["query"], shell.evaluate_literal("[x for x, in rows]")) == expected
        shell.execute("connection.close()")


@pytest.mark.parametrize("header", ["---", "%%task write"])
def test_query_runs_after_an_edit_adds_an_uncommitted_write(shell, header):
    shell.run_all(f"""
        import sqlite3
        connection = sqlite3.connect("open.db")
        connection.executescript("create table if not exists t as select 1 as x");
        {header}
        pass
        %%task query
        value = connection.execute("select x from t").fetchone()[0]
        """)
    shell.edit_cell("pass", "connection.execute('update t set x = 2');")
    assert run_after_restart(shell) == ("ran", 2)
    shell.execute("connection.close()")


def test_fetch_runs_after_an_edit_leaves_rows_in_the_cursor(shell):
    shell.run_all("""
        import sqlite3
        cursor = sqlite3.connect(":memory:").cursor()
        %%task first
        first = cursor.execute("select 1 as x union all select 2").fetchall()
        %%task query
        value = [x for x, in cursor]
        """)
    shell.edit_cell("fetchall", "fetchone")
    assert run_after_restart(shell) == ("ran", [2])
    shell.execute("cursor.connection.close()")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("[]::int[]", "null::int[]"),
        ("[[1], [2]]", "[[1, 2]]"),
        ("interval 1 month", "interval 30 day"),
        ("'0.0'::double", "'-0.0'::double"),
    ],
)
def test_duckdb_values_with_one_hash_have_different_fingerprints(first, second):
    digests = []
    for value in (first, first, second):
        with duckdb.connect() as connection:
            connection.execute(f'create table t as select {value} as "a b"').fetchall()
            digests.append(compute_snapshot(connection, None).digest)
    assert digests[0] == digests[1] != digests[2]
