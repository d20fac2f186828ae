"""Tests of the `%dag` commands in a shell and in a kernel."""

import re
from pathlib import Path

import pytest

from nbdag.cli.commands.root import nbdag
from nbdag.magics.dag import run_dag_magic

PIPELINE = """
    count = 3
    %%task load
    numbers = list(range(count))
    %%task total
    sum(numbers)
    %%task aside
    "aside"
"""


def run_dag_command(notebook, command):
    """Execute `%dag command`, check that stdout is empty, and return the displayed text."""
    output = notebook.execute(f"%dag {command}", "command")
    assert (output.error_name, output.stdout) == ("", ""), output.error_message
    return "\n".join(output.status_lines)


def test_run_accepts_targets_from_and_force(shell):
    shell.write_cells(PIPELINE)
    run_dag_command(shell, "run total")
    assert shell.get_states() == {"load": "ran", "total": "ran", "aside": "pending"}
    run_dag_command(shell, "run --from total  # it's a comment")
    assert (shell.get_reason("total"), shell.get_states()["aside"]) == ("rerun from `total`", "pending")
    run_dag_command(shell, "run --force")
    assert shell.get_reason("aside") == "forced"


def test_failed_run_fails_the_cell(shell):
    shell.write_cells(PIPELINE.replace("range(count)", "range(count // 0)"))
    assert shell.execute("%dag run").error_name == "ZeroDivisionError"
    assert shell.get_states() == {"load": "failed", "total": "blocked", "aside": "ran"}


def test_status_and_why_report_code_and_file_changes(shell):
    Path("a.txt").write_text("a")
    shell.run_all(PIPELINE.replace('"aside"', 'open("a.txt").read()'))
    shell.edit_cell("sum(numbers)", "max(numbers)")
    Path("a.txt").write_text("b")
    _, load, total, unrelated_line = run_dag_command(shell, "status").splitlines()
    assert "✓ ran" in load
    assert total.endswith("code changed")
    assert unrelated_line.endswith("a.txt changed")
    assert "-sum(numbers)\n  +max(numbers)" in run_dag_command(shell, "why total")


def test_pin_keeps_result_until_unpin(shell):
    shell.run_all(PIPELINE)
    run_dag_command(shell, "pin load")
    shell.edit_cell("count = 3", "count = 4")
    assert shell.run_all()[2].displays == ["3"]
    assert "pinned" in run_dag_command(shell, "status")
    run_dag_command(shell, "unpin load")
    assert shell.run_cell("total").displays == ["6"]


def test_accept_expires_on_next_edit_and_verify_reports_difference(shell):
    shell.run_all(PIPELINE)
    assert "differs" not in run_dag_command(shell, "verify")
    shell.edit_cell("sum(numbers)", "max(numbers)")
    run_dag_command(shell, "accept total")
    assert shell.run_cell("total").displays == ["3"]
    assert re.search("total +result +differs", run_dag_command(shell, "verify"))
    assert shell.run_cell(shell.edit_cell("max(", "min(")).displays == ["0"]


def test_accept_covers_library_option_but_not_changed_file(shell, tmp_path):
    (tmp_path / "digits.txt").write_text("1")
    shell.run_all(
        "import decimal\ndecimal.setcontext(decimal.Context(prec=5))\n"
        "%%task divide\nvalue = str(decimal.Decimal(open('digits.txt').read()) / 3)"
    )
    shell.run_cell(shell.edit_cell("prec=5", "prec=28"))
    run_dag_command(shell, "accept")
    shell.run_cell("divide")
    assert shell.ipython.user_ns["value"] == "0.33333"
    (tmp_path / "digits.txt").write_text("22")
    output = shell.execute("%dag accept")
    assert "cannot accept 'divide'" in output.error_message + output.stderr


def test_status_totals_time_that_is_not_reusable(shell):
    shell.run_all("import uuid\n%%task token\nvalue = uuid.uuid4()")
    output = shell.execute("%dag status")
    assert re.search(r"Not reusable: .*\(token ", output.stdout + "".join(output.status_lines))


def test_remove_deletes_task_and_its_variables(shell):
    shell.run_all(PIPELINE)
    run_dag_command(shell, "remove load")
    assert "load" not in shell.get_states()
    assert shell.execute("numbers").error_name == "NameError"


def test_history_lists_runs(shell):
    shell.write_cells(PIPELINE)
    assert run_dag_command(shell, "history") == "No runs yet."
    run_dag_command(shell, "run")
    assert re.search("success +magic .* 3 ran", run_dag_command(shell, "history"))


def test_cache_info_gc_and_clear_count_results(shell):
    shell.run_all(PIPELINE)
    shell.run_cell(shell.edit_cell("sum(numbers)", "max(numbers)"))
    assert re.search(r"total +2 ", run_dag_command(shell, "cache info"))
    assert "Removed 1 result," in run_dag_command(shell, "cache gc")
    assert "Removed 3 results," in run_dag_command(shell, "cache clear")


def test_graph_and_export_include_unsaved_cells(shell):
    shell.run_all(PIPELINE)
    shell.execute("%%task unsaved\ntotal + 1", "new")
    run_dag_command(shell, "graph -o 'my graph.dot'")
    run_dag_command(shell, "export -o take#2.py")
    assert "unsaved" in Path("my graph.dot").read_text("utf-8")
    assert "def unsaved(total):" in Path("take#2.py").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rnu", "Did you mean 'run'?"),
        ("why laod", "Did you mean 'load'?"),
        ("why", "missing argument 'TASK'"),
        ("run -p count 4", "no such option"),
        ("graph -o 'a.svg", "quote that is not closed"),
        ("pin load", "no result to pin"),
        ("debug", "no task has failed"),
        ("schedule @daily", "does not know its notebook's file"),
    ],
)
def test_invalid_command_raises_usage_error(shell, command, message):
    shell.write_cells(PIPELINE)
    output = shell.execute(f"%dag {command}")
    assert output.error_name == "UsageError"
    assert message in output.error_message


def test_help_lists_every_command(shell):
    assert "--from TASK" in run_dag_command(shell, "run --help")
    assert set(re.findall(r"%dag ([a-z]+)", run_dag_magic.__doc__)) == set(nbdag.commands)


def test_completion_offers_commands_flags_and_tasks(kernel):
    kernel.run_all(PIPELINE)
    expected = {
        "r": ["remote", "remove", "run"],
        "run load ": ["aside", "total"],
        "run --f": ["--force", "--from"],
        "run --from t": ["total"],
        "cache ": ["clear", "gc", "info"],
        "export --to p": ["plain"],
    }
    assert {line: kernel.get_completions(f"%dag {line}") for line in expected} == expected


def test_debug_exposes_inputs_of_failed_task(kernel):
    kernel.run_all("%%task load\nnumbers = [4, 5]\n%%task pick\nnumbers[2]")
    kernel.input_replies = ["p numbers + [6]", "q"]
    assert "[4, 5, 6]" in kernel.execute("%dag debug pick").stdout


def test_cancel_stops_background_task(kernel):
    kernel.run_all("%%task slow parallel\nimport time\ntime.sleep(100)")
    assert run_dag_command(kernel, "cancel").endswith("Cancelled slow.")
    assert kernel.get_states() == {"slow": "cancelled"}
    assert run_dag_command(kernel, "cancel") == "No task is running."


def test_backfill_runs_saved_notebook_and_rejects_unsaved_edits(kernel):
    kernel.run_all("%%task day\nlogical_date.day")
    command = "backfill @daily --start 2025-01-31 --end 2025-01-31 --tz UTC"
    assert "2025-01-31T00:00:00+00:00 · success" in run_dag_command(kernel, command)
    kernel.execute("import nbdag; [run] = nbdag.current().backfill('@daily', '2025-02-01', '2025-02-01')")
    assert kernel.evaluate_literal("run.state, run.logical_date.month") == ("success", 2)
    kernel.execute("%%task day\nlogical_date.month", "cell-0")
    assert "Save the notebook first" in kernel.execute(f"%dag {command}").error_message
