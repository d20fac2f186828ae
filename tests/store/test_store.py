"""The `Store` facade: lookups, batching, blobs and pins."""

import array
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from xxhash import xxh3_128_hexdigest

from nbdag.core import hashing
from nbdag.core.errors import NbdagError
from nbdag.store import directories, maintenance, memory_mapping
from nbdag.store.store import StoreError
from tests.support.cache_entries import SCOPE, is_entry_intact, make_entry, store_entry
from tests.support.store_writer_process import record_run

MB = 1 << 20
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or file modes")


def run_python(code, root):
    prelude = (
        "from nbdag.store.store import *; from tests.support.cache_entries import *; store = open_store()\n"
    )
    subprocess.run([sys.executable, "-c", prelude + code], cwd=root, check=True)


def test_find_entries_returns_variants_newest_first(store):
    a, b, other_key_entry = (
        store_entry(store, variant="a"),
        store_entry(store, variant="b"),
        store_entry(store, "load", "other"),
    )
    assert store.find_entries(SCOPE, "load", "k") == [b, a]
    assert store.get_newest_entry(SCOPE, "load") == other_key_entry
    store.mark_entry_used(a)
    assert store.find_entries(SCOPE, "load", "k") == [a, b]
    store.mark_entry_used(other_key_entry)
    store.mark_entry_used(a)
    assert store.get_newest_entry(SCOPE, "load") == a
    store.delete_entry(a)
    assert store.find_entries(SCOPE, "load", "k") == [b]
    assert store.find_entries("another scope", "load", "k") == []


def test_mark_entry_used_skips_write_for_newest_entry(store, second_store, home_directory):
    entry = store_entry(store)
    before = (home_directory / "cache/index.sqlite").read_bytes()
    second_store.mark_entry_used(*second_store.find_entries(SCOPE, "load", "k"))
    second_store.flush()
    assert (home_directory / "cache/index.sqlite").read_bytes() == before
    assert second_store.get_newest_entry(SCOPE, "load") == entry


def test_get_newest_entry_excludes_map_items(store):
    result = store_entry(store)
    store.mark_entry_used(store_entry(store, "load", "item", is_map_item=True))
    assert store.get_newest_entry(SCOPE, "load") == result


def test_scope_may_contain_surrogates(store):
    entry = store_entry(store, scope="/caf\udce9")
    store.pin_entry(entry)
    assert is_entry_intact(store, entry)
    assert [task.scope for task in maintenance.get_cache_usage().tasks] == ["/caf\udce9"]


def test_pending_batch_is_committed_by_timer(store, second_store):
    last = [store_entry(store, f"t{number}") for number in range(250)][-1]
    while not is_entry_intact(second_store, last):
        time.sleep(0.01)
    assert len(maintenance.get_cache_usage().tasks) == 250


def test_small_entries_are_committed_at_exit(store, pytestconfig):
    run_python("store_entry(store, 'a'); store_entry(store, 'b')", pytestconfig.rootpath)
    assert is_entry_intact(store, make_entry("b")[0])


@requires_posix
def test_parent_and_child_can_write_after_fork(store, pytestconfig):
    code = """
import os
store_entry(store, 'a'); store_entry(store, 'waiting')
child = os.fork()
for number in range(200):
    store_entry(store, f'{"parent" if child else "child"}{number}', sizes=[10] * (number % 2))
assert not child or os.waitpid(child, 0)[1] == 0
"""
    run_python(code, pytestconfig.rootpath)
    assert len(maintenance.get_cache_usage().tasks) == 402


def test_store_is_thread_safe(store):
    def store_and_check(number):
        return is_entry_intact(
            store, store_entry(store, f"t{number}", sizes=[100] * (number % 2), seed="shared")
        )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(store_and_check, range(400)))


@pytest.mark.parametrize("size", [0, 100, 2 * MB])
def test_read_blob_returns_private_writable_memory(store, size):
    [digest] = store_entry(store, sizes=[size]).blob_digests
    first = store.read_blob(digest)
    first[:] = bytes(size)
    assert xxh3_128_hexdigest(store.read_blob(digest)) == digest


def test_read_blobs_preserves_order(store):
    assert is_entry_intact(store, store_entry(store, sizes=[5 * MB, 10, 9 * MB, 6 * MB]))


def test_buffers_of_any_item_size_are_stored_as_bytes(store):
    numbers = array.array("d", range(100))
    digest = xxh3_128_hexdigest(numbers)
    store.put_entry(make_entry()[0]._replace(blob_digests=(digest,)), {digest: memoryview(numbers)})
    assert store.read_blob(digest) == numbers.tobytes()


def test_blob_is_written_once_and_verified_once(store, monkeypatch):
    [digest] = store_entry(store, "a", sizes=[2 * MB], seed="same").blob_digests
    inode = os.stat(store.blobs.get_path(digest)).st_ino
    store_entry(store, "b", sizes=[2 * MB], seed="same")
    assert os.stat(store.blobs.get_path(digest)).st_ino == inode
    store.read_blob(digest)
    monkeypatch.setattr(hashing, "xxh3_128_hexdigest", None)
    assert len(store.read_blob(digest)) == 2 * MB


def test_open_mappings_are_limited(store, monkeypatch):
    monkeypatch.setattr(memory_mapping, "MAX_OPEN_MAPPINGS", 3)
    monkeypatch.setattr(memory_mapping, "_open_mappings", type(memory_mapping._open_mappings)())
    [digest] = store_entry(store, sizes=[MB]).blob_digests
    views = [store.read_blob(digest) for _ in range(5)]
    assert [type(view.obj).__name__ for view in views] == ["mmap"] * 3 + ["bytearray"] * 2
    del views
    assert type(store.read_blob(digest).obj).__name__ == "mmap"


def test_put_entry_rejects_missing_blob(store):
    entry, _ = make_entry(sizes=[10])
    with pytest.raises(StoreError, match="missing"):
        store.put_entry(entry, {})
    assert not is_entry_intact(store, entry)


def test_cache_may_be_deleted_while_in_use(store, second_store, home_directory):
    old = store_entry(store, "old", sizes=[10])
    store.pin_entry(old)
    shutil.rmtree(home_directory / "cache")
    new = store_entry(store, "new", sizes=[10])
    assert is_entry_intact(second_store, new)
    assert not is_entry_intact(store, old)
    assert store.get_pinned_entries(SCOPE) == {"old": old}
    assert len(store.read_blob(*old.blob_digests)) == 10


def test_pin_entry_replaces_previous_pin_and_blobs(store, home_directory):
    store.pin_entry(store_entry(store, "load", "first", sizes=[10]))
    store.pin_entry(second := store_entry(store, "load", "second", sizes=[10]))
    assert store.get_pinned_entries(SCOPE) == {"load": second}
    assert store.get_pinned_entries("another scope") == {}
    assert os.listdir(home_directory / "data/pins/blobs") == list(second.blob_digests)
    store.unpin_task(SCOPE, "load")
    assert store.get_pinned_entries(SCOPE) == {}
    assert os.listdir(home_directory / "data/pins/blobs") == []


@requires_posix
def test_store_files_are_owner_only(store, home_directory):
    store.pin_entry(store_entry(store, sizes=[10]))
    record_run(SCOPE, "load")
    assert [
        path for path in [home_directory, *home_directory.rglob("*")] if path.stat().st_mode & 0o077
    ] == []


def test_newer_cache_is_left_untouched(store, second_store, home_directory):
    store_entry(store, sizes=[10])
    with closing(sqlite3.connect(store.index.path)) as connection:
        connection.execute("PRAGMA user_version = 3")
    store.index.close()
    before = {path: path.read_bytes() for path in home_directory.rglob("*") if path.is_file()}
    with pytest.raises(StoreError, match="newer nbdag"):
        store_entry(second_store, "new", sizes=[10])
    for command in maintenance.get_cache_usage, maintenance.collect_garbage, maintenance.clear_cache:
        with pytest.raises(NbdagError, match="newer nbdag"):
            command()
    assert {path: path.read_bytes() for path in home_directory.rglob("*") if path.is_file()} == before


def test_newer_pin_is_left_untouched(store, monkeypatch):
    store.pin_entry(entry := store_entry(store))
    with monkeypatch.context() as patches, pytest.raises(NbdagError, match="newer nbdag"):
        patches.setattr("nbdag.store.pins.FORMAT_VERSION", 0)
        store.unpin_task(SCOPE, "load")
    assert store.get_pinned_entries(SCOPE) == {"load": entry}


def test_relative_nbdag_home_ignores_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NBDAG_HOME", "a relative home")
    before = directories.get_cache_directory()
    monkeypatch.chdir(tmp_path.parent)
    assert directories.get_cache_directory() == before == str(tmp_path / "a relative home/cache")
    assert directories.get_child_environment() == {"NBDAG_HOME": str(tmp_path / "a relative home")}


def test_store_imports_no_slow_modules(home_directory, pytestconfig):
    code = """
import sys, nbdag.history.writer
store_entry(store); store.get_pinned_entries(SCOPE)
assert not {'filelock', 'psutil', 'tempfile', 'platformdirs'} & set(sys.modules)
"""
    run_python(code, pytestconfig.rootpath)


@pytest.mark.parametrize("elapsed_seconds", [3600, 86_400], ids=["after a restart", "a day later"])
def test_verification_marker_expires(store, second_store, monkeypatch, elapsed_seconds):
    [digest] = store_entry(store, sizes=[MB]).blob_digests
    monkeypatch.setattr(hashing, "xxh3_128_hexdigest", lambda _: "wrong digest")
    second_store.read_blob(digest)
    current_time, since_boot = time.time(), time.monotonic()
    monkeypatch.setattr(time, "time", lambda: current_time + elapsed_seconds)
    monkeypatch.setattr(
        time, "monotonic", lambda: since_boot + elapsed_seconds if elapsed_seconds > 3600 else 30
    )
    with pytest.raises(StoreError, match="damaged"):
        second_store.read_blob(digest)


def test_put_entry_rejects_buffer_mutated_after_hashing(store):
    entry, blobs = make_entry(sizes=[MB])
    with pytest.raises(StoreError, match="another thread changed it"):
        store.put_entry(entry, dict.fromkeys(blobs, memoryview(bytes(MB))))
    assert not store.has_blob(*entry.blob_digests)


@pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")
def test_blobs_are_read_only(store):
    [digest] = store_entry(store, sizes=[10]).blob_digests
    assert os.stat(store.blobs.get_path(digest)).st_mode & 0o777 == 0o400
