"""Runs programs and DAG files in Airflow's separate virtual environment."""

import json
import os
import subprocess
from pathlib import Path

TIMEOUT_SECONDS = 280
SECRET_TOKEN = "s3cr3t-t0k3n"  # This is the value of EXPORT_TOKEN in Airflow's processes.


class AirflowEnvironment:
    def __init__(self, bin_directory, home_directory):
        self.bin_directory = bin_directory
        self.home_directory = home_directory
        self.dags_directory = home_directory / "dags"
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        self.variables |= {
            "AIRFLOW_HOME": str(home_directory),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "NBDAG_HOME": str(home_directory / "nbdag"),
            "EXPORT_TOKEN": SECRET_TOKEN,
        }

    def run_program(self, program, *arguments, dags_directory=None):
        """Return the stdout of `program`, which must succeed."""
        completed = subprocess.run(
            [self.bin_directory / program, *arguments],
            env=self.variables | {"AIRFLOW__CORE__DAGS_FOLDER": str(dags_directory or self.dags_directory)},
            cwd=self.home_directory,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert completed.returncode == 0, completed.stdout[-3000:] + completed.stderr[-3000:]
        return completed.stdout

    def run_dags(self, plan, dags_directory=None):
        """Call `airflow_driver.run_dag` with the keyword arguments in each value of `plan`."""
        (self.home_directory / "plan.json").write_text(json.dumps(plan))
        driver_path = Path(__file__).with_name("airflow_driver.py")
        self.run_program("python", driver_path, "plan.json", "runs.json", dags_directory=dags_directory)
        return json.loads((self.home_directory / "runs.json").read_text())
