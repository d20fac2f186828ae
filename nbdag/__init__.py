"""Run ordinary Jupyter cells, or functions, as a cached DAG."""

import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from nbdag.core.errors import CycleError, NbdagError
from nbdag.core.garbage_collection import assume_long_lived_objects, disable_garbage_collection

__all__ = ["CycleError", "Dag", "NbdagError", "Task", "current", "load_result", "load_runs", "run_notebook"]

# The `nbdag` command, IPython and the workers of a task's process pool rarely use `Dag`. There `__getattr__`
# imports it on first use, so that they start quickly. Any other program imports `Dag` here.
_is_command = not {"nbdag", "nbdag.exe"}.isdisjoint(map(os.path.basename, sys.argv[:1]))
_is_worker = "multiprocessing" in sys.modules and bool(import_module("multiprocessing").parent_process())
if TYPE_CHECKING or not (_is_command or _is_worker or "IPython" in sys.modules):
    with disable_garbage_collection():
        from nbdag.api.dag import Dag
        from nbdag.api.task import Task
    if gc.isenabled():
        # The collector has yet to examine the objects of these imports, which would delay the first tasks.
        gc.collect(1)
if TYPE_CHECKING:
    from nbdag.results.comparison import load_runs
    from nbdag.results.loading import load_result, run_notebook

_MODULES_BY_NAME = {
    "Dag": "nbdag.api.dag",
    "Task": "nbdag.api.dag",
    "load_result": "nbdag.results.loading",
    "load_runs": "nbdag.results.comparison",
    "run_notebook": "nbdag.results.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'nbdag' has no attribute {name!r}")
    with disable_garbage_collection():
        return getattr(import_module(_MODULES_BY_NAME[name]), name)


def current() -> "Dag":
    """Return the Dag of the running notebook."""
    from nbdag.api.dag import Dag
    from nbdag.kernel.session import get_current_session

    if not (session := get_current_session()):
        raise NbdagError(
            "there is no notebook here. Run `%load_ext nbdag` first, or make a Dag with nbdag.Dag()."
        )
    return Dag(session=session)


def load_ipython_extension(shell: Any) -> None:
    with assume_long_lived_objects():
        from nbdag.magics.extension import load_extension

    load_extension(shell)


def unload_ipython_extension(shell: Any) -> None:
    from nbdag.magics.extension import unload_extension

    unload_extension(shell)
