"""An unstored output is recomputed before a new cell changes the file that the output's task read."""

from pathlib import Path

import pytest

from nbdag.engine.execution import write_inference


def restore_and_execute(shell, source):
    Path("a.txt").write_text("1")
    shell.run_all("""
        import os, pathlib
        path = pathlib.Path("a.txt")
        def reset_input(): os.truncate(path, 0)
        def count_lines(source): return len(source.read_text().split())
        def clear_file(destination): destination.write_text("")
        %%task load
        text = path.read_text()
        letters = (letter for letter in text)
        """)
    shell.restart()
    shell.run_all()
    shell.write_cells([*shell.cells, source])
    assert not shell.run_cell(-1).error_name


@pytest.mark.parametrize(
    "source",
    [
        "path.write_text('5')",
        "os.remove('a.txt')",
        "os.truncate(path, 0)",
        "import shutil; shutil.copy(os.devnull, path)",
        "reset_input()",
        "clear_file(path)",
        "!echo 5 > $path",
        "with open(path, 'w') as file: file.write('5')",
        "%%task overwrite\npathlib.Path('a.txt').write_text('5')",
    ],
)
@pytest.mark.parametrize("slow_seconds", [0, 60], ids=["slow", "quick"])
def test_output_comes_from_file_as_task_read_it(shell, monkeypatch, source, slow_seconds):
    monkeypatch.setattr(write_inference, "SLOW_TASK_SECONDS", slow_seconds)
    restore_and_execute(shell, source)
    assert shell.evaluate_literal("text, list(letters)") == ("1", ["1"])


def test_cell_that_writes_another_file_runs_no_task(shell):
    restore_and_execute(shell, "path\ncontent = open(path).read()\npathlib.Path('b.txt').write_text(content)")
    assert shell.get_states() == {"load": "cached"}


@pytest.mark.parametrize(("slow_seconds", "expected"), [(0, "cached"), (60, "ran")], ids=["slow", "quick"])
def test_cell_that_only_holds_the_path_runs_no_slow_task(shell, monkeypatch, slow_seconds, expected):
    monkeypatch.setattr(write_inference, "SLOW_TASK_SECONDS", slow_seconds)
    restore_and_execute(shell, "with open('log.txt', 'w') as log: print(count_lines(path), path, file=log)")
    assert shell.get_states() == {"load": expected}


def test_cell_that_uses_handle_opened_for_reading_runs_no_task(shell):
    restore_and_execute(shell, "source = open(path)")
    shell.write_cells([*shell.cells, "source.close()"])
    assert not shell.run_cell(-1).error_name
    assert shell.get_states() == {"load": "cached"}
