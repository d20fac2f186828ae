"""Pins, history and schedule state stay with their document through renames, and apply to no other file."""

import json
import math
import os
import runpy
import shutil
import uuid
from pathlib import Path

import pytest

from nbdag.cli.scheduled_jobs import JobSpec, build_notebook_job
from nbdag.documents.resolution import resolve_notebook_scope
from nbdag.documents.task_renames import find_task_renames
from nbdag.documents.tracker import DocumentTracker
from nbdag.execute.record import ExecutionRecord, encode_record
from nbdag.history.reader import list_runs
from nbdag.kernel.cell_requests import CellRequest
from nbdag.kernel.engine_factory import create_engine
from nbdag.kernel.session import Session, get_current_session
from nbdag.notebook.files import read_notebook
from nbdag.schedule.cron import CronSchedule
from nbdag.schedule.job import ScheduledJob
from nbdag.schedule.locks import ScheduleLocks
from nbdag.store import maintenance
from nbdag.store.documents import TaskIdentity, read_record
from nbdag.store.store import open_store
from tests.support.cache_entries import is_entry_intact, store_entry
from tests.support.command_line import read_history, run_nbdag
from tests.support.format1 import install_fixture
from tests.support.kernel import KernelDriver
from tests.support.store_writer_process import record_run

CELLS = ["# task: load\nrows = [1]", "limit = 5", "# task: total\ntotal = sum(rows)", "print(total, limit)"]
OTHER_CELLS = ["# task: load\nrows = list('abc')", "letters = ''.join(rows)", "len(letters)"]


def write_file(path, cells=CELLS, kind="random ids", seed=0, replaces_inode=False):
    if kind == "percent":
        text = "".join(f"# %%\n{cell}\n\n" for cell in cells)
    else:
        ids = [
            str(uuid.uuid5(uuid.NAMESPACE_OID, f"{seed}/{index}"))
            if kind == "random ids"
            else f"cell-{index}"
            for index in range(len(cells))
        ]
        cell_fields = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        cells = [
            cell_fields | {"id": cell_id, "source": cell} for cell_id, cell in zip(ids, cells, strict=True)
        ]
        text = json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells})
    target = Path(f"{path}.new" if replaces_inode else path)
    target.write_text(text)
    return target.replace(path)


def add_pin_and_run(path):
    scope = resolve_notebook_scope(path)
    entry = encode_record(ExecutionRecord("run", 0), {}, scope, "load", "key")
    open_store().put_entry(entry, {})
    open_store().pin_entry(entry)
    record_run(scope, "load")


def get_pins_and_run_count(path):
    scope = resolve_notebook_scope(path)
    return sorted(open_store().get_pinned_entries(scope)), len(list_runs(scope))


@pytest.fixture(params=["random ids", "generated ids", "percent"])
def kind(request):
    return request.param


@pytest.fixture
def path(kind, tmp_path):
    """A notebook with a pin and a run."""
    path = write_file(tmp_path / ("Untitled.py" if kind == "percent" else "Untitled.ipynb"), kind=kind)
    add_pin_and_run(path)
    return path


def edit_cells(old, new):
    return [cell.replace(old, new) for cell in CELLS]


@pytest.mark.parametrize("opens_renamed_first", [False, True])
@pytest.mark.parametrize("cells", [CELLS, OTHER_CELLS], ids=["same text", "other text"])
def test_document_data_moves_on_rename_and_not_to_new_file_at_old_path(
    path, kind, cells, opens_renamed_first, capsys
):
    renamed = path.rename(path.with_stem("sales"))
    if opens_renamed_first:
        assert get_pins_and_run_count(renamed) == (["load"], 1)
    write_file(path, cells, kind, seed=1)
    assert get_pins_and_run_count(path) == ([], 0)
    assert get_pins_and_run_count(renamed) == (["load"], 1)
    assert capsys.readouterr().err == ""


def test_data_follows_move_to_another_file_system(path):
    scope = resolve_notebook_scope(path)
    (path.parent / "archive").mkdir()
    moved = Path(shutil.copy(path, path.parent / "archive"))
    path.unlink()
    assert resolve_notebook_scope(moved) == scope


def test_duplicate_gets_independent_copies(path):
    def open_locks(path):
        job = ScheduledJob(resolve_notebook_scope(path), [], ".")
        return ScheduleLocks(job, CronSchedule("0 6 * * *", "UTC"))

    open_locks(path).claim_tick(100)
    duplicate = Path(shutil.copy(path, path.with_stem("Copy1")))
    assert get_pins_and_run_count(duplicate) == (["load"], 1)
    assert open_locks(duplicate).get_last_claimed_tick(default=999) == 100
    assert open_locks(duplicate).claim_tick(200)
    open_store().unpin_task(resolve_notebook_scope(duplicate), "load")
    record_run(resolve_notebook_scope(duplicate), "load")
    assert (get_pins_and_run_count(path), get_pins_and_run_count(duplicate)) == ((["load"], 1), ([], 2))
    assert open_locks(path).get_last_claimed_tick(default=999) == 100


def test_similar_file_is_duplicate_only_by_random_ids(path, kind):
    sibling = write_file(path.with_stem("sibling"), edit_cells("5", "6"), kind)
    assert get_pins_and_run_count(sibling) == ((["load"], 1) if kind == "random ids" else ([], 0))
    assert get_pins_and_run_count(write_file(path.with_stem("other"), OTHER_CELLS, kind)) == ([], 0)


@pytest.mark.parametrize("replaces_inode", [False, True])
def test_edited_file_keeps_data(path, kind, replaces_inode):
    write_file(path, edit_cells("[1]", "[2]"), kind, replaces_inode=replaces_inode)
    assert get_pins_and_run_count(path) == (["load"], 1)


def test_pins_of_replaced_file_are_kept_and_reported(path, kind, capsys):
    path.unlink()  # the next file usually gets the same inode number
    write_file(path, OTHER_CELLS, kind, seed=1, replaces_inode=True)
    assert get_pins_and_run_count(path) == ([], 0)
    assert "pins of that file (load) do not apply. They are kept" in capsys.readouterr().err
    write_file(path, CELLS, kind, replaces_inode=True)  # `git checkout` also replaces the inode.
    assert get_pins_and_run_count(path) == (["load"], 1)


def test_jupytext_pair_is_one_document_through_rename(tmp_path):
    import jupytext

    (tmp_path / "jupytext.toml").write_text('formats = "ipynb,py:percent"')
    script = write_file(tmp_path / "a.py", kind="percent")
    add_pin_and_run(script)
    for _ in range(2):  # each conversion generates other ids
        script.with_suffix(".ipynb").unlink(missing_ok=True)
        jupytext.write(jupytext.read(script), script.with_suffix(".ipynb"))
        assert get_pins_and_run_count(script.with_suffix(".ipynb")) == (["load"], 1)
    renamed = [script.with_suffix(suffix).rename(tmp_path / f"b{suffix}") for suffix in (".py", ".ipynb")]
    assert [get_pins_and_run_count(path) for path in renamed] == [(["load"], 1)] * 2


@pytest.mark.parametrize("evicts_automatically", [False, True])
def test_results_of_deleted_notebook_are_evicted(path, evicts_automatically, monkeypatch):
    store = open_store()
    kept_path = write_file(path.with_name("kept.ipynb"), OTHER_CELLS, seed=2)
    deleted, kept = (
        store_entry(store, "a", file.stem, scope=resolve_notebook_scope(file)) for file in (path, kept_path)
    )
    path.unlink()
    kept_path.rename(kept_path.with_stem("renamed but not opened"))
    if evicts_automatically:
        monkeypatch.setenv("NBDAG_CACHE_SIZE", "1KB")
        store_entry(store, sizes=[2000])
    else:
        maintenance.collect_garbage()
    assert (is_entry_intact(store, deleted), is_entry_intact(store, kept)) == (False, True)
    assert list(store.get_pinned_entries(deleted.scope)) == ["load"]


def test_gc_keeps_shared_result_while_one_notebook_exists(path):
    store = open_store()
    entry = store_entry(store, "a", scope=str(path.with_stem("deleted")), sizes=[1000])
    adopted = store.adopt_entry(entry, resolve_notebook_scope(path), "a", is_map_item=False)
    assert maintenance.collect_garbage().entry_count == 0
    assert is_entry_intact(store, adopted)


@pytest.fixture
def open_session(shell):
    """Return a function that loads a notebook as the command line does."""

    def load_notebook(path):
        session = Session(shell.ipython, path)
        session.sync_cells(read_notebook(path).get_code_cells(), strict=True)
        session.close()
        assert get_current_session() is not session

    return load_notebook


def test_pin_and_history_follow_renamed_task(path, kind, open_session):
    open_session(path)
    open_session(write_file(path, edit_cells("load", "read"), kind))
    assert get_pins_and_run_count(path) == (["read"], 1)
    assert list(list_runs(resolve_notebook_scope(path))[0].tasks) == ["read"]


def test_pin_does_not_move_to_other_task_with_same_generated_cell_id(tmp_path, open_session):
    add_pin_and_run(path := write_file(tmp_path / "a.ipynb", kind="generated ids"))
    open_session(path)
    open_session(write_file(path, ["# task: other\nrows = [7]", *CELLS[1:]], "generated ids"))
    assert get_pins_and_run_count(path)[0] == ["load"]
    maintenance.collect_garbage()
    assert open_store().get_newest_entry(resolve_notebook_scope(path), "load") is None


def test_swapped_names_are_matched_by_cell_id():
    first, second = TaskIdentity("1", "old code"), TaskIdentity("2", "code")
    current = {"b": first._replace(code_digest="new code"), "a": second}
    assert find_task_renames({"a": first, "b": second}, current) == {"a": "b", "b": "a"}


@pytest.mark.parametrize("renames", [{"a": "b"}, {"a": "b", "b": "a"}])
def test_renaming_loses_no_pin(renames):
    store = open_store()
    first, second = (store_entry(store, task, sizes=[10]) for task in "ab")
    store.pin_entry(first)
    store.pin_entry(second)
    store.pins.rename_tasks(first.scope, renames)
    pins = store.get_pinned_entries(first.scope)
    assert pins["b"].data == first.data
    assert sorted(pin.data for pin in pins.values()) == [first.data, second.data]


def test_format1_data_follows_later_rename(nbdag_home, tmp_path):
    install_fixture("3.14", nbdag_home, tmp_path)
    data = get_pins_and_run_count(Path("values.py"))
    assert all(data)
    assert get_pins_and_run_count(Path("values.py").rename("renamed.py")) == data


def test_program_pins_follow_rename_and_are_copied(tmp_path):
    def run_program(path):
        path.write_text(path.read_text().replace("return 1", "return 2"))
        return runpy.run_path(str(path))["dag"].run("load")

    source = "import nbdag\ndag = nbdag.Dag('etl')\n@dag.task\ndef load(): return 1\n"
    (path := tmp_path / "program.py").write_text(source)
    dag = runpy.run_path(str(path))["dag"]
    dag.run()
    dag.pin("load")
    renamed = path.rename(tmp_path / "renamed.py")
    assert run_program(renamed) == 1
    assert run_program(Path(shutil.copy(renamed, tmp_path / "copy.py"))) == 1
    path.write_text(source)
    assert run_program(path) == 2


def test_scheduled_job_follows_renamed_notebook(path, kind):
    job = build_notebook_job(
        create_engine(resolve_notebook_scope(path)), read_notebook(path), JobSpec((), {})
    )
    renamed = path.rename(path.with_stem("sales"))
    write_file(path, OTHER_CELLS, kind, seed=1)
    current_job = job.refresh()
    assert (str(renamed) in current_job.command, current_job.scope) == (True, job.scope)


def test_live_kernel_keeps_pin_through_renames_and_restart(tmp_path):
    with KernelDriver(tmp_path) as kernel:
        kernel.run_all("%%task load\nrows = [1]\n---\nprint(rows)")
        kernel.execute("%dag pin load", "pin")
        old_path, kernel.path = kernel.path, kernel.path.rename(tmp_path / "sales.ipynb")
        kernel.env["JPY_SESSION_NAME"] = str(old_path)
        kernel.edit_cell("task load", "task read")
        kernel.run_all()
        kernel.edit_cell("[1]", "[2]")
        assert kernel.run_all()[1].stdout == "[1]\n"
        kernel.restart()
        assert kernel.run_all()[1].stdout == "[1]\n"
    assert {task for run in read_history("sales.ipynb") for task in run["tasks"]} == {"read"}
    write_file(old_path, ["# task: read\nrows = [3]", "print(rows)"], "generated ids")
    assert "[3]" in run_nbdag("run", old_path).stdout
    assert os.fspath(kernel.path) in run_nbdag("cache", "info").stdout


def test_batch_client_records_new_tasks_together(shell, tmp_path, monkeypatch):
    cells = [f"%%task step{index}\nvalue{index} = {index}" for index in range(5)]
    path = write_file(tmp_path / "a.ipynb", cells)
    session = Session(shell.ipython, path)
    tracker = DocumentTracker(session.engine)
    tracker.track_file(path)
    monkeypatch.setattr("nbdag.documents.tracker.POSTPONEMENT_SECONDS", math.inf)

    def add_task(cell, may_postpone=True):
        session._register_request(CellRequest(cell, is_batch=True))
        tracker.track_task_renames(lambda _key: None, may_postpone)
        return list(read_record(str(path)).tasks)

    try:
        assert [add_task(cell) for cell in cells[:3]] == [["step0"]] * 3
        # A task with the code of a recorded task may be that task under a new name.
        assert add_task("%%task copy\nvalue0 = 0") == ["step0", "step1", "step2", "copy"]
        assert "step3" not in add_task(cells[3])
        assert add_task(cells[4], may_postpone=False)[-2:] == ["step3", "step4"]
    finally:
        session.close()
