"""Expands `from module import *`, which is illegal in a function, to the names that the notebook uses."""

import ast
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from nbdag.export.cells.block import UnexportableCodeError
from nbdag.export.source_editing import apply_edits, build_replacement

LIST_PUBLIC_NAMES_SCRIPT = """\
import importlib, sys
module = importlib.import_module(sys.argv[1])
print()
print(*getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")]))
"""


def expand_star_imports(code: str, notebook_directory: Path, used_names: Collection[str]) -> str:
    edits = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module and node.names[0].name == "*":
            # Import the module in a subprocess, which isolates its side effects.
            command = [sys.executable, "-B", "-c", LIST_PUBLIC_NAMES_SCRIPT, node.module]
            process = subprocess.run(
                command, cwd=notebook_directory, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            if process.returncode:
                message = f"`{node.module}` cannot be imported here to expand `*`. List the names."
                raise UnexportableCodeError(message, code, node.lineno)
            names = ", ".join(
                sorted(name for name in process.stdout.splitlines()[-1].split() if name in used_names)
            )
            replacement = f"from {node.module} import {names}" if names else f"import {node.module}"
            edits.append(build_replacement(node, replacement))
    return apply_edits(code, edits)
