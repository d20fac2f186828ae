"""Differential tests: random branches, failures and trigger rules have the same outcome in every target."""

import random
import runpy
from contextlib import chdir

import pytest

from nbdag.core.requests import RunRequest
from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
from tests.export.control_flow_notebooks import generate_control_flow_notebook, run_with_engine
from tests.export.export_driver import export_cells, write_notebook

AIRFLOW_STATES = {"ran": "success", "blocked": "upstream_failed"}


@pytest.mark.parametrize("seed", range(40))
def test_script_and_plain_match_engine(seed, capsys):
    cells = generate_control_flow_notebook(random.Random(seed))
    expected_lines, expected_states = run_with_engine(cells)
    description = "\n" + "\n".join(cell.replace("\n", "; ") for cell in cells)
    capsys.readouterr()

    dag = runpy.run_path(str(export_cells(cells, "script").resolve()))["dag"]
    report = dag.run_request(RunRequest(includes_plain_cells=True, displays_all_outputs=True, force=True))
    states = {name: status.state.value for name, status in report.statuses.items()}
    assert (sorted(capsys.readouterr().out.splitlines()), states) == (expected_lines, expected_states), (
        "script" + description
    )

    main = runpy.run_path(str(export_cells(cells, "plain").resolve()))["main"]
    unsuccessful_tasks = set()
    with chdir("."):
        try:
            main()
        except SystemExit as error:
            unsuccessful_tasks = set(error.code.partition(": ")[2].split(", ")) & expected_states.keys()
    assert (sorted(capsys.readouterr().out.splitlines()), unsuccessful_tasks) == (
        expected_lines,
        {name for name, state in expected_states.items() if state in ("failed", "blocked")},
    ), "plain" + description


@pytest.mark.xdist_group("airflow")
def test_airflow_matches_engine(airflow, tmp_path):
    notebooks = {f"random_{seed}": generate_control_flow_notebook(random.Random(seed)) for seed in range(6)}
    plan = {name: {"path": str(tmp_path / f"{name}.py")} for name in notebooks}
    for name, cells in notebooks.items():
        export_notebook(
            read_notebook(write_notebook(cells, f"{name}.ipynb")), tmp_path / f"{name}.py", "airflow"
        )
    runs = airflow.run_dags(plan, dags_directory=tmp_path)
    mismatches = []
    for name, cells in notebooks.items():
        lines, states = run_with_engine(cells)
        expected = lines, {task: AIRFLOW_STATES.get(state, state) for task, state in states.items()}
        actual = (
            sorted(runs[name]["stdout"].splitlines()),
            {task: runs[name]["states"][task] for task in states},
        )
        if actual != expected:
            mismatches.append("\n".join([name, *cells, f"expected {expected}", f"actual {actual}"]))
    assert not mismatches, "\n\n".join(mismatches)
