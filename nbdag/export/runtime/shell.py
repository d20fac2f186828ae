"""Runs shell commands. Their output goes to `sys.stdout`, in order with `print`."""

import os
import subprocess
import sys
from typing import Any

from nbdag.core.bash_arithmetic import check_arithmetic_operands


def stream_output(command: str | list[str], check: bool, **options: Any) -> str:
    """Copy the output of `command` to stdout, and return the last line."""
    last_line = ""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, errors="replace", **options
    ) as process:
        try:
            for last_line in process.stdout or ():
                sys.stdout.write(last_line)
            process.wait()
        finally:
            # The process is still running only after a timeout or an interrupt.
            process.kill()
    if check and process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command[0])
    return last_line.rstrip("\n")


def run_shell(command: str) -> None:
    """Run `command` like `!command`, ignoring its exit code."""
    stream_output(
        command,
        check=False,
        shell=True,
        executable=os.environ.get("SHELL"),
        stderr=subprocess.STDOUT,
    )


def run_program(program: str, script: str) -> None:
    """Run `script` with the shell `program`, like `%%bash` and `%%sh`."""
    stream_output([program, "-c", script], check=True)


def run_bash(script: str, /, **variables: object) -> str:
    """Run `script` with `variables` in its environment, and return its last line."""
    environment = {name: str(value) for name, value in variables.items()}
    check_arithmetic_operands(script, environment)
    return stream_output(
        ["bash", "-eo", "pipefail", "-c", script],
        check=True,
        env=os.environ | environment,
    )


class ShellLines(list[str]):
    """Output lines with the `s` and `n` properties of IPython's `SList`."""

    @property
    def s(self) -> str:
        return " ".join(self)

    @property
    def n(self) -> str:
        return "\n".join(self)


def shell_lines(command: str) -> ShellLines:
    """Return the output lines of `command`, like `lines = !command`."""
    options: dict[str, Any] = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "errors": "replace",
    }
    process = subprocess.run(
        command, shell=True, executable=os.environ.get("SHELL"), check=False, **options
    )
    return ShellLines(process.stdout.splitlines())
