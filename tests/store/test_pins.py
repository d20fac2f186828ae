"""A pin that cannot be loaded fails its task, and stays until the task is unpinned."""

import pytest

from nbdag.store import pins

NOTEBOOK = "%%task load\ndata = bytes(2_000_000)\n%%task report\nsize = len(data)"


def truncate_pin(home_directory, monkeypatch):
    [path] = home_directory.rglob("*.pin")
    path.write_bytes(path.read_bytes()[:30])


def delete_blobs(home_directory, monkeypatch):
    for path in home_directory.glob("**/blobs/*"):
        path.unlink()


def lower_supported_format(home_directory, monkeypatch):
    monkeypatch.setattr(pins, "FORMAT_VERSION", 1)


@pytest.mark.parametrize(
    ("break_pin", "cause"),
    [(truncate_pin, "is damaged"), (delete_blobs, "is missing"), (lower_supported_format, "newer nbdag")],
)
def test_unreadable_pin_fails_task_until_unpinned(shell, nbdag_home, monkeypatch, break_pin, cause):
    shell.run_all(NOTEBOOK)
    shell.execute("%dag pin load")
    with monkeypatch.context() as patches:
        break_pin(nbdag_home, patches)
        for _ in range(2):
            shell.restart()
            message = shell.run_cell("load").error_message
            assert cause in message
            assert "%dag unpin load" in message
            assert shell.get_states()["load"] == "failed"
            assert shell.run_cell("report").error_name
    shell.execute("%dag unpin load")
    shell.run_all()
    assert shell.evaluate_literal("size") == 2_000_000


def test_pin_whose_loading_raises_names_exception(shell, tmp_path):
    (tmp_path / "resource").mkdir()
    shell.run_all(
        "import os\n%%task load\nclass Handle:\n    def __reduce__(self):\n"
        "        return os.listdir, ('resource',)\nhandle = Handle()"
    )
    shell.execute("%dag pin load")
    (tmp_path / "resource").rmdir()
    shell.restart()
    assert "FileNotFoundError: [Errno 2]" in shell.run_cell("load").error_message
