"""Wraps IPython's input transformer and interpolation. IPython is imported lazily, because it is slow."""

import ast
from collections.abc import Collection

from nbdag.export.cells.block import BUILTIN_NAMES, collect_names
from nbdag.export.source_editing import format_literal


def transform_ipython_syntax(source: str) -> str:
    """Return `source` with each magic replaced by a method call on `get_ipython()`."""
    from IPython.core.inputtransformer2 import TransformerManager

    return str(TransformerManager().transform_cell(source))


def parse_ipython_source(source: str) -> ast.Module:
    return ast.parse(transform_ipython_syntax(source))


def generate_interpolation(line: str, known_variables: Collection[str]) -> str:
    """Return an expression for `line` that interpolates `$name` and `{expression}` as IPython does.

    If any field cannot be evaluated in Python, such as the shell variable `$HOME`, IPython leaves the whole
    line unchanged. The result is then `line` as a string literal.
    """
    from IPython.utils.text import DollarFormatter

    segments: list[str | ast.expr] = []
    try:
        for text, field, format_spec, conversion in DollarFormatter().parse(line):
            segments.append(text)
            if field is not None:
                source = f"{field}:{format_spec}" if format_spec else field
                function = {"r": "repr", "s": "str", "a": "ascii"}[conversion] if conversion else ""
                segments.append(ast.parse(f"{function}({source or '!'})", mode="eval").body)
    except SyntaxError, ValueError, KeyError:
        return format_literal(line)
    fields = [segment for segment in segments if not isinstance(segment, str)]
    read_names = {name for field in fields for name in collect_names(field) - collect_names(field, ast.Store)}
    if not all(name in known_variables or name in BUILTIN_NAMES for name in read_names):
        return format_literal(line)
    if not fields:
        return format_literal("".join(map(str, segments)))
    # The result is a concatenation if a field has one of these characters. In an f-string, `format_literal`
    # could escape the field's quotes and backslashes, and a brace or a colon could be read as format syntax.
    if any(set(ast.unparse(field)) & set("'\"\\{:") for field in fields):
        return " + ".join(
            format_literal(segment) if isinstance(segment, str) else f"format({ast.unparse(segment)})"
            for segment in segments
            if segment
        )
    brace_escapes = str.maketrans({"{": "{{", "}": "}}"})
    fragments = (
        segment.translate(brace_escapes) if isinstance(segment, str) else f"{{{ast.unparse(segment)}}}"
        for segment in segments
    )
    return "f" + format_literal("".join(fragments))
