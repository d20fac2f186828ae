"""Superseded values are freed without a garbage collection, and are recovered for an earlier task."""

import gc
import weakref

import pytest

from nbdag.engine.state import undo_log

SETUP = "import numpy as np, pandas as pd"
FRAME = "df = pd.DataFrame(np.arange(400_000.0).reshape(-1, 4))"


@pytest.fixture(autouse=True)
def disable_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("header", ["", "%%task {}\n", "%%task {} cache=off\n"])
@pytest.mark.parametrize("step", ["total = df[0].sum()", "df[0] = df[0] * 2"])
def test_superseded_frame_is_freed(shell, header, step):
    bodies = [FRAME, step, "df = df * 1.5"]
    shell.write_cells([SETUP, *(header.format(f"t{index}") + body for index, body in enumerate(bodies))])
    for index in range(3):
        shell.run_cell(index)
    reference = weakref.ref(shell.ipython.user_ns["df"])
    shell.run_cell(3)
    assert reference() is None


@pytest.mark.parametrize("header", ["", "%%task load cache=off\n"])
def test_unrepeatable_value_is_reloaded_from_spill_file(shell, header):
    producer = f"{header}data = np.random.default_rng().random(300_000)\nfirst = float(data[0])"
    shell.run_all([SETUP, producer, "%%task scale\ndata = data * 2"])
    first = shell.ipython.user_ns["first"]
    shell.run_cell(shell.edit_cell("* 2", "* 4"))
    assert shell.ipython.user_ns["data"][0] == first * 4


def test_task_is_correct_after_its_undo_data_is_discarded(shell, monkeypatch):
    monkeypatch.setattr(undo_log, "MAX_UNDO_BYTES", 1)
    steps = [f"%%task step{number} cache=off\ndf *= {number}" for number in (2, 3, 5)]
    shell.run_all([SETUP, f"%%task load cache=off\n{FRAME}", *steps])
    shell.run_cell(shell.edit_cell("*= 3", "*= 7"))
    assert shell.ipython.user_ns["df"].iloc[0, 1] == 14


def test_released_version_does_not_see_mutation_through_alias(shell):
    shell.run_all(
        [
            SETUP,
            f"%%task load\n{FRAME}",
            "%%task read\nseen = df.iloc[0, 1] + 0",
            "alias = df\nkept = [df]\ndf = None",
            "%%task change\nalias[1] = -1.0",
            "alias = None",
        ]
    )
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.ipython.user_ns["seen"] == 11
