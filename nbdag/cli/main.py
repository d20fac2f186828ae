"""The entry point of the `nbdag` executable."""

import sys
from collections.abc import Sequence
from typing import NoReturn

from nbdag.cli.startup_gc import suspend_gc_during_startup


def main(argv: Sequence[str] | None = None) -> NoReturn:
    with suspend_gc_during_startup():
        from nbdag.cli.commands.root import nbdag
        from nbdag.cli.shell_frontend import ShellFrontend

    sys.exit(ShellFrontend().invoke_command(nbdag, argv, "nbdag"))
