"""Decides which last expressions are results of their cells, and generates the code that prints them."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import replace

from nbdag.analysis.attribute_paths import get_attribute_path, get_callee_name
from nbdag.analysis.extension_points import NamePattern
from nbdag.export.cells.block import CellBlock, collect_names
from nbdag.export.cells.figures import FigureTracker
from nbdag.export.cells.kernel_rewrites import walk_top_level, wrap_result_in_print
from nbdag.export.cells.magics import TIMED_VARIABLE_NAME
from nbdag.export.plan.statements import split_statements
from nbdag.export.source_editing import VARIABLE_PATTERN
from nbdag.integrations import _export_names as library_names

CONTAINER_MUTATOR_METHOD = NamePattern("add append clear discard extend insert remove reverse sort update")
CONTAINER_NODE_TYPES = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)


def discard_side_effect_results(blocks: Sequence[CellBlock]) -> list[CellBlock]:
    """Return `blocks`, with `has_result_expression` cleared where the result is not worth printing.

    That is so if a block ends in a call that is made for its side effect, such as `plt.plot(x)` or
    `file.close()`, and no other code reads the block's result.
    """
    identifiers = {
        name for block in blocks for name in (*VARIABLE_PATTERN.findall(block.code), *block.header_reads)
    }
    import_paths: dict[str, str] = {}
    bindings: dict[str, ast.stmt] = {}  # `bindings` maps each name to the latest statement that may bind it.
    figure_tracker = FigureTracker(
        {name: path for block in blocks for name, path in block.names.imports.items()}
    )
    updated_blocks = []
    for block in blocks:
        import_paths |= block.names.imports
        for statement in split_statements(block):
            bindings |= dict.fromkeys(statement.names.writes, statement.node)
        figure_tracker.record_bindings(block.tree)
        options = block.node.options
        is_result_read = (
            options.branch
            or options.map
            or (block.node.key in identifiers and block.node.key not in bindings)
        )
        if block.has_result_expression and not is_result_read:
            last_statement = block.tree.body[-1]
            has_side_effect = figure_tracker.is_drawing(last_statement) or _is_side_effect_call(
                last_statement, import_paths, bindings
            )
            block = replace(block, has_result_expression=not has_side_effect)
        updated_blocks.append(block)
    return updated_blocks


def convert_result_to_print(block: CellBlock) -> CellBlock:
    """Return `block` with its result, if it has one, passed to `print_result` instead of being a result."""
    if not block.has_result_expression:
        return block
    return replace(block, code=wrap_result_in_print(block.code), has_result_expression=False)


def is_variable_preview(block: CellBlock, variables: Collection[str]) -> bool:
    """Return whether the last expression of `block` only shows a part of one of `variables`."""
    match block.tree.body:
        case [*_, ast.With(body=[*_, statement]), ast.Expr(value=ast.Name(id=name))] if (
            name == TIMED_VARIABLE_NAME
        ):
            pass  # The translation of `%time` has moved the last expression into an assignment.
        case _:
            statement = block.tree.body[-1]
    match getattr(statement, "value", None):
        case ast.Call() as call:
            is_match = library_names.PREVIEW_CALL.matches(get_callee_name(call))
            return get_callee_name(call) == "display" or (
                is_match and not collect_names(call).isdisjoint(variables)
            )
        case ast.Attribute() | ast.Subscript() as member:
            return not collect_names(member.value).isdisjoint(variables)
    return False


def _is_side_effect_call(
    statement: ast.stmt, import_paths: dict[str, str], bindings: dict[str, ast.stmt]
) -> bool:
    call = getattr(statement, "value", None)
    if not isinstance(call, ast.Call) or not (path := get_attribute_path(call.func)):
        return False
    if path[0] in import_paths and collect_names(call.func) == {path[0]}:
        dotted_name = ".".join([import_paths[path[0]], *path[1:]])
        if "(" not in ast.unparse(call.func) and library_names.SIDE_EFFECT_FUNCTION.matches(dotted_name):
            return True
    match call.func, bindings.get(path[0]):
        case ast.Attribute(attr="close"), _ if not call.args:
            return True
        case ast.Name(), ast.FunctionDef(decorator_list=[]) as definition:
            return not _returns_value(definition)
        case ast.Attribute(value=ast.Name(), attr=method), ast.Assign(targets=[ast.Name()], value=value) if (
            isinstance(value, CONTAINER_NODE_TYPES)
        ):
            return CONTAINER_MUTATOR_METHOD.matches(method)
    uses_pandas = any(import_path.partition(".")[0] == "pandas" for import_path in import_paths.values())
    return (
        uses_pandas and isinstance(call.func, ast.Attribute) and _is_pandas_side_effect_call(call, path[-1])
    )


def _returns_value(definition: ast.FunctionDef) -> bool:
    return any(
        isinstance(node, ast.Yield | ast.YieldFrom) or (isinstance(node, ast.Return) and node.value)
        for statement in definition.body
        for node in walk_top_level(statement)
    )


def _is_pandas_side_effect_call(call: ast.Call, method: str) -> bool:
    """Return whether `call` has the form of a pandas method call that prints, writes or mutates."""
    return (
        (method == "info" and not call.args)
        or (library_names.FRAME_WRITER_METHOD.matches(method) and bool(call.args))
        or any(ast.unparse(keyword) == "inplace=True" for keyword in call.keywords)
    )
