"""The rows, pins and history lines of format 1, in `formats/1`, are read field by field."""

import shutil
from pathlib import Path

from nbdag.history import reader
from nbdag.store.store import CacheEntry

FIXTURE_DIRECTORY = Path(__file__).with_name("formats") / "1"
BLOB = b"a blob of nbdag's first format"


def test_format1_entries_pins_and_history_keep_every_field(home_directory, store):
    shutil.copytree(FIXTURE_DIRECTORY, home_directory)
    newest = store.get_newest_entry("sales.ipynb", "load")
    assert newest == CacheEntry("sales.ipynb", "load", "new", "v", b"new\ndata", newest.blob_digests, 38)
    assert [entry.data for entry in store.find_entries("sales.ipynb", "load", "item")] == [b"item"]
    assert store.read_blob(*newest.blob_digests) == BLOB
    shutil.rmtree(home_directory / "cache")
    assert store.get_pinned_entries("sales.ipynb") == {"load": newest}
    assert store.read_blob(*newest.blob_digests) == BLOB
    [run] = reader.list_runs("sales.ipynb")
    assert (run.state, run.origin, run.logical_date.isoformat()) == (
        "success",
        "cli",
        "2025-01-31T06:00:00+01:00",
    )
    assert run.tasks == {"load": reader.TaskRun("ran", "`é.csv` changed", 1e9, 1.5)}
