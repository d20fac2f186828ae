"""The `status`, `why`, `graph`, `verify`, `pin`, `cache` and `debug` commands."""

import json
from pathlib import Path

from tests.support.command_line import parse_task_states, read_history, run_nbdag, write_notebook

SALES_NOTEBOOK = """
    # parameters
    rate = 2
    print("a plain cell")
    %%task load
    print("loading")
    amount = int(open("sales.txt").read())
    %%task scale
    amount * rate
"""


def run_sales_notebook():
    write_notebook(SALES_NOTEBOOK)
    Path("sales.txt").write_text("10")
    run_nbdag("run", "nb.ipynb")


def test_status_why_and_graph_run_no_task():
    write_notebook("# parameters\nname = 'ran'\n%%task touch\nopen(name, 'w').close()")
    assert parse_task_states(run_nbdag("status", "nb.ipynb", "--json")) == {"touch": "pending"}
    assert "first run" in run_nbdag("why", "nb.ipynb", "touch").stdout
    run_nbdag("graph", "nb.ipynb", "-o", "graph.dot")
    assert "touch" in Path("graph.dot").read_text("utf-8")
    assert not Path("ran").exists()
    assert read_history() == []


def test_status_and_why_report_changed_inputs():
    run_sales_notebook()
    _, load, scale = run_nbdag("status", "nb.ipynb", "-p", "rate", "3").stdout.splitlines()
    assert "cached" in load
    assert scale.endswith("rate changed")
    Path("sales.txt").write_text("11")
    tasks = json.loads(run_nbdag("status", "nb.ipynb", "--json").stdout)["tasks"]
    assert (tasks["load"]["state"], tasks["load"]["reason"]) == ("stale", "`sales.txt` changed")
    write_notebook(SALES_NOTEBOOK.replace("= int(", "= float("))
    assert "+amount = float(" in run_nbdag("why", "nb.ipynb", "load").stdout


def test_status_shows_plain_cell_error():
    write_notebook("import absent_package\n%%task one\n1")
    completed = run_nbdag("status", "nb.ipynb")
    assert "blocked" in completed.stdout
    assert "No module named 'absent_package'" in completed.stderr


def test_verify_distinguishes_mismatch_from_randomness():
    write_notebook("""
        %%task draw
        import random
        random.random()
        %%task timed
        %time x = sum(range(10_000))
        %%task steady
        1
    """)
    run_nbdag("run", "nb.ipynb")
    assert "varies" in run_nbdag("verify", "nb.ipynb").stdout
    write_notebook("%%task steady\n2")
    run_nbdag("accept", "nb.ipynb")
    assert "differs" in run_nbdag("verify", "nb.ipynb", status=1).stdout


def test_pin_survives_input_change_and_cache_clear():
    run_sales_notebook()
    run_nbdag("pin", "nb.ipynb", "load")
    Path("sales.txt").write_text("11")
    assert "scale" in run_nbdag("cache", "info", "nb.ipynb").stdout
    run_nbdag("cache", "clear", "nb.ipynb")
    assert "scale" not in run_nbdag("cache", "info").stdout
    assert run_nbdag("run", "nb.ipynb", "scale").stdout.endswith("20\n")
    run_nbdag("unpin", "nb.ipynb", "load")
    assert run_nbdag("run", "nb.ipynb", "scale").stdout.endswith("22\n")


def test_debug_opens_failing_frame():
    write_notebook("%%task load\nnumbers = [4, 5]\n%%task pick\nnumbers[2]")
    assert "[4, 5, 6]" in run_nbdag("debug", "nb.ipynb", input="p numbers + [6]\nq\n", status=1).stdout
