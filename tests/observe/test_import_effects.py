"""An import that changes another library is an input of the tasks that use that library."""

import subprocess
import sys
from pathlib import Path

import pytest

from nbdag.core.reasons.scheduling import RanInWorker
from nbdag.kernel.session import get_current_session
from nbdag.observe.configuration_log import clear_configuration_log
from nbdag.observe.import_effects import find_extended_packages

SOURCES = {
    "palette/__init__.py": "_names = []\ndef add(name): _names.append(name)\ndef count(): return len(_names)",
    "palette/extra.py": "from . import add\nadd('extra')",
    "palette/shapes.py": "from . import count\ndef describe(): return count()",
    "direct/__init__.py": "import palette\npalette.add('direct')",
    "nested/__init__.py": "from . import colors",
    "nested/colors.py": "def _load():\n    from palette import add\n    add('nested')\n_load()",
    "reader/__init__.py": "import palette\nCOUNT = palette.count()\ndef extend(): palette.add('reader')",
}
PROGRAM_SOURCE = """
import sys; sys.path.append("site-packages")
import {imports}
from nbdag import Dag
dag = Dag("program")
@dag.task
def read():
    return palette.count()
print(dag.run("read"))
"""
TASK = "%%task read\nout = palette.count()"


def unload_libraries():
    packages = {path.partition("/")[0] for path in SOURCES} | {"tools"}
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
    find_extended_packages.cache_clear()
    clear_configuration_log()


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    for relative_path, source in SOURCES.items():
        path = Path("site-packages", relative_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    yield
    unload_libraries()


def run_after_restart(shell, sources):
    shell.restart()
    unload_libraries()
    assert not any(output.error_name for output in shell.run_all(sources))
    return shell.get_states()["read"], shell.evaluate_literal("out")


@pytest.mark.parametrize("statement", ["import direct", "import nested", "from palette import extra"])
@pytest.mark.parametrize("header", ["", "%%task setup\n"])
@pytest.mark.parametrize("is_added", [False, True])
def test_adding_or_deleting_extending_import_reruns_task(shell, statement, header, is_added):
    old_source, new_source = ("pass", statement) if is_added else (statement, "pass")
    shell.run_all(["import palette", header + old_source, TASK])
    sources = ["import palette", header + new_source, TASK]
    assert run_after_restart(shell, sources) == ("ran", int(is_added))
    assert run_after_restart(shell, sources) == ("cached", int(is_added))


@pytest.mark.parametrize("statement", ["import reader", "import palette.shapes"])
@pytest.mark.parametrize("is_added", [False, True])
def test_unrelated_import_reuses_task(shell, statement, is_added):
    old_source, new_source = ("pass", statement) if is_added else (statement, "pass")
    shell.run_all(["import palette", old_source, TASK])
    assert run_after_restart(shell, ["import palette", new_source, TASK]) == ("cached", 0)


def test_added_import_makes_task_stale(shell):
    shell.run_all(["import palette", "pass", TASK])
    shell.run_cell(shell.edit_cell("pass", "import direct"))
    assert shell.get_states()["read"] == "stale"


def test_unexecuted_import_is_not_removed(shell):
    shell.run_all(["import palette", "import direct", TASK])
    shell.restart()
    unload_libraries()
    shell.run_cell("read")
    assert (shell.get_states()["read"], shell.evaluate_literal("out")) == ("cached", 1)


def test_import_in_program_counts():
    def run_program(imports):
        Path("program.py").write_text(PROGRAM_SOURCE.format(imports=imports))
        return int(subprocess.check_output([sys.executable, "program.py"]))

    assert [run_program("palette, direct"), run_program("palette")] == [1, 0]


def test_import_below_task_reuses_task(shell):
    shell.run_all(["import palette", TASK, "import direct"])
    shell.run_all()
    assert (shell.get_states()["read"], shell.evaluate_literal("out")) == ("cached", 0)


def test_result_computed_under_deleted_import_is_not_restored(shell):
    shell.run_all(["import palette", "import direct"])
    shell.run_all(["import palette", "pass", TASK])
    assert run_after_restart(shell, ["import palette", "pass", TASK]) == ("ran", 0)


def test_import_in_user_module_counts(shell, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("tools.py").write_text("import os, direct as colors")
    shell.run_all(["import palette, tools", TASK])
    assert run_after_restart(shell, ["import palette", TASK]) == ("ran", 0)


def test_worker_repeats_extending_import(shell):
    shell.write_cells(["import palette, direct", "%%task read parallel\nout = palette.count()"])
    shell.run_headless()
    assert RanInWorker() in get_current_session().engine.get_status("read").notes
    assert shell.evaluate_literal("out") == 1


@pytest.mark.parametrize(
    ("module_name", "expected"),
    [
        ("seaborn", {"matplotlib"}),
        ("sklearn.experimental.enable_halving_search_cv", {"sklearn"}),
        ("sklearn.svm", set()),
    ],
)
def test_find_extended_packages_of_installed_library(module_name, expected):
    assert find_extended_packages(module_name) == expected


def test_search_shows_no_warning_about_the_source_of_a_library(recwarn):
    Path("site-packages/direct/patterns.py").write_text("import palette\npalette.add('\\d')")
    assert find_extended_packages("direct") == {"palette"}
    assert not recwarn
