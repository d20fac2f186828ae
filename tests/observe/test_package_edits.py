"""The edits, upgrades and imports of installed packages that affect a task."""

import base64
import hashlib
import os
import shutil
from pathlib import Path

import pytest

from tests.observe.differential import call_in_subprocess, run_as_notebook

SOURCES = {
    "bulky/__init__.py": "from bulky import rates, unused",
    "bulky/rates.py": "def get_rate(): return 1",
    "bulky/unused.py": "def get_name(): return 'a'",
}
NOTEBOOK = """
import sys; sys.path.append('site-packages'); import bulky
%%task t
out = bulky.rates.get_rate()
"""


def write_file(path, text, modification_time):
    path = Path("site-packages", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (modification_time, modification_time))


def run_notebook(directory, notebook=NOTEBOOK):
    os.chdir(directory)
    (out, _), task = run_as_notebook(notebook, with_nbdag=True)
    return out, str(task.state)


def test_edit_reruns_only_task_that_ran_the_file(tmp_path):
    record_lines = [f"bulky/data/{index}.bin,," for index in range(500)]
    for path, source in SOURCES.items():
        write_file(path, source, 1000)
        digest = base64.urlsafe_b64encode(hashlib.sha256(source.encode()).digest()).decode().rstrip("=")
        record_lines.append(f"{path},sha256={digest},{len(source)}")
    write_file("bulky-1.0.dist-info/RECORD", "\n".join(record_lines), 1000)
    assert call_in_subprocess(run_notebook, tmp_path) == ("1", "ran")

    write_file("bulky/unused.py", "def get_name(): return 'b'", 2000)
    write_file("bulky/rates.py", SOURCES["bulky/rates.py"], 2000)
    assert call_in_subprocess(run_notebook, tmp_path) == ("1", "cached")

    write_file("bulky/rates.py", "def get_rate(): return 2", 3000)
    assert call_in_subprocess(run_notebook, tmp_path) == ("2", "ran")
    assert call_in_subprocess(run_notebook, tmp_path) == ("2", "cached")


def install_package(name, source, version="1.0"):
    for directory in Path("site-packages").glob(f"{name}-*.dist-info"):
        shutil.rmtree(directory)
    write_file(f"{name}/__init__.py", source, 1000)
    write_file(f"{name}/rate.txt", "1", 1000)
    write_file(f"{name}-{version}.dist-info/RECORD", f"{name}/__init__.py,,\n{name}/rate.txt,,\n", 1000)


def run_task(imports, task_source, following_cell="pass"):
    """Run a notebook in a new process, and return `out` and the state of its task."""
    setup = f"import json, sys; sys.path.append('site-packages'); import {imports}"
    notebook = f"{setup}\n%%task t\n{task_source}\n---\n{following_cell}"
    return call_in_subprocess(run_notebook, Path.cwd(), notebook)


@pytest.mark.parametrize(
    ("imports", "outer_source"),
    [
        ("outer", "from inner import RATE\ndef get_rate(): return RATE"),
        ("inner, outer", "from inner import RATE\ndef get_rate(): return RATE"),
        ("inner, outer", "import inner\ndef get_rate(): return inner.RATE"),
    ],
)
def test_upgrade_of_undeclared_dependency_reruns_task(imports, outer_source):
    install_package("outer", outer_source)
    install_package("inner", "RATE = 1")
    assert run_task(imports, "out = outer.get_rate()") == ("1", "ran")
    install_package("unrelated", "")
    assert run_task(imports, "out = outer.get_rate()") == ("1", "cached")
    install_package("inner", "RATE = 2", "2.0")
    assert run_task(imports, "out = outer.get_rate()") == ("2", "ran")


@pytest.mark.parametrize(
    ("path", "text"), [("inner/rate.txt", "2"), ("inner/__init__.py", "def get_rate(): return 2")]
)
def test_edit_to_indirectly_used_package_reruns_task(path, text):
    install_package("outer", "import inner\ndef get_rate(): return inner.get_rate()")
    install_package(
        "inner",
        "from pathlib import Path\n"
        "RATE = int(Path(__file__).with_name('rate.txt').read_text())\n"
        "Path(__file__).with_name('cache.txt').write_text(str(id(object())))\n"
        "Path(__file__).with_name('cache.txt').read_text()\n"
        "def get_rate(): return RATE",
    )
    assert run_task("outer", "out = outer.get_rate()") == ("1", "ran")
    assert run_task("outer", "out = outer.get_rate()") == ("1", "cached")
    write_file(path, text, 2000)
    assert run_task("outer", "out = outer.get_rate()") == ("2", "ran")


def test_import_that_patches_another_library_reruns_task():
    install_package("patcher", "import json\njson.JSONEncoder.item_separator = ';'")
    install_package("harmless", "import json\nclass Options: pass\nOptions.encoder = json.JSONEncoder")
    source = "out = json.dumps([1, 2])"
    assert run_task("os", source) == ("'[1, 2]'", "ran")
    assert run_task("harmless", source) == ("'[1, 2]'", "cached")
    assert run_task("patcher", source) == ("'[1;2]'", "ran")
    assert run_task("patcher", source) == ("'[1;2]'", "cached")


def test_restore_repeats_import_inside_called_function():
    install_package("outer", "")
    write_file("outer/plugin.py", "RATE = 1", 1000)
    imports = "outer\ndef prepare():\n    import outer.plugin\n    return 0"
    for state in ("ran", "cached"):
        assert run_task(imports, "code = prepare()", "out = outer.plugin.RATE") == ("1", state)
