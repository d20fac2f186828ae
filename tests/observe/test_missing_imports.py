"""Installing a module that a library failed to import invalidates the tasks that used that library."""

import os
import textwrap
from pathlib import Path

import pytest

from nbdag.observe.session import ObservationSession
from tests.observe.differential import call_in_subprocess, run_as_notebook

OPTIONAL_IMPORT = "try:\n    import turbo\nexcept ImportError:\n    turbo = None\n"
NOTEBOOK = """
import sys; sys.path.append('site-packages'); import parsing
%%task t
out = parsing.is_accelerated()
"""


def run_notebook(directory):
    os.chdir(directory)
    (out, _), task = run_as_notebook(NOTEBOOK, with_nbdag=True)
    return out, str(task.state)


@pytest.mark.parametrize(
    "library_source",
    [
        f"{OPTIONAL_IMPORT}def is_accelerated(): return bool(turbo)",
        f"def is_accelerated():\n{textwrap.indent(OPTIONAL_IMPORT, '    ')}    return bool(turbo)",
    ],
)
def test_installing_optional_dependency_reruns_task(tmp_path, library_source):
    Path("site-packages").mkdir()
    Path("site-packages/parsing.py").write_text(library_source)
    assert call_in_subprocess(run_notebook, tmp_path) == ("False", "ran")
    Path("site-packages/unrelated.py").touch()
    assert call_in_subprocess(run_notebook, tmp_path) == ("False", "cached")
    Path("site-packages/turbo.py").touch()
    assert call_in_subprocess(run_notebook, tmp_path) == ("True", "ran")
    assert call_in_subprocess(run_notebook, tmp_path) == ("True", "cached")


def test_repeated_import_is_reported_once_for_each_task(shell, monkeypatch):
    reported_names, record = [], ObservationSession._record_requested_modules
    monkeypatch.setattr(
        ObservationSession,
        "_record_requested_modules",
        lambda session, names: reported_names.extend(names) or record(session, names),
    )
    shell.run_all([f"%%task loop{index}\nfor _ in range({index + 5}):\n    import os" for index in range(2)])
    assert reported_names == ["os", "os"]
