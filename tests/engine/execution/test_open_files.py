"""Executing a task again does not repeat what it wrote through a file that is still open."""

from pathlib import Path

import pytest


def read_words(shell):
    shell.execute("file.flush()", "probe")
    return Path("out.txt").read_text(encoding="utf-8-sig").split()


@pytest.mark.parametrize(
    ("setup_source", "write_template"),
    [
        ("file = open('out.txt', 'w', encoding='utf-8-sig')", "print({!r}, file=file)"),
        ("file = open('out.txt', 'wb')", "file.write(b'{} ');"),
        ("file = open('out.txt', 'w')\nwriter = csv.writer(file)", "writer.writerow([{!r}]);"),
        ("file = open('out.txt', 'x')\nwriter = csv.DictWriter(file, 'a')", "writer.writerow(dict(a={!r}));"),
        ("file = open('out.txt', 'w')\ndef log(text): print(text, file=file)", "log({!r})"),
    ],
)
def test_executed_task_replaces_its_output(shell, setup_source, write_template):
    tasks = [f"%%task t{index}\n{write_template.format(word)}" for index, word in enumerate(["one", "two"])]
    shell.run_all([f"import csv\n{setup_source}", *tasks])
    shell.run_cell(shell.edit_cell("two", "2"))
    assert read_words(shell) == ["one", "2"]
    shell.run_cell(shell.edit_cell("one", "1"))
    assert (read_words(shell), shell.get_states()["t1"]) == (["1"], "stale")
    shell.run_cell("t1")
    assert read_words(shell) == ["1", "2"]


@pytest.mark.parametrize(
    ("mode", "following_source", "expected_words"),
    [
        ("a", "pass", ["task", "task"]),
        ("w", "print('plain', file=file)", ["task", "plain", "task"]),
    ],
)
def test_data_that_no_run_would_write_again_is_kept(shell, mode, following_source, expected_words):
    shell.run_all([f"file = open('out.txt', {mode!r})", "%%task t\nprint('task', file=file)"])
    shell.execute(following_source, "following")
    shell.run_cell("t")
    assert read_words(shell) == expected_words


def test_copying_from_a_file_does_not_rerun_the_task_that_opened_it(shell):
    Path("source.txt").write_text("one two")
    shell.run_all(
        [
            "%%task opened\nfile = open('source.txt')",
            "%%task closed\nfile.close()",
            "%%task copied\nwith open('out.txt', 'w') as output:\n    output.writelines(open('source.txt'))",
        ]
    )
    shell.restart()
    shell.run_all()
    assert set(shell.get_states().values()) == {"cached"}
