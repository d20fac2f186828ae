"""Turns the assignments in the cell tagged `parameters` into parameters of the exported module.

As in papermill, a value that the caller passes replaces the default only after that cell has run.
"""

import ast
import json
from collections.abc import Collection
from dataclasses import dataclass, replace

from nbdag.export.cells.block import CellBlock, analyze_statements, collect_names
from nbdag.export.plan.statements import remove_statements, split_statements
from nbdag.export.source_editing import format_bracketed_list, format_literal


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    default: object = None
    comments: tuple[str, ...] = ()


def hoist_parameters(block: CellBlock, declared_names: Collection[str]) -> tuple[CellBlock, list[Parameter]]:
    """Return `block` without assignments such as `limit = 10`, and a `Parameter` for each parameter.

    `declared_names` are the candidate parameters. A default that is a JSON literal is recorded in its
    `Parameter`, and its assignment is removed unless another statement of `block` uses the name. A default
    that is computed, such as `end = start + 7`, stays in the block. Code is appended that replaces the
    computed value if the caller passed a value for that parameter.
    """
    literal_parameters = {}
    hoisted_statements = []
    statements = split_statements(block)
    for statement in statements:
        node = statement.node
        if not isinstance(node, ast.Assign | ast.AnnAssign) or len(statement.names.writes) != 1:
            continue
        name = statement.names.writes[0]
        other_nodes = [other.node for other in statements if other is not statement]
        has_only_name_targets = all(isinstance(target, ast.Name) for target in getattr(node, "targets", ()))
        if (
            has_only_name_targets
            and name not in analyze_statements(*other_nodes).writes
            and node.value
            and _is_json_literal(node.value)
        ):
            literal_parameters[name] = Parameter(name, ast.literal_eval(node.value), statement.comments)
            if not any(name in collect_names(other_node) for other_node in other_nodes):
                hoisted_statements.append(statement)
    block = replace(block, code=remove_statements(block.code, hoisted_statements))
    if computed_names := [
        name
        for name in declared_names
        if name in block.names.writes and name not in block.names.call_time_globals
    ]:
        capture_code = format_bracketed_list(
            "given_parameters = {", [f"{format_literal(name)}: {name}" for name in computed_names], "}", 1
        )
        override_expressions = {name: f"given_parameters[{format_literal(name)}]" for name in computed_names}
        overrides = [
            f"if {value} is not None:\n    {name} = {value}" for name, value in override_expressions.items()
        ]
        block = replace(
            block, code="\n".join([capture_code, block.code, *overrides]), has_result_expression=False
        )
    return block, [
        literal_parameters.get(name) or Parameter(name)
        for name in declared_names
        if name in literal_parameters or name in computed_names
    ]


def _is_json_literal(node: ast.expr) -> bool:
    """Return whether `node` is a literal that a JSON round trip leaves unchanged, unlike a tuple.

    Airflow stores parameters as JSON, and the exported command line parses lists and dicts as JSON.
    """
    try:
        value = ast.literal_eval(node)
        return repr(json.loads(json.dumps(value, allow_nan=False))) == repr(value)
    except ValueError, TypeError:
        return False
