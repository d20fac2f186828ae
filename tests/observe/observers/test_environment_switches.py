"""A computed environment value is stored for a restore only if the value cannot be a secret."""

import os

import pytest


@pytest.mark.parametrize(("expression", "state"), [("str(1 > 2).lower()", "cached"), ("str(7**20)", "ran")])
def test_task_that_sets_computed_value(shell, monkeypatch, expression, state):
    monkeypatch.setenv("LIBRARY_SWITCH", "initial")
    shell.run_all(["import os", f"%%task configure\nos.environ['LIBRARY_SWITCH'] = {expression}"])
    monkeypatch.setenv("LIBRARY_SWITCH", "initial")
    shell.restart()
    shell.run_all()
    assert (shell.get_states()["configure"], os.environ["LIBRARY_SWITCH"]) == (state, eval(expression))
