"""Rewrites code that depends on the kernel: `display`, `_` and module-level scope."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from nbdag.analysis.attribute_paths import get_attribute_path
from nbdag.export import runtime
from nbdag.export.cells.block import SKIP_TAG, CellBlock, UnexportableCodeError, collect_names
from nbdag.export.imports import ALWAYS_INSTALLED_PACKAGES, extract_imports
from nbdag.export.source_editing import (
    SourceEdit,
    apply_edits,
    build_prefix_insertion,
    build_replacement,
    format_call,
    get_end_position,
    get_start_position,
    indent_code,
)

SCOPE_NODE_TYPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
LITERAL_NODE_TYPES = (ast.Constant, ast.List, ast.Tuple, ast.Load)
DISPLAY_MODULES = ("IPython.display", "IPython.core.display")
IMAGE_CLASSES = ("Image", "SVG")
NONE_RETURNING_FUNCTIONS = frozenset(
    {"print", "display", "pprint", "close", "show", "savefig", *runtime.NONE_RETURNING_NAMES}
)
RESULT_VARIABLE_NAME = "cell_result"
EXCEPT_CLAUSE_SOURCE = (
    "except Exception:  # noqa: BLE001 (the notebook expects this error)\n    traceback.print_exc()"
)


def walk_top_level(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes under `node` in source order, without entering functions or classes."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, SCOPE_NODE_TYPES):
            pending += reversed(list(ast.iter_child_nodes(node)))


def split_semicolon_statements(code: str, user_functions: Collection[str] = ()) -> tuple[str, bool]:
    """Return `code` without top-level semicolons, and whether it ends in a displayed expression.

    A final call of one of `NONE_RETURNING_FUNCTIONS`, such as `show()`, has no value to display, unless the
    name is in `user_functions`, the functions and classes that the notebook defines itself.
    """
    body = ast.parse(code).body
    code = apply_edits(
        code,
        [
            (get_end_position(statement), get_start_position(next_statement), "\n")
            for statement, next_statement in pairwise(body)
            if statement.end_lineno == next_statement.lineno
        ],
    )
    if not (body := ast.parse(code).body):
        return code, False
    lines = code.encode().split(b"\n")
    semicolons = {
        (row, column): (row, column + semicolon_match.end())
        for row, column in map(get_end_position, body)
        if (semicolon_match := re.match(rb"\s*;", lines[row - 1][column:]))
    }
    code = apply_edits(code, [(start, end, "") for start, end in semicolons.items()])
    if get_end_position(body[-1]) in semicolons:
        is_unused_literal = isinstance(body[-1], ast.Expr) and not collect_names(body[-1])
        return apply_edits(code, [build_replacement(body[-1], "")] if is_unused_literal else []), False
    match body[-1]:
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(ast.Name(id="plt"), attr=name))):
            return code, name not in NONE_RETURNING_FUNCTIONS or name in user_functions
    return code, isinstance(body[-1], ast.Expr)


def rewrite_kernel_features(code: str) -> str:
    """Rewrite or reject the statements in `code` that work only in a kernel or at module level."""
    tree = ast.parse(code)
    edits: list[SourceEdit] = []
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module=module, names=names) if module in DISPLAY_MODULES and all(
                alias.name in (*IMAGE_CLASSES, *runtime.NAMES_BY_MODULE["display"]) and not alias.asname
                for alias in names
            ):
                import_lines = (
                    f"{runtime.generate_import_line(['MediaPlaceholder'])} as {alias.name}"
                    if alias.name in IMAGE_CLASSES
                    else runtime.generate_import_line([alias.name])
                    for alias in names
                )
                edits.append(build_replacement(node, "; ".join(import_lines)))
            case ast.Import(names=[ast.alias(name=module)]) | ast.ImportFrom(module=str(module)) if (
                module.partition(".")[0] == "IPython"
            ):
                raise _build_kernel_required_error("IPython", code, node)
            case ast.Call(func=function) if get_attribute_path(function) in (
                ("get_ipython",),
                ("nbdag", "current"),
            ):
                raise _build_kernel_required_error(
                    f"`{'.'.join(get_attribute_path(function))}()`", code, node
                )
    for node in walk_top_level(tree):
        match node:
            case ast.Call(func=ast.Name(id="locals" | "vars" | "dir" as name), args=[]):
                edits.append(build_replacement(node, "sorted(globals())" if name == "dir" else "globals()"))
            case ast.Global():
                # At the top level of a cell, `global x` has no effect. In the generated function, the
                # statement would make `x` a module global instead of a local variable.
                edits.append(build_replacement(node, "pass"))
            case ast.Return() | ast.Yield() | ast.YieldFrom() | ast.Nonlocal():
                raise UnexportableCodeError(
                    "it has a syntax error: this belongs in a function.", code, node.lineno
                )
    return apply_edits(code, edits)


def wrap_result_in_print(code: str) -> str:
    """Return `code` with its last statement, which is an expression, passed to `print_result`."""
    statement = ast.parse(code).body[-1]
    source = str(ast.get_source_segment(code, statement))
    # A tuple such as `a, b` needs parentheses to be a single argument. To tell whether `source` has them, it
    # is parsed inside brackets: `[(a, b)]` has one element, but `[a, b]` has two.
    match statement, ast.parse(f"[{source}]", mode="eval").body:
        case ast.Expr(value=ast.Tuple()), ast.List(elts=[ast.Tuple()]) if not source.endswith(","):
            pass
        case ast.Expr(value=ast.Tuple()), _:
            source = f"({source})"
    return apply_edits(code, [build_replacement(statement, format_call("print_result", source))])


def wrap_in_try_except(code: str, prints_result: bool) -> str:
    """Return `code` inside a `try` statement whose handler prints the traceback.

    The leading statements that cannot fail stay above the `try`. With `prints_result`, the last expression of
    `code` is passed to `print_result`.
    """
    body = ast.parse(code := wrap_result_in_print(code) if prints_result else code).body
    safe_statements = list(takewhile(_cannot_fail, body))
    if safe_statements == body:
        return code
    lines = code.split("\n")
    safe_line_count = get_end_position(safe_statements[-1])[0] if safe_statements else 0
    try_body = indent_code("\n".join(lines[safe_line_count:]).strip("\n"))
    return "\n".join(["import traceback", *lines[:safe_line_count], "try:", try_body, EXCEPT_CLAUSE_SOURCE])


def unwrap_expected_failures(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield `statements`, with each `try` statement of `wrap_in_try_except` replaced by its body."""
    for statement in statements:
        match statement:
            case ast.Try(handlers=[handler]) if ast.unparse(handler).endswith(" traceback.print_exc()"):
                yield from statement.body
            case _:
                yield statement


def unwrap_printed_value(expression: ast.expr) -> ast.expr:
    """Return `value` if `expression` is `print_result(value)`, and otherwise `expression`."""
    match expression:
        case ast.Call(func=ast.Name(id="print_result"), args=[value]):
            return value
    return expression


def _cannot_fail(statement: ast.stmt) -> bool:
    """Return whether `statement` imports a package that is always installed, or assigns a literal."""
    match statement:
        case ast.Assign(targets=[ast.Name()], value=value):
            return all(isinstance(node, LITERAL_NODE_TYPES) for node in ast.walk(value))
    packages = {imported.package for imported in extract_imports(statement)}
    return bool(packages) and packages <= ALWAYS_INSTALLED_PACKAGES


def _build_kernel_required_error(feature: str, code: str, node: ast.stmt | ast.expr) -> UnexportableCodeError:
    message = f"{feature} needs the notebook's kernel. Remove it, or tag the cell with `{SKIP_TAG}`."
    return UnexportableCodeError(message, code, node.lineno)


def bind_underscore_results(blocks: Sequence[CellBlock]) -> list[CellBlock]:
    """Bind `_` to the last result that was not None, wherever a later cell reads `_`.

    As in IPython, results are no longer bound to `_` after the first cell that assigns `_` itself.
    """
    first_write_index = next(
        (index for index, block in enumerate(blocks) if "_" in block.names.writes), len(blocks)
    )
    rewritten_blocks = list(blocks)
    is_read_later = False
    for index in reversed(range(min(first_write_index + 1, len(blocks)))):
        block = blocks[index]
        if is_read_later and block.has_result_expression:
            last_statement = block.tree.body[-1]
            may_be_none = isinstance(
                getattr(last_statement, "value", None), ast.Call | ast.Await | ast.Name | ast.IfExp
            )
            name = RESULT_VARIABLE_NAME if may_be_none else "_"
            code = apply_edits(block.code, [build_prefix_insertion(last_statement, f"{name} = ")]).rstrip()
            if may_be_none:
                code += f"\nif {name} is not None:\n    _ = {name}"
            rewritten_blocks[index] = replace(block, code=f"{code}\n{name}")
            is_read_later = may_be_none  # A None result leaves an earlier cell's result in `_`.
        is_read_later = is_read_later or "_" in block.names.reads
    return rewritten_blocks
