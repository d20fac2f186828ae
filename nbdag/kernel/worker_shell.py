"""The shell in which a worker runs cells, so that they can display values, plot and use magics."""

from functools import cache
from pathlib import Path

from nbdag.execute.output_capture import OutputDisplay
from nbdag.kernel.display import ShellDisplay
from nbdag.serialization.snapshot import Namespace


@cache
def get_worker_shell_state() -> tuple[OutputDisplay, Namespace]:
    """Return the display and the namespace of this worker's shell, which starts on the first call."""
    from nbdag.kernel.headless import start_headless_shell

    shell = start_headless_shell(Path.cwd() / "worker")
    return ShellDisplay(shell), shell.user_ns
