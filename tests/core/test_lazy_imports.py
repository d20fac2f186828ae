"""The mechanisms that keep `import nbdag` fast."""

import multiprocessing
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from nbdag.core.lazy_patterns import compile_lazily


def test_lazy_pattern_is_compiled_on_first_use_with_its_flags():
    invalid_pattern = compile_lazily("(")
    with pytest.raises(re.PatternError):
        invalid_pattern.search("text")
    assert compile_lazily("^a", re.MULTILINE).findall("a\na") == ["a", "a"]


def test_import_defers_slow_modules():
    code = "import sys, nbdag; print(sorted({'cloudpickle', 'logging', 'urllib.parse'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_load_extension_defers_modules_that_only_tasks_use():
    deferred_modules = {"nbdag.api.dag", "nbdag.observe.files.observer", "nbdag.observe.observers.databases"}
    code = f"""
import sys
from concurrent.futures import ProcessPoolExecutor
from IPython.core.interactiveshell import InteractiveShell
InteractiveShell.instance().run_cell("%load_ext nbdag").raise_error()
print(sorted({deferred_modules} & sys.modules.keys()))
from nbdag import Dag
print(Dag.__module__)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\nnbdag.api.dag\n"


def test_pool_worker_imports_probe_without_engine():
    expression = "__import__('nbdag.observe.worker_probe') and 'nbdag.engine' in __import__('sys').modules"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(eval, expression).result() is False
