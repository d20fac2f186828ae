"""Secret parameters are redacted from output and are never stored."""

from pathlib import Path

from tests.support.command_line import find_files_containing, read_history, run_nbdag, write_notebook

PASSWORD = 'hunter2\\\'s "key"&<co>'
LEAKING_NOTEBOOK = """
    # parameters
    password = ""
    %%task careful
    len(password)
    %%task keeps
    settings = {"password": password}
    %%task shows
    print("using", password)
    print(*password, sep="")
    settings
    %%task raises
    raise KeyError(password)
"""


def test_run_stores_no_secret_and_caches_its_readers(nbdag_home):
    write_notebook(LEAKING_NOTEBOOK)
    for _ in range(2):
        completed = run_nbdag(
            "run", "nb.ipynb", "-r", "password", PASSWORD, "-o", "out.ipynb", "--json", status=1
        )
        assert "hunter2" not in completed.stdout + completed.stderr
    assert "using ********" in completed.stderr
    assert f'"text/plain": "{len(PASSWORD)}"' in Path("out.ipynb").read_text("utf-8")
    assert [run["tasks"]["careful"]["state"] for run in read_history()] == ["ran", "cached"]
    assert find_files_containing("hunter2", nbdag_home.parent, ".") == []


def test_scheduled_run_keeps_secret_out_of_log_and_argv(nbdag_home):
    write_notebook(f"""{LEAKING_NOTEBOOK}
    %%task below_python
    import os, sys
    assert not any("hunter" in word for word in [*sys.orig_argv, *os.environ.values()])
    os.write(1, b"raw " + password.encode())
    """)
    range_arguments = "--start", "2025-01-01", "--end", "2025-01-01"
    run_nbdag("backfill", "nb.ipynb", "@daily", *range_arguments, "-r", "password", PASSWORD, status=1)
    [run] = read_history()
    assert run["tasks"]["below_python"]["state"] == "ran"
    assert "raw ********" in Path(run["log"]).read_text("utf-8")
    assert find_files_containing("hunter2", nbdag_home.parent, ".") == []


def test_subprocess_and_worker_output_is_masked(nbdag_home):
    write_notebook("""
    # parameters
    password = ""
    pass_threshold = 0.5
    %%task child
    import os, subprocess, time
    print(0.7512, flush=True)
    subprocess.run(["echo", "child", password])
    os.write(2, b"split " + password[:4].encode()), time.sleep(0.1), os.write(2, password[4:].encode())
    %%task worker parallel
    print("worker", password)
    """)
    arguments = "-p", "password", "hunter2-x", "-p", "pass_threshold", "0.75", "-o", "out.ipynb"
    completed = run_nbdag("run", "nb.ipynb", *arguments)
    assert completed.stdout == "0.7512\nchild ********\nworker ********\n"
    assert "split ********" in completed.stderr
    assert "pass_threshold = 0.75" in Path("out.ipynb").read_text("utf-8")
    assert find_files_containing("hunter2", nbdag_home.parent, ".") == []


def test_log_masks_environment_secret_and_unknown_url(nbdag_home, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2-x")
    write_notebook("""
    %%task connect
    import os
    os.system("echo mysql://me:hunter$((1 + 1))-y@db")
    raise ConnectionError(os.environ["DB_PASSWORD"])
    """)
    run_nbdag("backfill", "nb.ipynb", "@daily", "--start", "2025-01-01", "--end", "2025-01-01", status=1)
    log = Path(read_history()[0]["log"]).read_text("utf-8")
    assert "ConnectionError: ********" in log
    assert "mysql://me:********@db" in log
    assert find_files_containing("hunter2", nbdag_home.parent) == []
