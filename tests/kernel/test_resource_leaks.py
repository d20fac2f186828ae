"""Repeated edits and runs leak no resources. `NBDAG_CYCLES` sets the number of repetitions."""

import gc
import linecache
import os
import weakref

import psutil

CYCLE_COUNT = int(os.environ.get("NBDAG_CYCLES", "500"))


def test_edit_and_run_cycles_leak_no_objects_handles_mappings_or_disk(shell, nbdag_home, monkeypatch):
    def run_cycles_and_count_resources(numbers):
        for number in numbers:
            shell.cells[1] = f"%%task make\ndata = np.full(150_000, {number % 97})"
            shell.run_all()
        # IPython's input history grows with every cell.
        shell.ipython.history_manager.reset(new_session=False)
        linecache.clearcache()
        gc.collect()
        process = psutil.Process()
        return len(gc.get_objects()), process.num_fds() + len(process.memory_maps(grouped=False))

    monkeypatch.setenv("NBDAG_CACHE_SIZE", "20MB")
    shell.write_cells(
        ["import numpy as np", "", "%%task change\ndata += 1\nview = data[::2]", "%%task add\ns = view.sum()"]
    )
    object_count, handle_count = run_cycles_and_count_resources(range(100))
    final_object_count, final_handle_count = run_cycles_and_count_resources(range(100, 100 + CYCLE_COUNT))
    assert final_object_count - object_count < 400  # Bounded caches account for about 200 objects.
    assert final_handle_count - handle_count < 20
    assert sum(file.stat().st_size for file in (nbdag_home / "cache").rglob("*")) < 40e6


def test_old_versions_of_large_value_are_freed(shell):
    shell.run_all("import numpy as np\n%%task make\ndata = np.zeros(1_000_000)")
    first_version = weakref.ref(shell.ipython.user_ns["data"])
    shell.run_all([*shell.cells, "%%task shift\ndata = data + 1"])
    second_version = weakref.ref(shell.ipython.user_ns["data"])
    shell.run_cell(shell.edit_cell("+ 1", "+ 2"))
    gc.collect()
    assert first_version() is None and second_version() is None
