"""The migration from format 1."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from nbdag.execute.record import decode_record
from nbdag.serialization.payloads import deserialize_values
from nbdag.store import format1, maintenance
from nbdag.store.store import open_store
from tests.support.command_line import read_history, run_nbdag
from tests.support.format1 import install_fixture

LIST_TASKS = f"from {maintenance.__name__} import {maintenance.get_cache_usage.__name__} as f; print(f())"
KILL_BEFORE_COMMIT = f"""
import importlib, os, signal
module = importlib.import_module({format1.__name__!r})
migrate = module.migrate_index
def migrate_and_die(connection):
    connection.execute("PRAGMA cache_size = 1")  # so that uncommitted pages reach the file
    migrate(connection)
    os.kill(os.getpid(), signal.SIGKILL)
module.migrate_index = migrate_and_die
{LIST_TASKS}
"""


def query_index(home_directory, query):
    with closing(sqlite3.connect(home_directory / "cache" / "index.sqlite")) as connection:
        return connection.execute(query).fetchall()


def test_index_migration_survives_kill_and_concurrency(nbdag_home, tmp_path):
    install_fixture("3.11", nbdag_home, tmp_path)
    expected = query_index(nbdag_home, "SELECT scope, task, used, data FROM entries")
    assert subprocess.run([sys.executable, "-c", KILL_BEFORE_COMMIT]).returncode == -signal.SIGKILL
    processes = [subprocess.Popen([sys.executable, "-c", LIST_TASKS]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    query = "SELECT document, task, used, data FROM uses JOIN results ON id = result"
    assert sorted(query_index(nbdag_home, query)) == sorted(expected)


def test_old_result_can_be_pinned_but_is_not_reused(nbdag_home, tmp_path):
    install_fixture("3.14", nbdag_home, tmp_path)
    run_nbdag("pin", "sales.py", "load")
    run_nbdag("run", "sales.py")
    tasks = read_history("sales.py")[-1]["tasks"]
    assert (tasks["load"]["state"], tasks["load"]["reason"]) == ("cached", "pinned")
    assert tasks["label"]["reason"] == "its result was stored by an earlier release of nbdag"
    run_nbdag("run", "sales.py")
    assert read_history("sales.py")[-1]["tasks"]["label"]["state"] == "cached"


def test_airflow_run_file_loads():
    # This is format 1's pickle of `[Package(("x",), skeleton)]`. The inner pickle `skeleton` calls the
    # identity function `same(7)`.
    data = (
        b"\x80\x04](\x8c\x19nbdag.fingerprint.packing\x8c\x07Package\x93(\x8c\x01x\x85"
        b"C\x24cnbdag.fingerprint.revive\nsame\nK\x07\x85R.))\x89t\x81e."
    )
    assert deserialize_values(format1.migrate_run_file(data), lambda _: [], {}, None) == {"x": 7}


@pytest.mark.parametrize(
    ("version", "expected"), [("3.11", False), ("3.14", sys.version_info[:2] == (3, 14))]
)
def test_bytecode_is_loaded_only_by_its_python_version(nbdag_home, tmp_path, monkeypatch, version, expected):
    install_fixture(version, nbdag_home, tmp_path)
    store, loaded, loads = open_store(), [], format1.marshal.loads
    entry = store.get_pinned_entries(str(tmp_path.resolve() / "definitions.py"))["functions"]
    record = decode_record(entry, store.read_blob)
    monkeypatch.setattr(
        format1, "marshal", SimpleNamespace(loads=lambda data: loaded.append(data) or loads(data))
    )
    assert record.load_values(store.read_blobs, {}, {})["triple"](2) == 6
    assert bool(loaded) == expected
