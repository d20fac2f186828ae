"""A deterministic value is recomputed if that is cheaper than storing and loading it."""

import numpy as np
import pytest

import nbdag
from nbdag.execute import storage_cost

RECOMPUTED_REASON = "it is quicker to run than to restore"


@pytest.fixture(autouse=True)
def slow_disk(monkeypatch):
    monkeypatch.setattr(storage_cost, "WRITE_BYTES_PER_SECOND", 1000)


def test_omitted_value_is_recomputed_and_its_reader_restored(shell, nbdag_home):
    shell.run_all("import numpy as np\n%%task make\na = np.ones(100_000)\n%%task use\ntotal = int(a.sum())")
    assert list(nbdag_home.glob("cache/blobs/*")) == []
    shell.run_all()
    assert shell.get_states() == {"make": "cached", "use": "cached"}  # the value is still in memory
    shell.restart()
    shell.run_all()
    assert (shell.get_states(), shell.get_reason("make")) == (
        {"make": "ran", "use": "cached"},
        RECOMPUTED_REASON,
    )
    assert shell.evaluate_literal("total, len(a)") == (100_000, 100_000)


@pytest.mark.parametrize(
    "task",
    [
        "%%task make\na = np.random.default_rng().random(100_000)",
        "%%task make cache=on\na = np.ones(100_000)",
    ],
)
def test_value_is_stored_if_nondeterministic_or_cache_on(shell, task):
    shell.run_all(f"import numpy as np\n{task}")
    before = shell.evaluate_literal("float(a.sum())")
    shell.restart()
    shell.run_all()
    assert (shell.get_states(), shell.evaluate_literal("float(a.sum())")) == ({"make": "cached"}, before)


def test_pin_stores_omitted_value(shell):
    shell.run_all("import numpy as np\n%%task make\na = np.ones(100_000)")
    shell.restart()
    shell.edit_cell("np.ones", "np.zeros")
    refused = shell.execute("%dag pin make")
    assert "its values were not stored" in refused.stderr + refused.error_message
    shell.run_all()
    shell.execute("%dag pin make")
    shell.restart()
    shell.edit_cell("np.zeros", "np.ones")
    shell.run_all()
    assert shell.evaluate_literal("int(a.sum())") == 0


def test_function_reruns_only_when_omitted_value_is_needed():
    def build_dag():
        dag = nbdag.Dag()
        dag.task(name="ones")(lambda: np.ones(100_000))
        dag.task(name="total")(lambda ones, plus=0: ones.sum() + plus)
        return dag

    build_dag().run()
    dag = build_dag()
    assert (dag.run("total"), dag["ones"].state) == (100_000, "cached")
    assert dag.run("total", params={"plus": 1}) == 100_001
    assert (dag["ones"].state, dag["ones"].reason) == ("ran", RECOMPUTED_REASON)
    assert build_dag().run("ones").sum() == 100_000


def test_quick_task_that_prints_much_text_is_not_stored(shell, monkeypatch):
    monkeypatch.setattr("nbdag.execute.storage_cost.PRINTED_CHARACTER_SECONDS", 0.01)
    shell.run_all(["%%task long\nprint('x' * 10_000)", "%%task short\nprint('x')"])
    shell.restart()
    assert shell.run_all()[0].stdout.count("x") == 10_000
    assert shell.get_states() == {"long": "ran", "short": "cached"}
