"""Inputs that a function of the standard library reads on behalf of a task."""

from pathlib import Path


def restart_and_get_states(shell):
    shell.restart()
    shell.run_all()
    return shell.get_states()


def test_terminal_size_is_an_input_only_if_the_task_requests_it(shell, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    shell.run_all(
        [
            "import argparse, shutil",
            "%%task size\nwidth = shutil.get_terminal_size().columns",
            "%%task parse\ncount = len(argparse.ArgumentParser().parse_known_args([]))",
        ]
    )
    assert restart_and_get_states(shell) == {"size": "cached", "parse": "cached"}
    monkeypatch.setenv("COLUMNS", "50")
    assert restart_and_get_states(shell) == {"size": "ran", "parse": "cached"}
    assert shell.evaluate_literal("width") == 50


def test_which_finds_a_file_that_became_executable(shell):
    Path("tool").write_text("true")
    shell.run_all("import shutil\n%%task find\npath = shutil.which('tool', path='.')")
    assert restart_and_get_states(shell) == {"find": "cached"}
    Path("tool").chmod(0o755)
    assert restart_and_get_states(shell) == {"find": "ran"}
    assert shell.evaluate_literal("path") == "./tool"


def test_temporary_directory_is_reused_until_it_has_other_entries(shell):
    shell.run_all(
        [
            "import os, tempfile\nfrom pathlib import Path",
            "%%task make\ndirectory = tempfile.mkdtemp(dir='.')\nPath(directory, 'own').write_text('1')",
        ]
    )
    assert restart_and_get_states(shell) == {"make": "cached"}
    Path(shell.evaluate_literal("directory"), "leftover").touch()
    assert restart_and_get_states(shell) == {"make": "ran"}
    assert shell.evaluate_literal("os.listdir(directory)") == ["own"]
