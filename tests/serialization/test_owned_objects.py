"""A restored value is still the `__dict__` of its instance, or the global of its module."""

import sys
from pathlib import Path

import pytest

from tests.support.restore_assertions import assert_restored_exactly

DEFINITIONS = """
import argparse, types
class Options: pass
class Wrapped:
    def __getstate__(self): return {"attributes": self.__dict__}
    def __setstate__(self, state): self.__dict__.update(state["attributes"])
class AttributeDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self
"""
MODULE_SOURCE = "SETTINGS = {'sizes': [1]}\nSETTINGS['root'] = SETTINGS\ndef get_settings(): return SETTINGS"


@pytest.mark.parametrize(
    "source",
    [
        "options = Options()\nmapping = vars(options)",
        "options = argparse.Namespace(size=1)\nmapping = vars(options)",
        "options = types.SimpleNamespace(size=1)\nmapping = vars(options)",
        "options = Wrapped()\noptions.size = 1\nmapping = vars(options)",
        "options = Options()\n%%task second\nmapping = vars(options)",
        "options = mapping = AttributeDict(size=1)",
    ],
)
def test_restored_instance_dict_stays_linked(shell, source):
    notebook = f"{DEFINITIONS}\n%%task first\n{source}\n---\noptions.rate = 2\nmapping['name'] = 'a'"
    assert_restored_exactly(shell, notebook, "dict(mapping), dict(vars(options))")


@pytest.fixture
def module_path(monkeypatch):
    path = Path("project_config.py")
    path.write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield path
    sys.modules.pop("project_config", None)


def restart_and_run_all(shell):
    shell.restart()
    del sys.modules["project_config"]
    assert not any(output.error_name for output in shell.run_all())


@pytest.mark.parametrize(
    "statement",
    [
        "from project_config import SETTINGS as settings",
        "import project_config\nsettings = project_config.get_settings()",
        "settings = importlib.import_module('project_config').get_settings()",
    ],
)
def test_restored_global_of_imported_module_is_identical(shell, module_path, statement):
    shell.run_all(["import importlib", f"%%task load\n{statement}\nsizes = settings['sizes']"])
    restart_and_run_all(shell)
    assert shell.get_states()["load"] == "cached"
    settings = sys.modules["project_config"].SETTINGS
    assert shell.ipython.user_ns["settings"] is settings
    assert shell.ipython.user_ns["sizes"] is settings["sizes"]


@pytest.mark.parametrize("expression", ["np.zeros(5000)", "pd.DataFrame({'a': [1]})"])
def test_restored_array_or_frame_of_imported_module_is_identical(shell, module_path, expression):
    module_path.write_text(f"import numpy as np, pandas as pd\nDATA = {expression}")
    shell.run_all(["%%task load\nfrom project_config import DATA\nhead = DATA[:1]"])
    restart_and_run_all(shell)
    assert shell.get_states()["load"] == "cached"
    assert shell.ipython.user_ns["DATA"] is sys.modules["project_config"].DATA


def test_pin_keeps_global_of_edited_module(shell, module_path):
    shell.run_all(["%%task load\nfrom project_config import SETTINGS"])
    shell.execute("%dag pin load")
    module_path.write_text(MODULE_SOURCE.replace("[1]", "[2, 3]"))
    restart_and_run_all(shell)
    assert shell.evaluate_literal("SETTINGS['sizes']") == [1]
