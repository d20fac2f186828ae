"""A pin is never ignored."""

import os

import pytest

import nbdag
from nbdag.core.errors import NbdagError


def test_run_fails_until_pins_can_be_listed(monkeypatch):
    first = nbdag.Dag(name="pinned")
    first.task(name="value")(lambda: 1)
    first.run()
    first.pin("value")
    second = nbdag.Dag(name="pinned")
    second.task(name="value")(lambda: 2)
    list_directory = os.listdir

    def deny_pins_directory(path):
        if path == second.engine.store.pins.directory:
            raise PermissionError(13, "Permission denied", path)
        return list_directory(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", deny_pins_directory)
        with pytest.raises(NbdagError, match="cannot be listed"):
            second.run("value")
    assert second.run("value") == 1
