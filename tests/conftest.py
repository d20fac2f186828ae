"""Shared fixtures. Every test has its own store and working directory."""

import signal

import pytest
from hypothesis import HealthCheck, settings

from nbdag.core.requests import RunRequest
from nbdag.engine.execution import assumed_mutations, input_sampling
from nbdag.execute import sampled_snapshots, storage_cost
from nbdag.kernel import session
from nbdag.observe.configuration_log import clear_configuration_log
from nbdag.observe.observers import random_state
from nbdag.observe.observers.library_configuration import LibraryConfigurationObserver
from tests.support.kernel import KernelDriver
from tests.support.shell import InProcessShell

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# A background job ignores SIGINT, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def nbdag_home(tmp_path_factory, tmp_path, monkeypatch):
    home_directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("NBDAG_HOME", str(home_directory / "nbdag"))
    monkeypatch.setenv("IPYTHONDIR", str(home_directory / "ipython"))
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    monkeypatch.chdir(tmp_path)
    return home_directory / "nbdag"


@pytest.fixture(autouse=True)
def empty_configuration_log():
    """Clear the process-wide log, since a package that an earlier test configured keeps tasks out of
    workers.
    """
    # Any lookup logs the top-level statements of newly imported user modules, which include this file.
    list(LibraryConfigurationObserver.find_changes({}))
    clear_configuration_log()


@pytest.fixture(autouse=True)
def unseeded_generators():
    """A seed from an earlier test would make this test's draws deterministic."""
    random_state.unseed_generators()


@pytest.fixture(autouse=True)
def fixed_fingerprint_budget(monkeypatch):
    """A quick task's budget grows with its duration, which depends on system load."""
    monkeypatch.setattr(storage_cost, "FINGERPRINT_DURATION_FRACTION", 0)


@pytest.fixture
def quick_tasks(monkeypatch):
    """No task counts as slow, whatever the system load."""
    for module in (assumed_mutations, input_sampling, sampled_snapshots, storage_cost):
        monkeypatch.setattr(module, "SLOW_TASK_SECONDS", 60)


@pytest.fixture
def batch_client(monkeypatch):
    """The `shell` counts as a client that executes each cell once, even if the test executes one again."""
    monkeypatch.setattr(
        session,
        "RunRequest",
        lambda *arguments, **options: RunRequest(*arguments, **options | {"is_from_batch_client": True}),
    )


@pytest.fixture
def kernel(tmp_path):
    """A real kernel, with nbdag loaded, for the notebook `notebook.ipynb`."""
    with KernelDriver(tmp_path) as driver:
        yield driver


@pytest.fixture
def shell():
    """An IPython shell in this process, with nbdag loaded. It starts in milliseconds."""
    with InProcessShell() as driver:
        yield driver
