"""An installed package is tracked by its version, and its files are not recorded as inputs."""

import glob
import os
import sys
from pathlib import Path

import pytest

from nbdag.core.module_classification import is_library_path
from nbdag.kernel.session import get_current_session
from nbdag.observe.files.access_log import expand_glob

LIBRARY = """
import os
from pathlib import Path

def inspect_parents():
    return [(parent / "marker").exists() for parent in Path(__file__).parents]

def list_site_packages():
    return len(os.listdir(Path(__file__).parent.parent))

def open_dataset(directory):
    os.fspath(directory)
"""
PLOT = "import matplotlib.pyplot as plt\nplt.plot([value]);"
STYLE = "pd.DataFrame([[value, 2]]).style.background_gradient()"


@pytest.fixture
def project(tmp_path_factory, monkeypatch):
    """A directory that holds user data and an environment with the package `sample_library`."""
    root = tmp_path_factory.mktemp("project")
    site_packages = root / "venv/lib/python/site-packages"
    for path in ("data/a.csv", "data/deep/b.csv", "data/.hidden/c.csv", "data/.d.csv", "venv/bin/tool"):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("1")
    (site_packages / "sample_library").mkdir(parents=True)
    (site_packages / "sample_library/__init__.py").write_text(LIBRARY)
    (site_packages / "sample_library/table.csv").write_text("1")
    (site_packages / "single_module.py").write_text("")
    monkeypatch.syspath_prepend(site_packages)
    yield root
    sys.modules.pop("sample_library", None)


def get_input_paths(shell, cells):
    """Run `cells`, and return the files and directories whose content the task `t` depends on."""
    assert not any(output.error_name for output in shell.run_all(cells))
    files = get_current_session().engine.get_observations("t").get("files")
    if not files:
        return []
    return [*files["read_files"], *files["glob_matches"], *(query[0] for query in files["listing_digests"])]


@pytest.mark.parametrize(
    ("setup", "body"),
    [("%matplotlib inline", PLOT), ("pass", PLOT), ("import pandas as pd", STYLE)],
    ids=["magic", "import", "styler"],
)
def test_first_use_of_matplotlib_records_only_user_data(kernel, setup, body):
    Path("data.csv").write_text("1")
    outputs = kernel.run_all([setup, f"%%task t\nvalue = int(open('data.csv').read())\n{body}"])
    assert [output.error_name for output in outputs] == ["", ""]
    observations = "__import__('nbdag').kernel.session.get_current_session().engine.get_observations('t')"
    assert kernel.evaluate_literal(f"list({observations}['files']['read_files'])[:5]") == [
        os.path.abspath("data.csv")
    ]


@pytest.mark.parametrize(
    "expression",
    [
        "sample_library.inspect_parents()",
        "sample_library.list_site_packages()",
        "sample_library.open_dataset(SITE_PACKAGES)",
        "sample_library.__name__, os.path.join(SITE_PACKAGES, 'single_module.py')",
    ],
)
def test_library_directories_are_not_inputs(shell, project, expression):
    expression = expression.replace("SITE_PACKAGES", repr(sys.path[0]))
    assert get_input_paths(shell, ["import os, sample_library", f"%%task t\nvalue = {expression}"]) == []


@pytest.mark.parametrize("argument", ["{0!r}", "{1!r}[::-1]"], ids=["literal", "computed"])
def test_user_directory_that_contains_an_environment_is_tracked(shell, project, argument):
    argument = argument.format(str(project), str(project)[::-1])
    cells = ["import sample_library", f"%%task t\nsample_library.open_dataset({argument})"]
    paths = get_input_paths(shell, cells)
    assert str(project / "data/deep/b.csv") in paths
    assert not any(map(is_library_path, paths))


@pytest.mark.parametrize(
    "pattern",
    ["**", "**/", "**/*.csv", "d*/**", "**/deep/**", "*/*.csv", "*/*/*/*/*", "absent/**", "data/a**"],
)
def test_pattern_matches_equal_glob_without_library_paths(project, pattern):
    pattern = os.path.join(project, pattern)
    expected = sorted(path for path in glob.glob(pattern, recursive=True) if "site-packages" not in path)
    assert expand_glob(pattern) == expected


def test_pattern_matches_include_explicitly_named_library_files(project):
    assert expand_glob(f"{sys.path[0]}/**/*.csv") == [f"{sys.path[0]}/sample_library/table.csv"]


def test_bytes_read_from_library_file_do_not_prevent_reuse(shell, project):
    table_path = Path(sys.path[0], "sample_library/table.csv")
    table_path.write_bytes(bytes(5_000_000))
    body = f"sample_library.__name__\nsize = len(open({str(table_path)!r}).read())"
    # The first task imports modules, and a task that imports may read any number of bytes.
    cells = ["import sample_library", f"%%task first\n{body}\npass", f"%%task t\n{body}"]
    assert get_input_paths(shell, cells) == []
    assert get_input_paths(shell, cells) == []
    assert get_current_session().engine.get_status("t").state == "cached"
