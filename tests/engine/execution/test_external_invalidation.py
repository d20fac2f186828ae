"""A changed input file makes its reader stale, unless a cell between the reader and the target changed it."""

import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from nbdag.observe import observations

SELF_MODIFYING_BODIES = [
    "seen = [open(name).read() for name in glob.glob('*.txt')]; os.remove('a.txt')",
    "seen = os.path.exists('log'); open('log', 'a').close()",
    "seen = len(os.listdir()); open(f'run{seen}', 'w').close()",
    "seen = open('a.txt').read(); os.system('echo 2 >> a.txt')",
]


@pytest.mark.parametrize("body", SELF_MODIFYING_BODIES)
def test_task_that_modifies_its_input_files_runs_once(shell, body):
    Path("a.txt").write_text("1")
    shell.write_cells(f"import glob, os\n%%task first\n{body}\n%%task second\nprint(seen)")
    shell.run_cell(0), shell.run_cell("first")
    expected_stdout = f"{shell.evaluate_literal('seen')}\n"
    assert [shell.run_cell("second").stdout for _ in range(2)] == [expected_stdout, expected_stdout]


@pytest.mark.parametrize("writes", ["open('result', 'w').close()", "os.system('true')"])
def test_file_edit_is_detected_while_unrelated_task_is_remote(kernel, writes):
    os.mkfifo("fifo")
    Path("a.txt").write_text("1")
    kernel.write_cells(
        [
            "%%task read\nx = open('a.txt').read()",
            f"%%task busy parallel\nimport os\nopen('fifo').close(); {writes}\ndone = 1",
            "%%task other parallel\ny = 1",
            "%%task show\nprint(x, done)",
        ]
    )
    kernel.run_cell(0), kernel.run_cell(1)
    Path("a.txt").write_text("7")
    kernel.run_cell(2)
    Path("fifo").open("w").close()
    assert kernel.run_cell(3).stdout == "7 1\n"


READER_COUNT = 12


def run_readers(shell, expression):
    readers = [f"%%task read{index}\nvalue{index} = {expression}" for index in range(READER_COUNT)]
    shell.run_all(["import os", *readers, f"%%task show\nprint(value0, value{READER_COUNT - 1})"])


@pytest.mark.parametrize(
    ("expression", "function_name"),
    [("open('a.txt').read()", "read_path_signatures"), ("os.getenv('SHARED_NAME')", "read_signatures")],
)
def test_resource_of_many_tasks_is_polled_once_per_cell(shell, monkeypatch, expression, function_name):
    Path("a.txt").write_text("1")
    read_function = Mock(wraps=getattr(observations, function_name))
    monkeypatch.setattr(observations, function_name, read_function)
    run_readers(shell, expression)
    read_function.reset_mock()
    shell.run_cell("show")
    assert 0 < read_function.call_count < READER_COUNT / 2


def test_change_to_a_shared_resource_reaches_every_reader(shell, monkeypatch):
    Path("a.txt").write_text("1")
    monkeypatch.setenv("SHARED_NAME", "a")
    run_readers(shell, "open('a.txt').read() + os.getenv('SHARED_NAME')")
    Path("a.txt").write_text("22")
    assert shell.run_cell("show").stdout == "22a 22a\n"
    monkeypatch.setenv("SHARED_NAME", "b")
    assert shell.run_cell("show").stdout == "22b 22b\n"


def test_cacheable_run_does_not_show_why_the_previous_run_was_not_cached(shell):
    shell.write_cells(
        ["%%task memo\ntry: text = open('a.txt').read()\nexcept OSError: open('a.txt', 'w').close()"]
    )
    status_lines = []
    for _ in range(3):
        shell.restart()
        status_lines += shell.run_all()[0].status_lines
    assert ["not cached" in line for line in status_lines] == [True, False, False]
    assert "restored" in status_lines[2]
