"""Replaces the file, directory and environment magics, and prints their messages."""

import ast
import os
from pathlib import Path
from typing import Any

SCRIPT_RESULT = "<result>"


def write_file(name: str, text: str, append: bool = False) -> None:
    """Write `text` to the file `name`, like `%%writefile`."""
    path = os.path.expanduser(name)
    action = "Writing"
    if os.path.exists(path):
        action = "Appending to" if append else "Overwriting"
    print(action, path)
    with open(path, "a" if append else "w", encoding="utf-8") as file:
        file.write(text)


def set_folder(directory: str, quiet: bool = False) -> None:
    """Change the current directory, like `%cd`."""
    os.chdir(os.path.expanduser(directory))
    if not quiet:
        print(os.getcwd())


def set_variable(name: str, value: str) -> None:
    """Set an environment variable, like `%env`."""
    os.environ[name] = value
    print(f"env: {name}={value}")


def run_script(path: str, /, **variables: Any) -> dict[str, Any]:
    """Run the file `path` with `variables` as globals, and return its globals."""
    namespace = {"__name__": "__main__", "__file__": path, **variables}
    tree = ast.parse(Path(path).read_bytes(), path)
    if tree.body and isinstance(last_statement := tree.body[-1], ast.Expr):
        assignment = ast.Assign(
            [ast.Name(SCRIPT_RESULT, ast.Store())], last_statement.value
        )
        tree.body[-1] = ast.fix_missing_locations(
            ast.copy_location(assignment, last_statement)
        )
    exec(compile(tree, path, "exec"), namespace)  # noqa: S102
    return namespace
