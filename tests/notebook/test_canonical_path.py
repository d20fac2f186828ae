"""Tests of `resolve_canonical_path`."""

from pathlib import Path

import pytest

from nbdag.notebook.canonical_path import resolve_canonical_path


@pytest.mark.parametrize(
    ("config", "scope"),
    [
        ('[formats]\n"notebooks/" = "ipynb"\n"scripts/" = "py:percent"', "notebooks/a.ipynb"),
        ("", "scripts/a.py"),
        ("formats = [", "scripts/a.py"),
    ],
)
def test_percent_file_has_scope_of_paired_notebook(config, scope):
    Path("jupytext.toml").write_text(config)
    Path("scripts").mkdir()
    Path("scripts/a.py").write_text("# %%\n1\n")
    assert resolve_canonical_path(Path("scripts/a.py")) == str(Path(scope).resolve())
