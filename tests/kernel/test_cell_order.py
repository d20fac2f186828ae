"""Tests of cell identity and order: from a live front end, from a saved file, and from neither."""

import pytest

from nbdag.analysis.cell_parser import Cell
from nbdag.core.errors import NbdagError
from nbdag.kernel.session import get_current_session
from tests.support.shell import InProcessShell

CELLS = {"a": "%%task a\nx = 1", "b": "%%task b\ny = x", "c": "%%task c\nx = 2"}


@pytest.fixture
def shell():
    with InProcessShell(knows_order=False) as started_shell:
        yield started_shell


def sync_cells(cells=CELLS, cell_ids=None, live=True, strict=False):
    get_current_session().sync_cells(
        [Cell(cells[cell_id], cell_id) for cell_id in cell_ids or cells], live, strict
    )


def execute_cells(shell, cell_ids, cells=CELLS):
    for cell_id in cell_ids:
        output = shell.execute(cells[cell_id], cell_id)
        assert not output.error_name, output.error_message


def get_task_names():
    return get_current_session().engine.graph.task_names


@pytest.mark.parametrize("live", [True, False])
def test_moving_cell_changes_input_of_reader(shell, live):
    sync_cells(live=live)
    execute_cells(shell, "abc")
    sync_cells(cell_ids="acb", live=live)
    assert shell.get_states() == {"a": "ran", "c": "ran", "b": "stale"}
    execute_cells(shell, "b")
    assert shell.evaluate_literal("y") == 2


def test_deleting_task_removes_its_values(shell):
    sync_cells()
    execute_cells(shell, "abc")
    sync_cells(cell_ids="ab")
    assert get_task_names() == ["a", "b"] and shell.evaluate_literal("x") == 1


@pytest.mark.parametrize("listed_first", [True, False])
def test_renamed_task_keeps_index_and_removes_old_node(shell, listed_first):
    sync_cells()
    execute_cells(shell, "abc")
    renamed = CELLS | {"b": "%%task renamed\ny = x"}
    if listed_first:
        sync_cells(renamed)
    execute_cells(shell, "b", renamed)
    assert get_task_names() == ["a", "renamed", "c"] and shell.evaluate_literal("y") == 1
    assert (
        get_current_session().get_cell_id("renamed") == "b" and get_current_session().get_cell_id("b") is None
    )


def test_two_cells_can_swap_names(shell):
    sync_cells()
    sync_cells(CELLS | {"a": "%%task c\nx = 1", "c": "%%task a\nx = 2"})
    assert get_task_names() == ["c", "b", "a"]
    assert [get_current_session().get_cell_id(name) for name in get_task_names()] == ["a", "b", "c"]


def test_cell_listed_while_blank_keeps_its_index(shell):
    sync_cells(CELLS | {"new": ""}, ["a", "new", "b", "c"])
    execute_cells(shell, "abc")
    shell.execute("%%task pasted\nz = x", "new")
    assert get_task_names() == ["a", "pasted", "b", "c"] and shell.evaluate_literal("z") == 1


def test_copied_cell_does_not_take_task_name(shell):
    sync_cells()
    cells = CELLS | {"copy": CELLS["b"]}
    sync_cells(cells, ["copy", *"abc"])
    assert get_task_names() == ["a", "b", "c"] and get_current_session().get_cell_id("b") == "b"
    assert "two cells are both the task 'b'" in shell.execute(CELLS["b"], "copy").error_message
    with pytest.raises(NbdagError, match="code cell 1: two cells"):
        sync_cells(cells, ["copy", *"abc"], strict=True)


@pytest.mark.parametrize("invalid_source", ["%%task c retries=many\nx = 2", "%%task c deps=c\nx = 2"])
def test_rejected_sync_does_not_keep_outdated_code(shell, invalid_source):
    sync_cells()
    execute_cells(shell, "abc")
    edited = CELLS | {"a": "%%task a\nx = 10", "c": invalid_source}
    with pytest.raises(NbdagError):
        sync_cells(edited, strict=True)
    execute_cells(shell, "ab", edited)
    assert shell.evaluate_literal("y") == 10


def test_incomplete_header_keeps_task(shell):
    sync_cells()
    execute_cells(shell, "abc")
    sync_cells(CELLS | {"a": "%%task a retries=\nx = 1"})
    assert set(shell.get_states().values()) == {"ran"}


def test_outdated_file_reverts_neither_edit_nor_insertion(shell):
    sync_cells(live=False)
    shell.execute("%%task a\nx = 10", "a")
    shell.execute("%%task unsaved\nx += 1", "unsaved")
    sync_cells(live=False)
    execute_cells(shell, "b")
    assert get_task_names() == ["a", "unsaved", "b", "c"] and shell.evaluate_literal("y") == 11


def test_identical_cells_without_ids_match_in_order(shell):
    sources = ["n = 1", "%%task first\nn", "n = 2", "%%task second\nn", "n = 1", "%%task third\nn"]
    get_current_session().sync_cells([Cell(source) for source in sources])
    assert [shell.execute(source).displays for source in sources][1::2] == [["1"], ["2"], ["1"]]


def test_latest_write_wins_without_order(shell):
    for source in ("x = 1", CELLS["b"], "x = 5", CELLS["b"]):
        shell.execute(source)
    assert shell.evaluate_literal("y") == 5
