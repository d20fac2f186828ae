"""The base of the frontends that own a process's stdout and exit code: `nbdag` and `dag.main()`."""

import os
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import TextIO

import click

from nbdag.cli import exit_codes
from nbdag.cli.click_extensions import format_click_error
from nbdag.core.errors import NbdagError
from nbdag.core.secrets import SecretSet


class ProcessFrontend:
    def __init__(self) -> None:
        self.secrets = SecretSet()
        self._reserved_stdout: TextIO | None = None

    def invoke_command(self, command: click.Command, argv: Sequence[str] | None, program_name: str) -> int:
        """Run `command` and return its exit code. A usage error is printed as one line."""
        # Escape the characters that the locale cannot encode, so that a `print` that works in Jupyter does
        # not raise `UnicodeEncodeError` here.
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            exit_code = command.main(
                argv, program_name, obj=self, standalone_mode=False, windows_expand_args=False
            )
            return int(exit_code or exit_codes.SUCCESS)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
        except click.ClickException as error:
            self.show_error(f"{program_name}: {format_click_error(error)}")
        except NbdagError as error:
            self.show_error(f"{program_name}: {error}")
        except click.Abort:
            return exit_codes.INTERRUPTED
        return exit_codes.USAGE_ERROR

    def show_message(self, text: str) -> None:
        click.echo(text, self._reserved_stdout)

    def show_note(self, text: str) -> None:
        self.show_error(text)

    def show_error(self, text: str) -> None:
        click.echo(self.redact_secrets(text), err=True)

    def redact_secrets(self, text: str) -> str:
        return self.secrets.redact_text_and_literals(text)

    def reserve_stdout(self) -> None:
        """Redirect descriptor 1 to stderr until `release_stdout`, and keep a copy for `show_message`.

        The redirection outlives the run, because threads, exit hooks and C buffers may write after it.
        """
        if not self._reserved_stdout:
            sys.stdout.flush()
            self._reserved_stdout = os.fdopen(
                os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace"
            )
            os.dup2(2, 1)

    def release_stdout(self) -> None:
        reserved_stdout, self._reserved_stdout = self._reserved_stdout, None
        if reserved_stdout:
            with reserved_stdout:
                sys.stdout.flush()
                os.dup2(reserved_stdout.fileno(), 1)
