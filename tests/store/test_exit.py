"""A process commits its pending batch when it exits."""

import subprocess
import sys

from tests.support.cache_entries import is_entry_intact, make_entry
from tests.support.command_line import requires_posix

PROGRAM = """
import multiprocessing
from nbdag.store import store
from tests.support.cache_entries import store_entry

store.FLUSH_DELAY_SECONDS = 3600  # only the exit handler can commit the second entry

def put_entries():
    store_entry(store.open_store(), "first")
    store_entry(store.open_store(), "second")

multiprocessing.get_context("fork").Process(target=put_entries).start()
"""


@requires_posix
def test_multiprocessing_child_commits_its_batch_on_exit(store, pytestconfig):
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=pytestconfig.rootpath, check=True)
    assert is_entry_intact(store, make_entry("second")[0])
