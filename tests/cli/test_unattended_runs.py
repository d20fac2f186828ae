"""Cell tags, report files, full disks and killed processes under `nbdag run`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.command_line import (
    parse_task_states,
    read_history,
    requires_posix,
    run_nbdag,
    start_nbdag,
    wait_for_file,
    write_notebook,
)


def tag_cells(tags_by_index):
    document = json.loads(Path("nb.ipynb").read_text())
    for index, tag in tags_by_index.items():
        document["cells"][index]["metadata"]["tags"] = [tag]
    Path("nb.ipynb").write_text(json.dumps(document))


@pytest.mark.parametrize("header", ["---", "%%task risky"])
@pytest.mark.parametrize("jobs", [1, 2])
def test_raises_exception_tag_continues_with_bound_variables(header, jobs):
    write_notebook(f"{header}\nx = 1\nprint('once')\n1 / 0\n%%task use\nprint(x + 1)")
    tag_cells({1: "raises-exception"})
    completed = run_nbdag("run", "nb.ipynb", "-j", jobs, "-o", "out.ipynb")
    assert completed.stdout == "once\n2\n"
    outputs = json.loads(Path("out.ipynb").read_text())["cells"][1]["outputs"]
    assert [output["ename"] for output in outputs if "ename" in output] == ["ZeroDivisionError"]
    assert read_history()[-1]["state"] == "success"


def test_skip_execution_tag_skips_cells_and_tasks():
    write_notebook("x = 1\n---\nx = 2\n%%task skipped\n1 / 0\n%%task use\nprint(x)")
    tag_cells({2: "skip-execution", 3: "skip-execution"})
    completed = run_nbdag("run", "nb.ipynb", "--json", "-o", "out.ipynb")
    assert parse_task_states(completed) == {"use": "ran"}
    cells = json.loads(Path("out.ipynb").read_text())["cells"]
    assert [cells[2]["source"], cells[2]["outputs"], cells[4]["outputs"][0]["text"]] == ["x = 2", [], "1\n"]


def test_executed_notebook_is_strict_json():
    value = "{1: float('nan'), 'a': [float('inf')], (1, 2): 3, 'b': object()}"
    write_notebook(f"display({{'application/json': {value}}}, metadata={value}, raw=True)")
    run_nbdag("run", "nb.ipynb", "-o", "out.ipynb")
    document = json.loads(Path("out.ipynb").read_text(), parse_constant=pytest.fail)
    [output] = document["cells"][1]["outputs"]
    expected = {"1": None, "a": [None], "(1, 2)": 3, "b": "<object>"}
    assert output["data"]["application/json"] == output["metadata"] == expected


def test_traceback_in_log_has_no_colour_codes():
    write_notebook("%%task fail\ntotal = 1 / 0")
    assert "----> 2 total = 1 / 0\n" in run_nbdag("run", "nb.ipynb", status=1).stderr


def test_dependency_on_skipped_task_error_names_tag():
    write_notebook("%%task load\n1\n%%task use deps=load\n2")
    tag_cells({1: "skip-execution"})
    assert "'load', whose cell is tagged `skip-execution`" in run_nbdag("run", "nb.ipynb", status=2).stderr


def test_html_report_has_escaped_outputs_after_failure():
    write_notebook("%%task show\nprint('<' + 'b>text')\n%%task fail\n1 / 0")
    run_nbdag("run", "nb.ipynb", "-o", "report.html", status=1)
    html = Path("report.html").read_text()
    assert html.startswith("<!DOCTYPE html>")
    assert "&lt;b&gt;text" in html
    assert "ZeroDivisionError" in html


def test_yaml_values_stay_as_typed_where_default_is_text():
    write_notebook("""
        # parameters
        time, count = None, 1
        start = "06:00"
        zip_code = ""
        countries = ["SE"]
        limit = "none"
        ---
        print([start, zip_code, countries, count, limit])
        """)
    Path("p.yaml").write_text("start: 12:30\nzip_code: 01234\ncountries: [NO, DK]\ncount: 7\nlimit: null")
    assert (
        run_nbdag("run", "nb.ipynb", "-f", "p.yaml").stdout == "['12:30', '01234', ['NO', 'DK'], 7, None]\n"
    )


@requires_posix
def test_later_run_removes_spool_of_killed_run_only(tmp_path, monkeypatch):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    write_notebook("""
        import os, time
        data = os.urandom(2_000_000)
        %%task wait parallel
        open(f"{os.getpid()}.pid", "w").close()
        open("started", "w").close()
        time.sleep(len(data))
        """)
    write_notebook("1", "other.ipynb")
    with start_nbdag("run", "nb.ipynb") as process:
        wait_for_file("started", process)
        run_nbdag("run", "other.ipynb")
        assert list(temporary_directory.glob("*/*/*"))
        worker_pid = int(next(Path().glob("*.pid")).stem)
        # Stop the worker, or it would remove the spool when its parent is killed.
        subprocess.run(["kill", "-STOP", str(worker_pid)], check=True)
        process.kill()
        process.wait()
        subprocess.run(["kill", "-KILL", str(worker_pid)], check=False)
    assert list(temporary_directory.glob("*/*/*"))
    run_nbdag("run", "other.ipynb")
    assert not list(temporary_directory.iterdir())


@pytest.fixture
def fill_disk(tmp_path, monkeypatch):
    """Move the store to a small file system, and return a function that uses up its free space."""
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if subprocess.run(
        ["sh", "-c", 'mount -t tmpfs -o size=16m tmpfs "$0"', mount_point], check=False
    ).returncode:
        pytest.skip("needs the privilege to mount a file system")
    monkeypatch.setenv("NBDAG_HOME", str(mount_point / "nbdag"))

    def fill():
        status = os.statvfs(mount_point)
        (mount_point / "filler").write_bytes(b"x" * status.f_bavail * status.f_frsize)
        return lambda: os.statvfs(mount_point).f_bavail * status.f_frsize

    yield fill
    subprocess.run(["umount", "--lazy", mount_point], check=True)


@requires_posix
@pytest.mark.parametrize("command", [["clear"], ["clear", "nb.ipynb"], ["gc"]], ids=" ".join)
def test_cache_cleanup_frees_space_on_full_disk(fill_disk, command):
    for seed in 1, 2:
        write_notebook(f"%%task make\nimport time\ntime.sleep(0.1)\nx = b'{seed}' * (2 << 20)")
        run_nbdag("run", "nb.ipynb")
    get_free_bytes = fill_disk()
    run_nbdag("cache", *command)
    assert get_free_bytes() >= 2 << 20


@requires_posix
@pytest.mark.parametrize("has_earlier_state", [False, True])
def test_backfill_runs_on_full_disk(fill_disk, has_earlier_state):
    write_notebook("%%task mark\nprint('x' * 10_000)\nopen(f'day{logical_date.day}', 'w').close()")
    command = "backfill", "nb.ipynb", "0 0 * * *"
    if has_earlier_state:
        run_nbdag(*command, "--start", "2025-01-09", "--end", "2025-01-09")
    fill_disk()
    run_nbdag(*command, "--start", "2025-01-01", "--end", "2025-01-02")
    assert Path("day1").exists()
    assert Path("day2").exists()


@requires_posix
def test_failed_backfill_on_full_disk_shows_cause(fill_disk):
    write_notebook("%%task divide\n1 / 0")
    run_nbdag("run", "nb.ipynb", status=1)
    fill_disk()
    dates = "--start", "2025-01-01", "--end", "2025-01-01"
    assert "ZeroDivisionError" in run_nbdag("backfill", "nb.ipynb", "0 0 * * *", *dates, status=1).stderr
