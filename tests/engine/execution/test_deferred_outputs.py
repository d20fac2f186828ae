"""A task is restored without the outputs that cannot be stored, and a cell that reads one runs the task."""

from unittest.mock import Mock

import pytest

from nbdag.serialization import snapshot_cache

NOTEBOOK = """
    %%task load
    rows = [1, 2]
    stream = (n for n in range(3))
    """


def restore_notebook(shell, notebook):
    shell.run_all(notebook)
    shell.restart()
    shell.run_all()
    assert set(shell.get_states().values()) == {"cached"}


def test_restore_binds_storable_outputs(shell):
    restore_notebook(shell, NOTEBOOK)
    assert shell.evaluate_literal("rows, 'stream'") == ([1, 2], "stream")
    assert "stream" not in shell.ipython.user_ns


@pytest.mark.parametrize(
    "source",
    [
        "items = list(stream)",
        "items = list(globals()['stream'])",
        "name = 'str' + 'eam'; items = list(eval(name))",
        "def read(): return list(stream)\nitems = read()",
        "%time items = list(stream)",
        "%%task consume\nitems = list(stream)",
        "%%task consume\nitems = list(globals()['str' + 'eam'])",
        "import nbdag; items = list(nbdag.current()['load'].outputs['stream'])",
    ],
)
def test_reading_deferred_output_reruns_task(shell, source):
    restore_notebook(shell, NOTEBOOK)
    assert not shell.execute(source, "reader").error_name
    assert shell.evaluate_literal("items") == [0, 1, 2]


def test_known_reader_prevents_restore_and_is_named(shell):
    shell.run_all(NOTEBOOK + "%%task consume\n    total = sum(stream)")
    shell.restart()
    shell.run_all()
    assert shell.get_states()["load"] == "ran"
    assert "`stream` holds a generator, which cannot be stored, and consume reads it" in shell.get_reason(
        "load"
    )


def test_restored_objects_keep_later_mutations(shell):
    restore_notebook(
        shell, NOTEBOOK + "---\n    rows.append(3); alias = rows; print('x', file=open('log', 'a'))"
    )
    assert shell.evaluate_literal("next(stream), rows, alias is rows") == (0, [1, 2, 3], True)
    with open("log") as log:
        assert log.read() == "x\nx\n"


def test_mutation_of_shared_object_is_replayed(shell):
    restore_notebook(shell, NOTEBOOK.replace("range(3)", "rows") + "---\n    rows.append(3)")
    assert shell.evaluate_literal("list(stream), rows") == ([1, 2, 3], [1, 2, 3])


def test_nondeterministic_recomputation_replaces_outputs_and_descendants(shell):
    restore_notebook(
        shell,
        """
        import random
        %%task draw
        value = random.Random().random()
        stream = (n for n in [value])
        %%task double
        doubled = 2 * value
        """,
    )
    assert shell.evaluate_literal("next(stream) == value == doubled / 2")


def test_recomputation_preserves_random_state(shell):
    notebook = """
        import random
        random.seed(0)
        %%task draw
        stream = (n for n in [random.random()])
        ---
        second = random.random()
        """
    restore_notebook(shell, notebook)
    assert shell.evaluate_literal("next(stream), second, random.random()") == pytest.approx(
        (0.8444218515, 0.7579544029, 0.4205715808)
    )


def test_deferred_name_hides_earlier_value(shell):
    restore_notebook(shell, "\n    stream = 'earlier'" + NOTEBOOK)
    assert shell.evaluate_literal("list(stream)") == [0, 1, 2]


def test_failure_of_recomputation_rejects_reader(shell, tmp_path):
    (tmp_path / "data.txt").write_text("a")
    restore_notebook(shell, "%%task load\nstream = (line for line in open('data.txt').readlines())")
    (tmp_path / "data.txt").unlink()
    assert "this cell needs the task 'load'" in shell.execute("list(stream)", "reader").error_message


def test_workbook_written_through_temporary_file_is_restored(shell, monkeypatch):
    monkeypatch.setattr("nbdag.observe.files.read_counter.READ_TOLERANCE_BYTES", 20_000)
    shell.run_all("import pandas as pd\npd.DataFrame([1]).to_excel('imports.xlsx')")
    restore_notebook(
        shell,
        """
        import pandas as pd
        %%task save
        with pd.ExcelWriter("table.xlsx") as writer:
            pd.DataFrame({"a": [0.5] * 2000}).to_excel(writer, index=False)
        """,
    )
    assert shell.evaluate_literal("writer.book.active.max_row") == 2001


def test_slow_output_is_loaded_on_first_read(shell, monkeypatch):
    monkeypatch.setattr("nbdag.engine.execution.deferred_outputs.SLOW_PICKLE_BYTES", 100)
    restore_notebook(shell, "%%task load\nrows = [[str(n)] for n in range(50)]\nrow_count = 50")
    assert "rows" not in shell.ipython.user_ns
    assert shell.evaluate_literal("len(rows) == row_count")
    assert shell.get_states() == {"load": "cached"}


def test_deferred_weak_reference_keeps_its_restored_target(shell):
    shell.run_all("""
        import weakref
        %%task build
        target = {1}
        table = weakref.WeakValueDictionary(key=target)
        """)
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("table['key'] is target")


def test_large_closed_workbook_is_deferred_without_a_fingerprint(shell, monkeypatch):
    monkeypatch.setattr("nbdag.execute.output_storage.MIN_VERIFIED_OBJECTS", 300)
    monkeypatch.setattr("nbdag.execute.output_storage.VERIFIED_OBJECTS_PER_SECOND", 0)
    shell.run_all("import pandas as pd\npd.DataFrame([1]).to_excel('imports.xlsx')")
    spy = Mock(wraps=snapshot_cache.compute_snapshot)
    monkeypatch.setattr(snapshot_cache, "compute_snapshot", spy)
    restore_notebook(
        shell,
        """
        import pandas as pd
        %%task save
        with pd.ExcelWriter("table.xlsx") as writer:
            pd.DataFrame({"a": [0.5] * 200}).to_excel(writer, index=False)
        """,
    )
    assert "OpenpyxlWriter" not in {type(call.args[0]).__name__ for call in spy.call_args_list}
    assert shell.evaluate_literal("writer.book.active.max_row") == 201
