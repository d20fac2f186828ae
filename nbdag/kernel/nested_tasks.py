"""Turns the task cells that a running node executes, as with `%run other.ipynb`, into plain cells."""

import ast
import builtins
from typing import Any

from nbdag.core.errors import NbdagError
from nbdag.core.header import parse_header

# A task with one of these options cannot be turned into a plain cell, because its behaviour would change.
UNSUPPORTED_OPTIONS = ("bash", "script", "map", "branch", "when", "trigger")


class NestedTaskTransformer:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._result_names: set[str] = set()  # the task names that an earlier nested cell bound

    def transform_task(self, header: str, body: str) -> str:
        """Return `body` as Python code that also binds its last expression's value to the task's name.

        The name is not bound if `body` assigns it, or if a builtin or an unrelated variable has that name.
        """
        task_header = parse_header(header)
        name, options = task_header.name, task_header.options
        if option := next((option for option in UNSUPPORTED_OPTIONS if getattr(options, option)), None):
            raise NbdagError(
                f"task {name!r} has the option `{option}`, so it cannot run as part of another cell. "
                "Use `nbdag.run_notebook` instead of `%run`."
            )
        source: str = self._shell.transform_cell(body)
        is_taken = name in self._shell.user_ns or hasattr(builtins, name)
        if is_taken and name not in self._result_names:
            return source
        tree = ast.parse(source)
        is_assigned = any(
            isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
            for node in ast.walk(tree)
        )
        if is_assigned or not tree.body or not isinstance(statement := tree.body[-1], ast.Expr):
            return source
        self._result_names.add(name)
        statement.value = ast.NamedExpr(ast.Name(name, ast.Store()), statement.value)
        return ast.unparse(tree) + (";\n" if source.rstrip().endswith(";") else "\n")
