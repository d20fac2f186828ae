"""Fixtures for the export tests."""

import os
import sys
from pathlib import Path

import pytest

from nbdag.export.airflow.state_transfer import preserve_process_state
from tests.export.airflow_environment import AirflowEnvironment


@pytest.fixture(autouse=True)
def restore_process_state(monkeypatch):
    """Undo the settings that notebooks and their exports change in the test process."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with preserve_process_state():
        yield


@pytest.fixture(scope="session")
def airflow(tmp_path_factory):
    """The real Airflow that NBDAG_AIRFLOW names, with a new database that all tests share."""
    if not (executable := os.environ.get("NBDAG_AIRFLOW")):
        pytest.skip("needs Airflow: .ci/airflow && export NBDAG_AIRFLOW=$PWD/.venv-airflow/bin/airflow")
    environment = AirflowEnvironment(Path(executable).parent, tmp_path_factory.mktemp("airflow"))
    environment.run_program("airflow", "db", "migrate")
    return environment
