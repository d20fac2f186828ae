"""The files that `nbdag export` wrote at commit 8e9068c still run, and count as unedited."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.command_line import run_command, run_nbdag
from tests.support.format1 import FIXTURE_DIRECTORY

EXPECTED_LINES = [
    "rate 5",
    "join large [1, 4, 9, 16, 100] True",
    "bash large",
    "shell 4",
    "lines ['written'] fast bash large [2, 4, 6, 8, 20]",
    "program",
    "total 20",
    "captured hidden 10 awaited",
    "finished written",
]


@pytest.fixture(autouse=True)
def copy_exports(tmp_path):
    for name in ("sources", "exports"):
        shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path, dirs_exist_ok=True)


def assert_expected_output(output):
    """Line order is not compared, because tasks without a dependency run in any order."""
    lines = output.splitlines()
    assert [line for line in EXPECTED_LINES if lines.count(line) != 1] == [], output
    assert not {"optional", "hidden"} & set(lines)


@pytest.mark.parametrize("target", ["script", "plain"])
def test_released_export_runs(target):
    assert_expected_output(run_command(sys.executable, f"pipeline_{target}.py", "--count", "4").stdout)


@pytest.mark.xdist_group("airflow")
def test_released_airflow_export_runs(airflow, tmp_path):
    Path(".airflowignore").write_text("*.py\n!pipeline_airflow.py\n")
    plan = {"pipeline": {"path": str(tmp_path / "pipeline_airflow.py"), "conf": {"count": 4}}}
    run = airflow.run_dags(plan, dags_directory=tmp_path)["pipeline"]
    unsuccessful = {task: state for task, state in run["states"].items() if state != "success"}
    assert unsuccessful == {"small": "skipped", "optional": "skipped"}, run["errors"]
    assert run["schedule"] == ["0 6 * * *", "Europe/Paris", False]
    assert_expected_output(run["stdout"])


@pytest.mark.parametrize("target", ["script", "plain", "airflow"])
def test_export_overwrites_released_export_only_if_unedited(target):
    path = Path(f"pipeline_{target}.py")
    original = path.read_bytes()
    path.write_bytes(original + b"# an edit\n")
    assert "edited" in run_nbdag("export", "sales.py", "-o", path, "--to", target, status=2).stderr
    path.write_bytes(original)
    run_nbdag("export", "sales.py", "-o", path, "--to", target)
    assert "the audit failed" in path.read_text("utf-8")
