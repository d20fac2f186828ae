"""An IPython shell without a kernel, whose cells produce the same outputs as in a kernel.

Equal outputs let the command line and Jupyter share one cache. Importing the shell of ipykernel would
also import ZeroMQ and Tornado, and double the duration of a cached run.
"""

import os
import sys
from pathlib import Path

from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets import Type
from traitlets.config import Config

INLINE_BACKEND = "module://matplotlib_inline.backend_inline"
# ipykernel sets these environment variables. They are set here too, because a task that reads one of them is
# reused only if the variable has the same value.
KERNEL_ENVIRONMENT = {
    "TERM": "xterm-color",
    "CLICOLOR": "1",
    "FORCE_COLOR": "1",
    "CLICOLOR_FORCE": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
}


class PromptlessDisplayHook(DisplayHook):
    def write_output_prompt(self) -> None:
        """Omit the prompt, such as `Out[1]:`, that IPython prints before a cell's result."""


class ZMQInteractiveShell(InteractiveShell):
    """Has the class name of ipykernel's shell, because pandas and rich choose their reprs by that name."""

    displayhook_class = Type(PromptlessDisplayHook)
    kernel = None  # Without this attribute, pandas truncates a DataFrame's columns to fit the terminal.
    # While this is True, rich displays are discarded, so `%dag` draws no graph. A run that writes an executed
    # notebook sets this to False.
    drops_displays = True

    def init_virtualenv(self) -> None:
        """Leave `sys.path` unchanged, as a kernel does."""

    def ask_exit(self) -> None:
        """Stop the run on `exit()`, which would shut down a kernel."""
        raise SystemExit

    def enable_gui(self, gui: str | None = None) -> None:
        if gui not in (None, "inline", "ipympl", "widget", "nbagg", "notebook"):
            raise UsageError(f"there is no {gui} event loop outside Jupyter. Use `%matplotlib inline`.")


def start_headless_shell(notebook_path: Path) -> InteractiveShell:
    """Create the shell, and set `__main__`, the directory, `os.environ` and `sys.path` as a kernel does."""
    os.chdir(notebook_path.parent)
    os.environ.update(KERNEL_ENVIRONMENT, JPY_SESSION_NAME=str(notebook_path))
    del sys.argv[1:]  # the arguments belong to nbdag, and may contain a password
    os.environ["MPLBACKEND"] = os.environ.get("MPLBACKEND") or INLINE_BACKEND
    # A kernel finds modules beside the notebook, but not ahead of the standard library.
    site_packages_index = next(
        (index for index, path in enumerate(sys.path) if path.endswith("-packages")), 0
    )
    sys.path.insert(site_packages_index, "")
    config = Config({"HistoryManager": {"enabled": False}})
    shell = ZMQInteractiveShell.instance(config=config, separate_in="")
    shell.builtin_trap.__enter__()  # libraries look for `get_ipython` among the builtins
    # `%autosave` affects only a front end, so it does nothing here.
    shell.register_magic_function(lambda line: None, magic_name="autosave")
    return shell
