"""Fixtures for a store in a temporary `NBDAG_HOME`."""

import pytest

from nbdag.store.store import open_store


@pytest.fixture
def home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NBDAG_HOME", str(tmp_path / "store home"))
    return tmp_path / "store home"


@pytest.fixture
def store(home_directory):
    yield (store := open_store())
    store.flush()


@pytest.fixture
def second_store(store, home_directory):
    """A second `Store` on the same directories, as in another process."""
    return type(store)(str(home_directory / "cache"), str(home_directory / "data"))
