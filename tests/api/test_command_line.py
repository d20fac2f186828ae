"""Tests of `Dag.main`."""

import json
import sys
from datetime import datetime
from pathlib import Path

import pytest

import nbdag
from tests.support.command_line import find_files_containing, parse_task_states, run_command

PROGRAM = """
import nbdag

dag = nbdag.Dag()

@dag.task
def load(count=3):
    print("loading")
    return list(range(count))

@dag.task
def mean(load):
    return sum(load) / len(load)

dag.main()
"""


def test_main_has_flags_and_exit_codes_of_nbdag_run():
    Path("program.py").write_text(PROGRAM)
    program = sys.executable, "program.py"
    assert parse_task_states(run_command(*program, "--json")) == {"load": "ran", "mean": "ran"}
    assert parse_task_states(run_command(*program, "--json", "--from", "mean")) == {
        "load": "cached",
        "mean": "ran",
    }
    assert "ZeroDivisionError" in run_command(*program, "--count", "0", status=1).stderr
    assert run_command(*program, "maen", status=2).stderr.endswith("Did you mean 'mean'?\n")


@pytest.fixture
def dag():
    dag = nbdag.Dag(params={"limits": {}})

    @dag.task
    def values(
        logical_date, top=3, code="a", dry_run=False, names=("a",), limits=None, force=0, token="tk-default"
    ):
        return locals()

    return dag


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        (["--top", "-5"], "top", -5),
        (["-p", "top", "0.5"], "top", 0.5),
        (["--code", "007"], "code", "007"),
        (["--dry-run"], "dry_run", True),
        (["--dry_run", "false"], "dry_run", False),
        (["--names", '["b", "c"]'], "names", ("b", "c")),
        (["--limits", "{low: 1e-3}"], "limits", {"low": 0.001}),
        (["-p", "force", "2"], "force", 2),
        (["--logical-date", "2025-01-31"], "logical_date", datetime(2025, 1, 31).astimezone()),
    ],
)
def test_flag_is_parsed_by_type_of_default(dag, flags, name, value):
    dag.main(flags)
    assert repr(dag["values"].result[name]) == repr(value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dry-run", "maybe"], "not a valid boolean"),
        (["--names", "b,c"], "must be written like"),
        (["--logical-date", "today"], "is not a date"),
        (["-p", "tpo", "1"], "Did you mean 'top'?"),
    ],
)
def test_invalid_flag_value_is_usage_error(dag, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        dag.main(flags)
    assert message in capsys.readouterr().err


def test_token_is_absent_from_help_and_store(dag, capsys, nbdag_home):
    dag.main(["--help"])
    usage = capsys.readouterr().out
    assert "Default: 3." in usage
    assert "tk-default" not in usage
    dag.main(["--token", "tk-given"])
    assert dag["values"].result["token"] == "tk-given"
    assert find_files_containing("tk-given", nbdag_home) == []


def test_main_with_argv_restores_stdout(dag, capfd):
    dag.main(["--json"])
    assert json.loads(capfd.readouterr().out)["tasks"]["values"]["state"] == "ran"
    print("mine", file=sys.__stdout__, flush=True)
    assert capfd.readouterr().out == "mine\n"
