"""Install the format 1 fixtures, which commit 8e9068c wrote, for a project in another directory.

Format 1 identifies a notebook by its absolute path, its scope. This module rewrites the scopes in a copy of
a fixture. It imports nothing from nbdag, so that a change to nbdag cannot change the fixtures' meaning.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "store" / "formats" / "1"
ORIGINAL_DIRECTORY = "/tmp/nbdag-fixture"
SCHEDULE_VARIANTS = "", "[[], {'region': 'asia'}]"


def install_fixture(python_version, home_directory, project_directory):
    """Copy the store that `python_version` wrote to `home_directory`, and its notebooks to the project."""
    shutil.copytree(FIXTURE_DIRECTORY / f"python{python_version}", home_directory)
    shutil.copytree(FIXTURE_DIRECTORY / "sources", project_directory, dirs_exist_ok=True)
    for source in (FIXTURE_DIRECTORY / "sources").glob("*.py"):
        old_scope = f"{ORIGINAL_DIRECTORY}/{source.name}"
        new_scope = str(project_directory.resolve() / source.name)
        _move_results(home_directory / "cache" / "index.sqlite", old_scope, new_scope)
        _move_pins(home_directory / "data" / "pins", old_scope, new_scope)
        _move_directory(home_directory / "data" / "history", old_scope, new_scope)
        for variant in SCHEDULE_VARIANTS:
            old_key, new_key = f"{old_scope}\0{variant}", f"{new_scope}\0{variant}"
            _move_directory(home_directory / "data" / "schedules", old_key, new_key)


def _hash_name(text):
    return xxh3_128_hexdigest(text.encode())


def _move_results(index_path, old_scope, new_scope):
    with closing(sqlite3.connect(index_path)) as connection, connection:
        scopes = new_scope.encode(), old_scope.encode()
        connection.execute("UPDATE entries SET scope = ? WHERE scope = ?", scopes)


def _move_pins(pin_directory, old_scope, new_scope):
    for path in list(pin_directory.glob(f"{_hash_name(old_scope)}-*.pin")):
        _, header, data = path.read_bytes().split(b"\n", 2)
        version, _, task, *fields = json.loads(header)
        body = json.dumps([version, new_scope, task, *fields]).encode() + b"\n" + data
        new_path = path.with_name(f"{_hash_name(new_scope)}-{_hash_name(task)}.pin")
        new_path.write_bytes(xxh3_64_hexdigest(body).encode() + b"\n" + body)
        path.unlink()


def _move_directory(parent_directory, old_key, new_key):
    if (directory := parent_directory / _hash_name(old_key)).exists():
        directory.rename(parent_directory / _hash_name(new_key))
