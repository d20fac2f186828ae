"""Runs `airflow` exports on real Airflow. One process runs all DAGs, because Airflow starts slowly."""

import shutil
from pathlib import Path

import pytest

from nbdag.export.write import export_notebook
from nbdag.notebook.files import read_notebook
from tests.export.airflow_environment import SECRET_TOKEN
from tests.export.cases import CONTROL_FLOW_CASES, DATAFLOW_CASES, FAILURE_CASE
from tests.export.export_driver import (
    EXAMPLE_NAMES,
    EXAMPLES_DIRECTORY,
    run_example,
    run_notebook,
    write_notebook,
)

pytestmark = pytest.mark.xdist_group("airflow")

AIRFLOW_CASES = {
    "failure": FAILURE_CASE,
    "always": """
        %%task slow
        total = 1
        %%task slower
        total += 1
        %%task report trigger=always
        print(total)
    """,
    "scheduled": """
        #tag parameters
        region, top = "north", 3
        %%task show
        print(region, top, data_interval_start.isoformat(), logical_date.isoformat(), logical_date.tzinfo)
    """,
    "secret": """
        import os
        token = os.environ["EXPORT_TOKEN"]
        %%task fetch
        size = len(token)
        %%task show
        print(size, token.startswith("s3"))
    """,
    "empty_map": """
        %%task find
        found = []
        %%task each map=n:found
        n + 1
        %%task show
        print(each)
    """,
    "unpicklable": """
        %%task make
        numbers = (n for n in range(3))
        %%task use
        print(list(numbers))
    """,
    "undetected_mutation": """
        import operator
        %%task make
        rows = list("a")
        %%task change
        done = operator.iadd(rows, "b")
        %%task use
        print(rows)
    """,
    "duplicate_random_numbers": """
        import random
        random.seed(0)
        items = [1]
        %%task each map=n:items
        random.random()
    """,
    "library_state": """
        import logging, sys, warnings
        import export_settings
        from export_settings import RATES
        %%task configure
        logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(levelname)s %(message)s")
        logging.getLogger("audit").addHandler(logging.FileHandler("audit.log", mode="w"))
        logging.getLogger("audit").info("first")
        warnings.simplefilter("error", UserWarning)
        export_settings.select_region("south")
        %%task report
        logging.getLogger("audit").info("second")
        print(export_settings.REGION, RATES, open("audit.log").read().split())
        try:
            warnings.warn("unused")
        except UserWarning:
            print("raised")
    """,
    "installed_library_state": """
        import sys
        sys.path.append("site-packages")
        import export_client
        %%task choose
        previous = export_client.choose_region("south")
        %%task unrelated deps=choose
        print("unrelated")
        %%task fetch
        region = export_client.get_region()
    """,
    "installed_library_setup": """
        import sys
        sys.path.append("site-packages")
        import export_client
        ---
        #tag airflow-setup
        export_client.choose_region("west")
        %%task fetch
        print(export_client.get_region())
    """,
    "timeout": """
        import time
        %%task wait timeout=0.2s
        time.sleep(60)
    """,
}
SETTINGS_MODULE_SOURCE = """
REGION, RATES = "north", {}
def select_region(name):
    global REGION
    REGION = name
    RATES[name] = 2
"""
CLIENT_MODULE_SOURCE = """
options = {"region": "north"}
def choose_region(name):
    options["region"] = name
def get_region():
    return options["region"]
"""


@pytest.fixture(scope="module")
def runs(airflow):
    home_directory = airflow.home_directory
    texts = DATAFLOW_CASES | {name: case[0] for name, case in CONTROL_FLOW_CASES.items()} | AIRFLOW_CASES
    notebooks = sorted(shutil.copytree(EXAMPLES_DIRECTORY, home_directory / "examples").glob("*.ipynb"))
    for name, text in texts.items():
        (home_directory / name).mkdir()
        notebooks.append(write_notebook(text, home_directory / name / f"{name}.ipynb"))
    (home_directory / "library_state" / "export_settings.py").write_text(SETTINGS_MODULE_SOURCE)
    for name in ("installed_library_state", "installed_library_setup"):
        (home_directory / name / "site-packages").mkdir()
        (home_directory / name / "site-packages" / "export_client.py").write_text(CLIENT_MODULE_SOURCE)
    plan = {path.stem: {"path": str(airflow.dags_directory / f"{path.stem}.py")} for path in notebooks}
    plan["scheduled"] |= {"conf": {"top": 5}, "date": "2024-03-31T04:00:00+00:00"}
    for path in notebooks:
        settings = {"schedule": "0 6 * * *", "tz": "Europe/Paris"} if path.stem == "scheduled" else {}
        export_notebook(read_notebook(path), Path(plan[path.stem]["path"]), "airflow", **settings)
    return airflow.run_dags(plan)


def get_tasks_in_state(run, state):
    return {task for task, task_state in run["states"].items() if task_state == state}


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_example_matches_kernel_output(runs, name):
    expected_stdout, tasks = run_example(name)
    assert (
        runs[name]["stdout"],
        runs[name]["errors"].keys() - get_tasks_in_state(runs[name], "skipped"),
    ) == (
        expected_stdout,
        set(),
    )
    assert runs[name]["states"] == {
        task: {"ran": "success"}.get(state, state) for task, state in tasks.items()
    }


def test_independent_tasks_have_no_edge(runs):
    assert runs["formula_one"]["parents"]["joined"] == ["podiums", "points", "teams", "wins"]
    assert [runs["training"]["parents"][model] for model in ("svr", "linear", "tree")] == [["processing"]] * 3


@pytest.mark.parametrize("case", DATAFLOW_CASES)
def test_dag_matches_notebook_output(runs, case):
    assert (runs[case]["stdout"], runs[case]["errors"]) == (run_notebook(DATAFLOW_CASES[case]), {})


@pytest.mark.parametrize("case", CONTROL_FLOW_CASES)
def test_dag_preserves_control_flow(runs, case):
    run, (_, expected_stdout, skipped) = runs[case], CONTROL_FLOW_CASES[case]
    assert (run["stdout"], get_tasks_in_state(run, "skipped")) == (expected_stdout, skipped), run["errors"]
    assert set(run["states"].values()) <= {"success", "skipped"}


def test_map_creates_task_instance_per_item(runs):
    assert runs["maps"]["instances"].count("shifted") == 3
    assert runs["empty_map"]["stdout"] == "[]\n"


def test_trigger_rules_apply_after_failure(runs):
    assert runs["failure"]["states"] == {
        "broken": "failed",
        "blocked": "upstream_failed",
        "alert": "success",
        "cheer": "skipped",
        "tidy": "success",
    }


def test_always_waits_for_parents(runs):
    assert (runs["always"]["stdout"], runs["always"]["errors"]) == ("2\n", {})


def test_logging_warning_filters_and_module_globals_reach_later_task(runs):
    expected_stdout = "INFO first\nINFO second\nsouth {'south': 2} ['first', 'second']\nraised\n"
    assert (runs["library_state"]["stdout"], runs["library_state"]["errors"]) == (expected_stdout, {})


def test_task_fails_if_it_uses_library_that_upstream_task_configured(runs):
    run = runs["installed_library_state"]
    assert run["states"] == {"choose": "success", "unrelated": "success", "fetch": "failed"}
    assert "task 'choose' set `export_client.options` only in its own process" in run["errors"]["fetch"]


def test_cell_with_setup_tag_runs_in_later_task(runs):
    run = runs["installed_library_setup"]
    assert (run["stdout"], run["states"]) == ("west\n", {"fetch": "success"})


def test_timeout_fails_task(runs):
    assert runs["timeout"]["states"] == {"wait": "failed"}


def test_scheduled_dag_binds_dates_and_parameters(runs):
    assert runs["scheduled"]["schedule"] == ["0 6 * * *", "Europe/Paris", False]
    dates = "2024-03-30T06:00:00+01:00 2024-03-31T06:00:00+02:00 Europe/Paris"
    assert runs["scheduled"]["stdout"] == f"north 5 {dates}\n"


def test_setup_cell_secret_is_not_stored(runs, airflow):
    home_directory = airflow.home_directory
    assert runs["secret"]["stdout"] == "12 True\n"
    stored_paths = [path for path in (home_directory / "nbdag").rglob("*") if path.is_file()]
    assert stored_paths
    assert not any(path.stat().st_mode & 0o077 for path in stored_paths)
    assert not any(
        SECRET_TOKEN.encode() in path.read_bytes()
        for path in [*stored_paths, *home_directory.glob("airflow.db*")]
    )


def test_unpicklable_output_error_names_variable(runs):
    assert "`numbers` holds a generator" in runs["unpicklable"]["errors"]["make"]


def test_statically_undetected_mutation_fails_task(runs):
    assert "Add deps=change" in runs["undetected_mutation"]["errors"]["change"]


def test_map_rejects_items_sharing_random_state(runs):
    assert "Seed each by its item" in runs["duplicate_random_numbers"]["errors"]["each"]


def test_airflow_cli_discovers_and_runs_dag(runs, airflow):
    assert "Hello, Ada!" in airflow.run_program(
        "airflow", "dags", "test", "hello_world", "--conf", '{"name": "Ada"}'
    )
