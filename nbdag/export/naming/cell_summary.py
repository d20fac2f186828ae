"""Collects the calls and the variables of a cell, from which the cell's name is chosen."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from nbdag.analysis.attribute_paths import get_attribute_path, get_callee_name
from nbdag.analysis.extension_points import NamePattern
from nbdag.core.def_use import DefUse
from nbdag.export import runtime
from nbdag.export.cells.block import BUILTIN_NAMES, analyze_statements
from nbdag.export.cells.kernel_rewrites import (
    RESULT_VARIABLE_NAME,
    unwrap_expected_failures,
    walk_top_level,
)
from nbdag.export.cells.magics import TIMED_VARIABLE_NAME
from nbdag.export.cells.purity import is_constant_name
from nbdag.export.imports import extract_imports

GENERATED_NAMES = frozenset({TIMED_VARIABLE_NAME, RESULT_VARIABLE_NAME, *runtime.MODULES_BY_NAME})
PRINTER = NamePattern("print display print_result")


@dataclass(frozen=True, slots=True)
class CellSummary:
    statements: list[ast.stmt]  # These are the cell's statements other than imports.
    calls: list[ast.Call]
    reads: list[str]  # The cell reads these variables of earlier cells.
    assignments: dict[str, ast.expr]  # This maps each assigned variable to its last value, in source order.
    live_outputs: list[str]  # The cell binds these names, and a later cell reads them.

    @property
    def has_output(self) -> bool:
        """Whether the cell prints, or ends in an expression."""
        return bool(self.find_calls(PRINTER)) or any(
            isinstance(node, ast.Expr) for node in self.statements[-1:]
        )

    @property
    def mutated_variables(self) -> list[str]:
        """The variables of earlier cells whose items or attributes the cell assigns."""
        targets = (node.targets[0] for node in self.statements if isinstance(node, ast.Assign))
        members = (target for target in targets if isinstance(target, ast.Subscript | ast.Attribute))
        return [name for member in members for name in get_attribute_path(member)[:1] if name in self.reads]

    def find_calls(self, pattern: NamePattern) -> list[ast.Call]:
        return [call for call in self.calls if pattern.matches(get_callee_name(call))]


def summarize_cell(
    statements: Sequence[ast.stmt], live_outputs: Collection[str], non_variables: Collection[str]
) -> CellSummary:
    """Summarize `statements`. `non_variables` are the names of the notebook's imports and definitions."""
    code = [node for node in unwrap_expected_failures(statements) if not extract_imports(node)]
    names = analyze_statements(*code)
    calls = [node for item in code for node in walk_top_level(item) if isinstance(node, ast.Call)]
    function_names = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    return CellSummary(
        statements=code,
        calls=calls,
        reads=[
            name
            for name in names.reads
            if name not in non_variables and name not in BUILTIN_NAMES and name not in GENERATED_NAMES
            if name not in function_names and not is_constant_name(name)
        ],
        assignments={
            name: value
            for name, value in iter_assignments(code)
            if name not in GENERATED_NAMES and not name.startswith("_")
        },
        live_outputs=[name for name in names.writes if name in live_outputs and name not in GENERATED_NAMES],
    )


def find_live_outputs(cells: Sequence[DefUse]) -> list[set[str]]:
    """Return, for each of `cells`, the variables that it binds and that a later cell reads.

    A cell that reads a function also reads the global variables of that function.
    """
    globals_by_function: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        for function, names in cell.call_time_globals.items():
            globals_by_function[function].update(names)
    live_names: set[str] = set()
    live_outputs = []
    for cell in reversed(cells):
        live_outputs.append(live_names.intersection(cell.writes))
        live_names.difference_update(cell.definite_writes)
        live_names.update(cell.reads, *(globals_by_function[name] for name in cell.reads))
    return live_outputs[::-1]


def iter_strings(expressions: Sequence[ast.expr]) -> Iterator[str]:
    for node in (node for expression in expressions for node in walk_top_level(expression)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def iter_assignments(statements: Sequence[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    """Yield each variable that `statements` assign, with the assigned expression."""
    for node in (node for statement in statements for node in walk_top_level(statement)):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            for element in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
                if isinstance(element, ast.Name):
                    yield element.id, node.value
