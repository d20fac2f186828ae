"""The `nbdag run` command."""

import json
import os
import signal
from pathlib import Path

import jupytext
import pytest

from tests.support.command_line import (
    NBDAG_EXECUTABLE,
    TIMEOUT_SECONDS,
    parse_task_states,
    read_history,
    requires_posix,
    run_nbdag,
    start_nbdag,
    wait_for_file,
    write_notebook,
)

PIPELINE = """
    # parameters
    count = 3
    %%task load
    numbers = list(range(count))
    print("loaded")
    %%task total
    sum(numbers)
    %%task aside
    print("aside")
    ---
    print("the total is", total)
"""


def test_second_run_restores_tasks_and_stdout():
    write_notebook(PIPELINE)
    first, second = run_nbdag("run", "nb.ipynb"), run_nbdag("run", "nb.ipynb")
    assert first.stdout == second.stdout == "loaded\naside\nthe total is 3\n"
    assert first.stderr.endswith(": 3 ran\n")
    assert second.stderr.endswith(": 3 cached\n")
    assert "\x1b" not in first.stderr


def test_targets_from_and_force_select_tasks():
    write_notebook(PIPELINE)
    assert run_nbdag("run", "nb.ipynb", "total").stdout == "loaded\n3\n"
    rerun = run_nbdag("run", "nb.ipynb", "--from", "total", "--json")
    assert parse_task_states(rerun) == {"load": "cached", "total": "ran", "aside": "ran"}
    assert parse_task_states(run_nbdag("run", "nb.ipynb", "total", "--force", "--json")) == {
        "load": "ran",
        "total": "ran",
    }


def test_kernel_and_cli_share_cache(kernel):
    kernel.run_all(PIPELINE)
    assert set(parse_task_states(run_nbdag("run", kernel.path, "--json")).values()) == {"cached"}
    kernel.edit_cell("sum(numbers)", "max(numbers)")
    assert parse_task_states(run_nbdag("run", kernel.path, "--json"))["total"] == "ran"
    assert kernel.run_all()[-1].stdout == "the total is 2\n"
    assert kernel.get_states()["total"] == "cached"


def test_percent_file_shares_cache_with_paired_notebook():
    write_notebook(PIPELINE)
    document = jupytext.read("nb.ipynb")
    document.metadata["jupytext"] = {"formats": "ipynb,py:percent", "main_language": "python"}
    Path("nb.py").write_text(jupytext.writes(document, "py:percent"), "utf-8-sig", newline="\r\n")
    assert run_nbdag("run", "nb.py", "-p", "count", "5").stdout.endswith("the total is 10\n")
    assert set(parse_task_states(run_nbdag("run", "nb.ipynb", "-p", "count", "5", "--json")).values()) == {
        "cached"
    }


def test_run_uses_notebook_directory_but_resolves_arguments_from_current_directory():
    write_notebook(
        "# parameters\nname = ''\n%%task größe\nimport near\nprint(near.read(name))", "mön ami/a b.ipynb"
    )
    Path("mön ami/near.py").write_text("def read(name): return open(name).read()")
    Path("mön ami/data.txt").write_text("found")
    Path("my values.yaml").write_text("name: data.txt")
    assert (
        run_nbdag("run", "mön ami/a b.ipynb", "-f", "my values.yaml", "-o", "new/out.ipynb").stdout
        == "found\n"
    )
    assert Path("new/out.ipynb").exists()


def test_notebook_without_headers_stops_at_first_error():
    write_notebook("""
        import asyncio
        await asyncio.sleep(0)
        %autosave 60
        6 * 7
        ---
        print(_)
        exit()
        ---
        print("never")
    """)
    assert run_nbdag("run", "nb.ipynb", status=1).stdout == "42\n"


def test_json_flag_redirects_other_output_to_stderr():
    write_notebook("""
        %%task noisy
        import atexit, os
        print("from Python")
        os.write(1, b"from C")
        atexit.register(print, "at exit")
    """)
    completed = run_nbdag("run", "nb.ipynb", "--json")
    assert json.loads(completed.stdout)["tasks"]["noisy"].keys() == {"state", "reason", "seconds"}
    assert all(text in completed.stderr for text in ("from Python", "from C", "at exit"))


def test_failure_blocks_only_descendants_and_next_run_resumes():
    write_notebook(PIPELINE.replace("sum(numbers)", "biggest = numbers[3]\n    %%task after\n    biggest"))
    failed = run_nbdag("run", "nb.ipynb", "after", "aside", "--json", status=1)
    assert parse_task_states(failed) == {"load": "ran", "total": "failed", "after": "blocked", "aside": "ran"}
    assert "----> 2 biggest = numbers[3]" in failed.stderr
    assert os.path.join("nbdag", "engine") not in failed.stderr
    assert os.path.join("nbdag", "execute") not in failed.stderr
    write_notebook(PIPELINE)
    assert parse_task_states(run_nbdag("run", "nb.ipynb", "--json")) == {
        "load": "cached",
        "total": "ran",
        "aside": "cached",
    }
    assert [run["state"] for run in read_history()] == ["failed", "success"]


@requires_posix
@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 130), ("SIGKILL", -9)])
def test_terminated_run_writes_notebook_and_next_run_resumes(name, status):
    write_notebook("""
        %%task quick
        import time
        time.sleep(0.5)
        print("so far")
        %%task slow
        import os, time
        if not os.path.exists("started"):
            open("started", "w").close()
            time.sleep(100)
    """)
    process = start_nbdag("run", "nb.ipynb", "-o", "out.ipynb")
    wait_for_file("started", process)
    process.send_signal(getattr(signal, name))
    process.communicate()
    assert process.returncode == status
    assert json.loads(Path("out.ipynb").read_bytes())["cells"][1]["outputs"][0]["text"] == "so far\n"
    assert parse_task_states(run_nbdag("run", "nb.ipynb", "--json")) == {"quick": "cached", "slow": "ran"}
    assert [run["state"] for run in read_history()] == ["interrupted", "success"]


@requires_posix
def test_sigterm_terminates_forked_child():
    write_notebook("""
        %%task fork
        import multiprocessing, time
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
        child.start()
        child.terminate()
        child.join()
        print(child.exitcode)
    """)
    assert run_nbdag("run", "nb.ipynb").stdout == "-15\n"


@requires_posix
def test_terminal_shows_footer_and_handles_ctrl_c():
    import pexpect

    write_notebook("%%task quick\n1\n%%task slow\nimport time\ntime.sleep(100)")
    terminal = pexpect.spawn(
        NBDAG_EXECUTABLE, ["run", "nb.ipynb"], env=os.environ, encoding="utf-8", timeout=TIMEOUT_SECONDS
    )
    terminal.expect("1/2 tasks · slow")
    terminal.sendintr()
    terminal.expect("Interrupted after .*: 1 ran · 1 cancelled")
    assert terminal.wait() == 130


def test_dag_magic_does_not_start_nested_run():
    write_notebook("%%task one\nprint(1)\n---\n%dag run --force\n%dag status\n%dag\n%dag schedule @daily")
    assert run_nbdag("run", "nb.ipynb").stdout == "1\n"
