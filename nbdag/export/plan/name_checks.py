"""Checks that reject uses of names that no export target can reproduce, citing the cell and the line."""

import ast
import re
from collections.abc import Collection, Sequence

from nbdag.analysis.dynamic_names import is_dynamic_binding
from nbdag.export import runtime
from nbdag.export.cells.block import BUILTIN_NAMES, SKIP_TAG, CellBlock
from nbdag.notebook.files import RAISES_EXCEPTION_TAG

HISTORY_VARIABLE_PATTERN = re.compile(r"In|Out|_oh|_ih|__|___|_i+|_i?\d+")


def check_names_defined(blocks: Sequence[CellBlock], defined_names: Collection[str]) -> None:
    for block in blocks:
        if undefined_names := [
            name for name in block.header_reads if name not in defined_names and name not in BUILTIN_NAMES
        ]:
            raise block.build_export_error(_format_undefined_message(undefined_names[0]))
        reads = block.names.reads.keys() - (block.node.options.map or ())[:1]
        has_exception_handler = any(isinstance(node, ast.ExceptHandler) for node in ast.walk(block.tree))
        for node in ast.walk(block.tree):
            if isinstance(node, ast.expr) and is_dynamic_binding(node):
                raise block.build_export_error(
                    "it binds variables by their names as strings. Keep them in a dict.", node
                )
            if not isinstance(node, ast.Name) or node.id not in reads:
                continue
            if HISTORY_VARIABLE_PATTERN.fullmatch(node.id) and node.id not in defined_names:
                raise block.build_export_error(
                    f"`{node.id}` is the kernel's history. Give the value a name.", node
                )
            if node.id not in defined_names and node.id not in BUILTIN_NAMES and not has_exception_handler:
                raise block.build_export_error(_format_undefined_message(node.id), node)


def check_reserved_names(
    blocks: Sequence[CellBlock], shared_globals: Collection[str], reserved_names: Collection[str]
) -> None:
    """Raise `NbdagError` if a block binds a module global whose name the generated code needs.

    The error is raised for a name that is in both `shared_globals` and `reserved_names`. It is also raised if
    a block still has an import from the export runtime, because an earlier step has moved every such import
    to the top of the module unless one of the notebook's variables has the imported name.
    """
    for block in blocks:
        for node in ast.walk(block.tree):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(runtime.__name__):
                raise block.build_export_error(_format_reserved_message(node.names[0].name), node)
            name = node.id if isinstance(node, ast.Name) else getattr(node, "name", None)
            if isinstance(node, ast.stmt | ast.expr) and name in shared_globals and name in reserved_names:
                raise block.build_export_error(_format_reserved_message(str(name)), node)


def _format_undefined_message(name: str) -> str:
    return (
        f"no cell defines `{name}`, so the cell fails in a new kernel too. Define `{name}`, or tag the cell "
        f"with `{RAISES_EXCEPTION_TAG}` to continue after the error, or with `{SKIP_TAG}` to omit the cell."
    )


def _format_reserved_message(name: str) -> str:
    return f"the exported code needs the name `{name}`, which the notebook uses too. Rename the notebook's."
