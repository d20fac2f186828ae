"""Inject kills, full disks, corruption and concurrency. Set `NBDAG_FAULTS` and `NBDAG_SEED` to vary them."""

import os
import random
import sqlite3
import subprocess
import sys
import time
from array import array
from contextlib import closing
from pathlib import Path

import pytest

from nbdag.history import reader
from nbdag.store import eviction, maintenance
from nbdag.store.store import StoreError
from tests.support.cache_entries import SCOPE, is_entry_intact, make_entry, store_entry
from tests.support.filesystem_faults import limit_file_size, make_read_only
from tests.support.store_writer_process import make_random_entry, record_run

FAULT_COUNT = int(os.environ.get("NBDAG_FAULTS", 25))
TABLE_LEAF_PAGE_TYPE = 0x0D  # This value is in SQLite's file format.
pytestmark = pytest.mark.timeout(300 + FAULT_COUNT)


@pytest.fixture
def rng():
    return random.Random(os.environ.get("NBDAG_SEED", "0"))


@pytest.fixture
def start_writer(home_directory, pytestconfig):
    def start(name, iteration_count):
        command = [
            sys.executable,
            "-m",
            "tests.support.store_writer_process",
            str(name),
            str(iteration_count),
        ]
        process = subprocess.Popen(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, text=True)
        assert process.stdout.readline() == "ready\n"
        return process

    return start


def assert_no_data_lost(store, name, output):
    runs = reader.list_runs(f"{SCOPE}{name}")
    assert all(run.state != "running" for run in runs)
    recorded = {task for run in runs if run.state == "success" for task in run.tasks}
    pins = store.get_pinned_entries(SCOPE)
    for operation, task in map(str.split, output.splitlines()):
        entry, _ = make_random_entry(task, "newest")
        assert is_entry_intact(store, entry)
        # A superseded entry may be evicted, but `is_entry_intact` asserts that no partial one remains.
        is_entry_intact(store, make_random_entry(task, "superseded")[0])
        assert operation != "run" or task in recorded
        assert operation != "pin" or pins[task] == entry


def assert_index_integrity(store):
    with closing(sqlite3.connect(store.index.path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_killed_writer_loses_no_committed_data(store, home_directory, start_writer, rng, monkeypatch):
    outputs = []
    for name in range(FAULT_COUNT):
        with start_writer(name, 10**6) as process:
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
            outputs.append(process.stdout.read())
        assert process.returncode != 1  # 1 means an uncaught exception
        assert_no_data_lost(store, name, outputs[-1])
        if name % 25 == 24 or name == FAULT_COUNT - 1:
            for earlier in range(name - name % 25, name):
                assert_no_data_lost(store, earlier, outputs[earlier])
            assert_index_integrity(store)
            with monkeypatch.context() as patches:
                patches.setattr(eviction, "ORPHAN_GRACE_SECONDS", -1)
                maintenance.collect_garbage()
            assert list(home_directory.rglob("*.tmp")) == []
            # The store is emptied, or else later writers would spend their time reading it and never be
            # killed during a write.
            for task in store.get_pinned_entries(SCOPE):
                store.unpin_task(SCOPE, task)
            store.index.close()
            os.unlink(store.index.path)
    assert any(outputs)


def test_concurrent_writers_and_gc_lose_no_data(store, start_writer):
    processes = [start_writer(name, 25 + FAULT_COUNT // 10) for name in range(8)]
    while any(process.poll() is None for process in processes):
        maintenance.collect_garbage()
        time.sleep(0.02)
    for name, process in enumerate(processes):
        with process:
            assert process.returncode == 0
            assert_no_data_lost(store, name, process.stdout.read())
    assert_index_integrity(store)


def test_full_disk_is_reported_and_recoverable(store, home_directory, rng):
    stored_entries, reasons = [], set()
    for number in range(4 * FAULT_COUNT):
        entry, blobs = make_entry(f"t{number}", sizes=rng.choice([(), (100,), (100, 50_000)]))
        with limit_file_size(rng.choice([0, rng.randrange(200), rng.randrange(100_000)])):
            record_run(SCOPE, entry.task)
            try:
                store.put_entry(entry, blobs, durable=True)
                if number % 20 == 0:
                    store.pin_entry(entry)
            except StoreError as error:
                reasons.add(str(error))
            else:
                stored_entries.append(entry)
        is_entry_intact(store, entry)
    assert reasons and all("the disk is full" in reason for reason in reasons)
    assert stored_entries and all(
        is_entry_intact(store, entry)
        for entry in [*stored_entries, store_entry(store, "after", sizes=[50_000])]
    )
    assert list(home_directory.rglob("*.tmp")) == []
    record_run(SCOPE, "after")
    assert list(reader.list_runs(SCOPE)[-1].tasks) == ["after"]
    assert_index_integrity(store)


def test_put_entry_raises_after_failed_flush(store):
    store_entry(store, "first")
    with limit_file_size(0):
        store_entry(store, "waiting")
        store.flush()
        with pytest.raises(StoreError, match="the disk is full"):
            store_entry(store, "next")


def test_read_only_store_serves_entries(store, second_store, home_directory):
    old, _ = store_entry(store, "load", "old", sizes=[10]), store_entry(store, "load", "new", sizes=[10])
    with make_read_only(home_directory):
        second_store.mark_entry_used(old)
        for sizes in [], [10]:
            with pytest.raises(StoreError, match="cannot be written to"):
                store_entry(second_store, "another", sizes=sizes)
        assert is_entry_intact(second_store, old)


def corrupt_file(path, rng):
    content = bytearray(path.read_bytes())
    offset = rng.randrange(len(content))
    match rng.choice(["bit", "bit", "overwrite", "truncate", "empty"]):
        case "bit":
            content[offset] ^= 1 << rng.randrange(8)
        case "overwrite":
            content[offset : offset + 500] = rng.randbytes(500)
        case "truncate":
            del content[offset:]
        case "empty":
            content.clear()
    path.chmod(0o600)
    path.write_bytes(content)


def test_read_blobs_rejects_corrupt_blob(store, home_directory, rng):
    for _ in range(FAULT_COUNT):
        sizes = [50, rng.choice([1000, 1 << 20])]
        entry = store_entry(store, sizes=sizes)
        assert is_entry_intact(store, entry)
        path = home_directory / "cache/blobs" / rng.choice(entry.blob_digests)
        corrupt_file(path, rng)
        # The times are changed explicitly, because the corruption may have happened within one tick of the
        # file system's clock.
        os.utime(path, (0, rng.randrange(10**9)))
        with pytest.raises(StoreError, match="a stored file is damaged"):
            store.read_blobs(entry.blob_digests)
        assert is_entry_intact(store, store_entry(store, sizes=sizes))


def test_corrupt_index_never_returns_wrong_entry(store, home_directory, rng):
    entries = [make_entry(f"t{number}", sizes=[10] * (number % 2)) for number in range(40)]
    for _ in range(4 * FAULT_COUNT):
        maintenance.clear_cache()
        for entry, blobs in entries:
            store.put_entry(entry, blobs)
        store.flush()
        corrupt_file(home_directory / "cache/index.sqlite", rng)
        if rng.random() < 0.5:
            store.index.close()  # The next query reconnects, as a new process would.
        rng.choice([maintenance.get_cache_usage, maintenance.collect_garbage, store.flush])()
        for entry, blobs in entries:
            assert store.find_entries(SCOPE, entry.task, entry.key) in ([], [entry])
            assert store.get_newest_entry(SCOPE, entry.task) in (None, entry)
            store.put_entry(entry, blobs)
        assert is_entry_intact(store, store_entry(store, "new", sizes=[10]))
        store.index.close()
        os.unlink(store.index.path)


def test_entry_is_readable_after_keys_of_index_page_were_reordered(store):
    """SQLite reports no error for such a page, but its binary search misses rows."""
    for number in range(40):
        store_entry(store, f"t{number}")
    store.flush()
    with closing(sqlite3.connect(store.index.path)) as connection:
        [(page_bytes,)] = connection.execute("PRAGMA page_size")
    store.index.close()
    content = bytearray(Path(store.index.path).read_bytes())
    for start in range(page_bytes, len(content), page_bytes):
        if content[start] == TABLE_LEAF_PAGE_TYPE:
            # The page's header has 8 bytes, and is followed by a 2-byte pointer for each row, in key order.
            pointers = slice(start + 8, start + 8 + 2 * int.from_bytes(content[start + 3 : start + 5]))
            content[pointers] = array("H", content[pointers])[::-1].tobytes()
    Path(store.index.path).write_bytes(content)
    for number in range(40):
        assert is_entry_intact(store, store_entry(store, f"new{number}", sizes=[10]))


def test_damaged_pin_is_reported_and_kept(store, home_directory, rng):
    store.pin_entry(store_entry(store, "hit", sizes=[10]))
    [path] = home_directory.rglob("*.pin")
    store.pin_entry(intact := store_entry(store, "spared"))
    corrupt_file(path, rng)
    assert store.get_pinned_entries(SCOPE) == {"spared": intact}
    assert store.pins.list_unreadable(SCOPE) == [path.name]
    with pytest.raises(StoreError, match="is damaged"):
        store.pins.get_entry(SCOPE, "hit")
    maintenance.collect_garbage()
    assert path.exists()
    assert len(os.listdir(home_directory / "data/pins/blobs")) == 1


def test_corrupt_run_file_does_not_affect_other_runs(home_directory, rng):
    record_run(SCOPE, "hit")
    [path] = home_directory.rglob("*.run")
    record_run(SCOPE, "spared")
    content, (original, intact) = path.read_bytes(), reader.list_runs(SCOPE)
    for _ in range(4 * FAULT_COUNT):
        path.write_bytes(content)
        corrupt_file(path, rng)
        *rest, last = reader.list_runs(SCOPE)
        assert last == intact
        assert all(run == original or run.damaged or not run.finished for run in rest)
