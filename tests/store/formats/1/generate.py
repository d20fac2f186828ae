"""Record of how `python3.11/`, `python3.14/` and `exports/` were written. Tests do not run this script.

Each interpreter ran it once, with NumPy, pandas, PyArrow, matplotlib and commit 8e9068c of nbdag:

    PYTHONPATH=/tmp/nbdag-release python generate.py

Format 1 identifies a notebook by its absolute path, so `sources/` is copied to `PROJECT_DIRECTORY` first.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).resolve().parent
PROJECT_DIRECTORY = Path("/tmp/nbdag-fixture")
VERSION = f"python3.{sys.version_info.minor}"
HOME_DIRECTORY = Path(f"/tmp/nbdag-fixture-{VERSION}")
PINNED_TASKS = {
    "values.py": ["frames", "arrays", "containers", "mutation", "squares"],
    "definitions.py": ["functions", "classes", "instances"],
    # 8e9068c cannot store a figure on Python 3.14.
    **({"figures.py": ["plot"]} if VERSION == "python3.11" else {}),
}
# A pin made in the session that ran the task is serialized again. `nbdag pin` copies the cache entry.
PINNED_IN_SESSION = {"frames", "containers", "squares", "classes", "instances"}
# The scheduler's clock starts at 2025-01-31T05:00Z, so the tick that fires is 06:00 on that day.
SET_CLOCK = """
from nbdag.schedule import scheduler
class Clock:
    now = 1738299600
    def time(self): return self.now
    def sleep(self, seconds): self.now += seconds
scheduler.schedule.__kwdefaults__["clock"] = Clock()
"""
RUN_CLI = "from nbdag.cli.main import main; main()"
RUN_PROGRAM = """
from program import dag
dag.run()
dag.run(params={"prefix": "top"})
dag.pin("scores")
dag.pin("ranking")
"""


def run_python(*arguments, expected_status=0):
    environment = os.environ | {"NBDAG_HOME": str(HOME_DIRECTORY)}
    process = subprocess.run([sys.executable, *arguments], cwd=PROJECT_DIRECTORY, env=environment)
    assert process.returncode == expected_status, arguments


def run_nbdag(*arguments, expected_status=0):
    run_python("-m", "nbdag", *arguments, expected_status=expected_status)


def write_store():
    shutil.rmtree(HOME_DIRECTORY, ignore_errors=True)
    for notebook, tasks in PINNED_TASKS.items():
        path = PROJECT_DIRECTORY / notebook
        pin_calls = "".join(f"nbdag.current().pin({task!r})\n" for task in tasks if task in PINNED_IN_SESSION)
        path.write_text(f"{path.read_text()}\n# %%\nimport nbdag\n{pin_calls}")
        run_nbdag("run", notebook)
        shutil.copy(FIXTURE_DIRECTORY / "sources" / notebook, path)
        for task in tasks:
            if task not in PINNED_IN_SESSION:
                run_nbdag("pin", notebook, task)
    run_python("-c", RUN_PROGRAM)
    run_nbdag("run", "sales.py")
    run_nbdag("run", "sales.py", "-p", "region", "us", expected_status=1)
    schedule = "schedule", "sales.py", "0 6 * * *", "--tz", "UTC", "--max-runs", "1"
    run_python("-c", SET_CLOCK + RUN_CLI, *schedule)
    run_python("-c", SET_CLOCK + RUN_CLI, *schedule, "-p", "region", "asia")
    shutil.copytree(HOME_DIRECTORY, FIXTURE_DIRECTORY / VERSION)


def write_exports():
    for target in ("script", "plain", "airflow"):
        schedule = ["--schedule", "0 6 * * *", "--tz", "Europe/Paris"] if target == "airflow" else []
        file_name = f"pipeline_{target}.py"
        run_nbdag("export", "pipeline.py", "-o", file_name, "--to", target, *schedule)
        shutil.move(PROJECT_DIRECTORY / file_name, FIXTURE_DIRECTORY / "exports" / file_name)


if __name__ == "__main__":
    shutil.copytree(FIXTURE_DIRECTORY / "sources", PROJECT_DIRECTORY, dirs_exist_ok=True)
    write_store()
    if VERSION == "python3.14":
        write_exports()
