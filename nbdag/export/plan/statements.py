"""Splits a block into top-level statements with their comments, so that single statements can be moved."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass

from nbdag.core.def_use import DefUse
from nbdag.export.cells.block import CellBlock, analyze_statements
from nbdag.export.imports import extract_imports
from nbdag.export.source_editing import collapse_blank_lines

IMPORT_COMMENT_PATTERN = re.compile(r"import|librar|package|module|install", re.IGNORECASE)


@dataclass(frozen=True, eq=False, slots=True)
class Statement:
    node: ast.stmt
    names: DefUse
    line_range: range  # The range is zero-based, and includes the comment lines directly above the statement.
    source: str
    # `comments` holds the comment lines above the statement, and its trailing comment.
    comments: tuple[str, ...]


def split_statements(block: CellBlock) -> list[Statement]:
    lines = block.code.split("\n")
    statements = []
    end_line = 0
    has_work = any(isinstance(node, ast.Assign | ast.Expr) for node in block.tree.body)
    for node in block.tree.body:
        first_line = code_line = (
            min(child.lineno for child in (node, *getattr(node, "decorator_list", ()))) - 1
        )
        while first_line > end_line and lines[first_line - 1].lstrip().startswith("#"):
            first_line -= 1
        if (
            has_work
            and extract_imports(node)
            and not IMPORT_COMMENT_PATTERN.search("".join(lines[first_line:code_line]))
        ):
            # A comment that does not mention imports is taken to describe the cell's other statements, so
            # it is not part of the import's `Statement`, and stays in the cell if the import moves.
            first_line = code_line
        end_line = node.end_lineno or 0
        trailing_comment = lines[end_line - 1].encode()[node.end_col_offset :].decode().lstrip("; \t")
        comments = tuple(line.strip() for line in (*lines[first_line:code_line], trailing_comment) if line)
        statements.append(
            Statement(
                node=node,
                names=analyze_statements(node),
                line_range=range(first_line, end_line),
                source="\n".join(lines[first_line:end_line]),
                comments=comments,
            )
        )
    return statements


def remove_statements(code: str, statements: Iterable[Statement]) -> str:
    if not (line_indexes := {line_index for statement in statements for line_index in statement.line_range}):
        return code
    return collapse_blank_lines(
        "\n".join(line for line_index, line in enumerate(code.split("\n")) if line_index not in line_indexes)
    )
