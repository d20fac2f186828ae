"""Finds the cells that fail, from their saved outputs or from statements that raise whenever they run."""

import ast
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from nbdag.analysis.cell_parser import parse_cell
from nbdag.export.cells.ipython import parse_ipython_source
from nbdag.notebook.files import Notebook

# `_find_certain_error` evaluates only these functions and operators. They are safe to run during an export,
# because they have no side effect, and take linear time on literals.
BUILTINS_BY_NAME: dict[str, Callable[..., object]] = {
    function.__name__: function for function in (dict, float, hash, int, len, list, set, tuple)
}
OPERATORS_BY_TYPE: dict[type[ast.operator], Callable[[Any, Any], object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: operator.truediv,
}


@dataclass(frozen=True, slots=True)
class CellFailure:
    exception_name: str
    is_saved: bool  # If true, the cell's saved outputs show the exception.
    # If true, the author presumably intends the failure. Either the author went on to run a cell further
    # down, which has a higher saved execution count, or the cell raises in every run, as `1 / 0` does.
    is_deliberate: bool


class _UnknownValueError(Exception):
    """The value of an expression does not follow from literals alone."""


def find_failures(notebook: Notebook, cell_indexes: Iterable[int]) -> dict[int, CellFailure]:
    """Return the failure of each code cell at `cell_indexes` that is known to fail, by its index."""
    trees = {
        index: parse_cell(notebook.cells[index].source, "", parse_ipython_source) for index in cell_indexes
    }
    bound_names = {name for node, _ in trees.values() for name in node.def_use.writes}
    builtins = {name: function for name, function in BUILTINS_BY_NAME.items() if name not in bound_names}
    # A notebook that was built from a kernel's cells has no saved outputs or execution counts.
    saved_cells = notebook.document.get("cells") or [{}] * len(notebook.cells)
    failures = {}
    highest_later_count = 0
    for index, (_, tree) in reversed(trees.items()):
        execution_count = saved_cells[index].get("execution_count") or 0
        errors = [
            str(output.get("ename"))
            for output in saved_cells[index].get("outputs") or ()
            if output.get("output_type") == "error" and output.get("ename") != "KeyboardInterrupt"
        ]
        certain_error = _find_certain_error(tree, builtins) if tree else ""
        if errors or certain_error:
            is_deliberate = bool(certain_error) or highest_later_count > execution_count
            failures[index] = CellFailure(certain_error or errors[0], bool(errors), is_deliberate)
        highest_later_count = max(highest_later_count, execution_count)
    return dict(reversed(failures.items()))


def _find_certain_error(tree: ast.Module, builtins: dict[str, Callable[..., object]]) -> str:
    """Return the name of the exception that `tree` always raises, or an empty string if none is known.

    Only expressions that are built from literals are evaluated. For example, `int("a")` gives "ValueError".
    """
    variables: dict[str, Any] = {}

    def evaluate(expression: ast.expr) -> Any:
        match expression:
            case ast.BinOp(left=left, op=operation, right=right) if type(operation) in OPERATORS_BY_TYPE:
                return OPERATORS_BY_TYPE[type(operation)](evaluate(left), evaluate(right))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in builtins:
                return builtins[name](evaluate(argument))
            case ast.Subscript(value=ast.Name(id=name), slice=key) if name in variables:
                return operator.getitem(variables.pop(name), evaluate(key))
        try:
            return ast.literal_eval(expression)
        except ValueError:
            raise _UnknownValueError from None

    for statement in tree.body:
        try:
            match statement:
                case ast.Expr(value=value):
                    evaluate(value)
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    variables[name] = evaluate(value)
                case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name), slice=key)], value=value) if (
                    name in variables
                ):
                    container = variables[name]
                    container[evaluate(key)] = evaluate(value)
                case _:
                    raise _UnknownValueError
        except _UnknownValueError, RecursionError:
            variables.clear()  # The statement may have rebound or mutated any variable.
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            return type(error).__name__
    return ""
