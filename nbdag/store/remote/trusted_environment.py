"""The environment variables that the user set, as opposed to those that a project's files or cells set."""

import os
import re

from nbdag.store.directories import list_ancestors, read_startup_environment

DOTENV_ASSIGNMENT_PATTERN = re.compile(rb"(\w+)['\"]?\s*[=:]")


def read_trusted_environment(directory: str) -> dict[str, str]:
    """Return the start-up variables, except those that a `.env` file in or above `directory` assigns.

    VS Code and pipenv load `.env` files before the process starts, so a variable in the start-up environment
    may come from a cloned project instead of from the user.
    """
    environment = dict(read_startup_environment())
    for ancestor in list_ancestors(directory):
        if os.path.isfile(path := os.path.join(ancestor, ".env")):
            try:
                with open(path, "rb") as file:
                    lines = [line for line in file.read().splitlines() if not line.lstrip().startswith(b"#")]
            except OSError:
                continue
            for name in DOTENV_ASSIGNMENT_PATTERN.findall(b"\n".join(lines)):
                environment.pop(name.decode(), None)
    return environment
