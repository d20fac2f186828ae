"""Modules that the fork server preloads, so that each case's process starts in milliseconds."""

import gc
import importlib

from tests.observe.differential import IMPORTS_SOURCE
from tests.support.shell import InProcessShell

exec(IMPORTS_SOURCE, {})
for name in (
    "matplotlib.pyplot",
    "pyarrow.dataset",
    "pytest",
    "nbdag.api.dag",
    "nbdag.serialization.fingerprint_pickler",
):
    importlib.import_module(name)
InProcessShell().close()
gc.freeze()
