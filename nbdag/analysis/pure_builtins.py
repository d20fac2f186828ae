"""The builtins that an arithmetic task may call and still run without observers.

An arithmetic task has only the nodes in `ARITHMETIC_NODE_TYPES`, such as assignments, operators and literals,
and so has no side effect to observe.
"""

import ast

from nbdag.analysis.def_use_visitor import ARITHMETIC_NODE_TYPES, LEAF_NODE_TYPES
from nbdag.core.def_use import DefUse

# When called with scalars, these builtins have no side effect and depend on no setting.
PURE_BUILTIN_NAMES = frozenset({"abs", "divmod", "len", "max", "min", "pow", "round", "sum"})


def is_arithmetic_cell(tree: ast.Module, def_use: DefUse) -> bool:
    """Return whether the cell `tree` is arithmetic, apart from positional calls of `PURE_BUILTIN_NAMES`.

    Another cell may rebind a name such as `sum`. That case needs no check here: the variable is then an input
    of the task, and a task skips the observers only if its inputs are scalars.
    """
    if def_use.is_arithmetic:
        return True
    if PURE_BUILTIN_NAMES.isdisjoint(def_use.reads) or not PURE_BUILTIN_NAMES.isdisjoint(def_use.writes):
        return False
    return all(_is_pure_node(node) for statement in tree.body for node in ast.walk(statement))


def _is_pure_node(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in PURE_BUILTIN_NAMES
    return type(node) in ARITHMETIC_NODE_TYPES or isinstance(node, (*LEAF_NODE_TYPES, ast.boolop))
