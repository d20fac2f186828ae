"""Garbage collection, cache usage and cache clearing."""

import os
import time

import pytest

from nbdag.core.errors import NbdagError
from nbdag.history import reader
from nbdag.store import maintenance
from tests.support.cache_entries import SCOPE, is_entry_intact, make_entry, store_entry
from tests.support.store_writer_process import record_run


def test_gc_evicts_oldest_superseded_entries_first(store):
    entries = [store_entry(store, "load", key, sizes=[100_000]) for key in "abcd"]
    store.mark_entry_used(entries[0])
    assert maintenance.collect_garbage(limit=250_000).entry_count == 2
    assert [is_entry_intact(store, entry) for entry in entries] == [True, False, False, True]
    assert maintenance.collect_garbage().size_bytes >= 100_000
    assert [is_entry_intact(store, entry) for entry in entries] == [True, False, False, False]


def test_gc_keeps_referenced_blob(store):
    store_entry(store, "a", "old", sizes=[100], seed="shared")
    store_entry(store, "a", "new")
    sharing_entry = store_entry(store, "b", sizes=[100], seed="shared")
    assert maintenance.collect_garbage().entry_count == 1
    assert is_entry_intact(store, sharing_entry)


def test_gc_keeps_only_items_of_latest_map_run(store):
    dropped, kept = (store_entry(store, "fit", key, is_map_item=True) for key in "ab")
    store.begin_map_run(SCOPE, "fit")
    store.mark_entry_used(kept)
    added, result = store_entry(store, "fit", "c", is_map_item=True), store_entry(store, "fit", "whole")
    maintenance.collect_garbage()
    assert [is_entry_intact(store, entry) for entry in (dropped, kept, added, result)] == [
        False,
        True,
        True,
        True,
    ]


def test_put_entry_enforces_size_limit(store, monkeypatch):
    monkeypatch.setenv("NBDAG_CACHE_SIZE", "1MB")
    entries = [store_entry(store, "load", str(number), sizes=[60_000]) for number in range(60)]
    assert 900_000 < maintenance.get_cache_usage().size_bytes < 1_250_000
    assert is_entry_intact(store, entries[-1])


@pytest.mark.parametrize("size", ["lots", "-1GB", "inf", "5GG"])
def test_invalid_size_limit_error_names_setting(store, monkeypatch, size):
    monkeypatch.setenv("NBDAG_CACHE_SIZE", size)
    with pytest.raises(NbdagError, match=f"NBDAG_CACHE_SIZE is '{size}'"):
        maintenance.get_cache_usage()


def test_gc_removes_orphaned_files_after_grace_period(store, home_directory):
    entry = store_entry(store, sizes=[10])
    blob_directory = home_directory / "cache/blobs"
    for name in "old", "old.tmp", "young", "young.tmp":
        (blob_directory / name).touch()
    for name in "old", "old.tmp", *entry.blob_digests:
        os.utime(blob_directory / name, (0, time.time() - 7200))
    maintenance.collect_garbage()
    assert set(os.listdir(blob_directory)) == {"young", "young.tmp", *entry.blob_digests}


def test_put_entry_rewrites_concurrently_collected_blob(store, second_store, monkeypatch):
    store_entry(store, "a", "old", sizes=[100], seed="shared")
    store_entry(store, "a", "new")
    store.flush()
    # `put_entry` calls `flush` between checking for the blob and committing the entry.
    monkeypatch.setattr(second_store, "flush", maintenance.collect_garbage)
    entry, blobs = make_entry("b", sizes=[100], seed="shared")
    second_store.put_entry(entry, blobs)
    assert is_entry_intact(store, entry)


def test_cache_usage_reports_sizes_by_scope_and_task(store):
    store_entry(store, "a", "old", sizes=[1000], seed="shared")
    store.pin_entry(entry := store_entry(store, "a", "new", sizes=[1000], seed="shared"))
    store_entry(store, "b", scope="z")
    assert [(task.scope, task.task) for task in maintenance.get_cache_usage().tasks] == [
        (SCOPE, "a"),
        ("z", "b"),
    ]
    assert maintenance.get_cache_usage(SCOPE).tasks == (
        maintenance.TaskCacheUsage(SCOPE, "a", 2, 1000 + 2 * len(entry.data), True),
    )


def test_clear_keeps_other_scopes_pins_and_history(store, home_directory):
    store.pin_entry(cleared_entry := store_entry(store, sizes=[1000]))
    other_scope_entry = store_entry(store, scope="z", sizes=[1000])
    record_run(SCOPE, "load")
    assert maintenance.clear_cache(SCOPE).entry_count == 1
    assert not is_entry_intact(store, cleared_entry)
    assert is_entry_intact(store, other_scope_entry)
    maintenance.clear_cache()
    assert os.listdir(home_directory / "cache/blobs") == []
    assert store.get_pinned_entries(SCOPE) == {"load": cleared_entry}
    assert len(store.read_blob(*cleared_entry.blob_digests)) == 1000
    assert len(reader.list_runs(SCOPE)) == 1
