"""A restore writes a task's files again, and never overwrites an edit."""

import shutil
from pathlib import Path

import pytest

from nbdag.store import maintenance
from tests.support.command_line import find_files_containing

SAVE = "%%task save\nfrom pathlib import Path\nPath('model.txt').write_text({!r})"
WRITERS = {
    "open": "with open('out/a/file', 'wb') as file:\n    file.write(bytes(9 << 20))\ndel file",
    "empty": "open('out/a/file', 'w').close()",
    "rename": "Path('part').write_text('a')\nos.replace('part', 'out/a/file')",
    "executable": "Path('out/a/file').write_text('a')\nos.chmod('out/a/file', 0o750)",
    "native": "import polars as pl\npl.DataFrame({'n': [1]}).write_parquet('out/a/file')",
}


def run_after_restart(shell, text):
    shell.cells = ()
    shell.restart()
    for output in shell.run_all(text):
        assert not output.error_name, output.traceback
    return list(shell.get_states().values())


@pytest.mark.parametrize("had_directory", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
def test_missing_file_and_its_directories_are_restored(shell, writer, had_directory):
    path = Path("out/a/file")
    if had_directory:
        path.parent.mkdir(parents=True)
    text = "%%task save\nimport os\nfrom pathlib import Path\nos.makedirs('out/a', exist_ok=True)\n"
    text += WRITERS[writer]
    run_after_restart(shell, text)
    expected = path.read_bytes(), path.stat().st_mode
    shutil.rmtree("out")
    assert run_after_restart(shell, text) == ["cached"]
    assert (path.read_bytes(), path.stat().st_mode) == expected


@pytest.mark.parametrize("count", [1, 9 << 20])
def test_another_stored_version_is_replaced(shell, count):
    text = "%%task save\nfrom pathlib import Path\nPath('model.txt').write_text({!r} * {})"
    run_after_restart(shell, text.format("a", count))
    run_after_restart(shell, text.format("b", count))
    assert run_after_restart(shell, text.format("a", count)) == ["cached"]
    assert set(Path("model.txt").read_text()) == {"a"}


def test_edited_file_makes_task_run(shell):
    run_after_restart(shell, SAVE.format("a"))
    Path("model.txt").write_text("e")
    assert run_after_restart(shell, SAVE.format("a")) == ["ran"]


def test_file_whose_mode_a_task_changed_is_not_reverted(shell):
    text = SAVE + "\n---\n%%task protect\nimport os\nos.chmod('model.txt', 0o640)"
    run_after_restart(shell, text.format("a"))
    run_after_restart(shell, text.format("b"))
    assert Path("model.txt").read_text() == "b"


def test_directory_that_task_does_not_create_is_not_restored(shell):
    Path("out").mkdir()
    text = "%%task save\nopen('out/file', 'w').close()"
    run_after_restart(shell, text)
    shutil.rmtree("out")
    shell.restart()
    assert shell.run_all(text)[0].error_name == "FileNotFoundError"


def test_equal_files_are_stored_once_and_count_toward_the_size(shell):
    run_after_restart(
        shell, "%%task save\nfor name in 'ab':\n    open(name, 'wb', buffering=0).write(bytes(1_000_000))"
    )
    assert 1_000_000 < maintenance.get_cache_usage(None).size_bytes < 2_000_000


def test_file_with_secret_is_not_stored(shell, nbdag_home, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "tk81hd02kq9zz7")
    text = "%%task save\nimport os, pathlib\npathlib.Path('file').write_text(os.environ['API_TOKEN'])"
    run_after_restart(shell, text)
    assert not find_files_containing("tk81hd02kq9zz7", nbdag_home)
