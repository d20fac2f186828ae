"""Copying of syntax trees."""

import ast
from typing import Any


def copy_syntax(value: Any) -> Any:
    """Return a deep copy of a node or a list of nodes, without attributes that other tools have added.

    `copy.deepcopy` would follow the `parent` attribute that IPython's tracebacks set on the shared `ast.Load`
    instance, and so copy the tree of an unrelated module.
    """
    if isinstance(value, list):
        return [copy_syntax(item) for item in value]
    if not isinstance(value, ast.AST):
        return value
    fields = {name: copy_syntax(field) for name, field in ast.iter_fields(value)}
    return ast.copy_location(type(value)(**fields), value)
