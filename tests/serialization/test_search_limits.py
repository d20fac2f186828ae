"""A search that a large value could cut short still finds what decides whether a result is reused."""

from pathlib import Path

from nbdag.execute import opaque_input_writes
from tests.support.restore_assertions import assert_restored_exactly


def test_input_too_large_to_search_may_hold_writable_file(shell, monkeypatch):
    monkeypatch.setattr(opaque_input_writes, "MAX_SEARCHED_OBJECTS", 50)
    shell.run_all("""
        log = {"file": open("log.txt", "w"), "rows": [[index] for index in range(100)]}
        %%task write cache=on
        size = log["file"].write("done")
        ---
        log["file"].close()
        """)
    shell.restart()
    shell.run_all()
    assert Path("log.txt").read_text() == "done"


def test_last_item_of_input_without_fingerprint_counts(shell):
    notebook = """
        import threading, uuid
        items = [threading.local(), *range(11_000), uuid.uuid4().hex]
        %%task read cache=on
        out = items[-1]
        """
    for _ in range(2):
        shell.restart()
        shell.run_all(notebook)
        assert shell.evaluate_literal("out == items[-1]")


def test_large_attribute_that_pickle_omits_counts(shell):
    notebook = """
        class Table:
            def __getstate__(self): return {}
        table = Table(); table.rows = [[SIZE] for _ in range(11_000)]
        %%task read cache=on
        out = table.rows[0][0]
        """
    for size in (1, 2):
        shell.cells = ()
        shell.restart()
        shell.run_all(notebook.replace("SIZE", str(size)))
        assert shell.evaluate_literal("out") == size


def test_dict_of_late_instance_stays_linked(shell):
    notebook = """
        class Row: pass
        rows = [Row() for _ in range(200)]
        for index in range(200): rows[index].size = index
        %%task select
        attributes = vars(rows[-1])
        %%task create
        others = [Row() for _ in range(200)]
        others[-1].size = 1
        other_attributes = vars(others[-1])
        """
    assert_restored_exactly(
        shell, notebook, "attributes is vars(rows[-1]), other_attributes is vars(others[-1])"
    )


def test_view_of_late_window_shares_memory(shell):
    notebook = """
        import numpy as np
        series = np.arange(100)
        windows = [series[start : start + 3] for start in range(50)]
        %%task select
        view = windows[40][1:]
        """
    assert_restored_exactly(shell, notebook, "np.shares_memory(view, series)")
