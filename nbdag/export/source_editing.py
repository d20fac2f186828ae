"""Edits and formats Python source. User text is escaped, so it cannot become code."""

import ast
import io
import re
import textwrap
import tokenize
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, count, pairwise

MAX_LINE_CHARACTERS = 88
INDENT = "    "
# This pattern matches each identifier that does not follow a dot: `ax` in `ax.plot`, but not `plot`.
VARIABLE_PATTERN = re.compile(r"(?<![\w.])[^\W\d]\w*")
SourcePosition = tuple[int, int]  # As in `ast`, a position is a 1-based line and a column in UTF-8 bytes.
SourceEdit = tuple[SourcePosition, SourcePosition, str]


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Return the first of `name`, `name_2`, `name_3`, ... that is not in `used_names`."""
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)


def get_start_position(node: ast.stmt | ast.expr) -> SourcePosition:
    return node.lineno, node.col_offset


def get_end_position(node: ast.stmt | ast.expr) -> SourcePosition:
    return node.end_lineno or 0, node.end_col_offset or 0


def build_replacement(node: ast.stmt | ast.expr, replacement: str) -> SourceEdit:
    return get_start_position(node), get_end_position(node), replacement


def build_prefix_insertion(node: ast.stmt | ast.expr, prefix: str) -> SourceEdit:
    return get_start_position(node), get_start_position(node), prefix


def apply_edits(text: str, edits: Iterable[SourceEdit]) -> str:
    """Return `text` with `edits` applied. The edits must not overlap."""
    source_bytes, line_offsets = text.encode(), [0]
    for line in source_bytes.split(b"\n"):
        line_offsets.append(line_offsets[-1] + len(line) + 1)
    for (row, column), (last_row, last_column), replacement in sorted(edits, reverse=True):
        source_bytes = (
            source_bytes[: line_offsets[row - 1] + column]
            + replacement.encode()
            + source_bytes[line_offsets[last_row - 1] + last_column :]
        )
    return source_bytes.decode()


def _split_lines_marking_strings(code: str) -> list[tuple[str, bool]]:
    """Return each line of `code` with a flag that is True if it starts inside a string literal."""
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    string_continuation_rows = {
        row for token in tokens for row in range(token.start[0] + 1, token.end[0] + 1)
    }
    return [(line, row in string_continuation_rows) for row, line in enumerate(code.split("\n"), 1)]


def build_aligned_insertions(
    code: str, statement: ast.stmt, insertions: Sequence[SourceEdit]
) -> list[SourceEdit]:
    """Return `insertions`, which lengthen the first line of `statement`, plus edits for its other lines.

    If the other lines are indented by more than one level, they are assumed to be aligned with a bracket on
    the first line. The edits then indent them by the length of the inserted text.
    """
    row, last_row = statement.lineno, get_end_position(statement)[0]
    if row == last_row:
        return [*insertions]
    lines = _split_lines_marking_strings(code)[row - 1 : last_row]
    indent_widths = [
        len(line) - len(line.lstrip())
        for line, is_inside_string in lines[1:]
        if line.strip() and not is_inside_string
    ]
    is_aligned = min(indent_widths, default=0) > statement.col_offset + len(INDENT)
    padding = " " * sum(len(text) for *_, text in insertions) * is_aligned
    shifted_rows = (
        row + offset
        for offset, (line, is_inside_string) in enumerate(lines)
        if offset and line and not is_inside_string
    )
    return [*insertions, *(((row, 0), (row, 0), padding) for row in shifted_rows)]


def prefix_statement(code: str, statement: ast.stmt, prefix: str) -> str:
    """Return `code` with `prefix`, such as "return ", inserted before `statement`."""
    return apply_edits(
        code, build_aligned_insertions(code, statement, [build_prefix_insertion(statement, prefix)])
    )


def strip_trailing_whitespace(code: str) -> str:
    """Remove the whitespace at the end of each line of `code` that does not end inside a string literal."""
    lines = [*_split_lines_marking_strings(code), ("", False)]
    return "\n".join(
        line if ends_in_string else line.rstrip(" \t") for (line, _), (_, ends_in_string) in pairwise(lines)
    )


def indent_code(code: str, indentation: str = INDENT) -> str:
    """Prefix the lines of `code` with `indentation`, except those inside a string literal."""
    return "\n".join(
        line if is_inside_string or not line.strip() else indentation + line
        for line, is_inside_string in _split_lines_marking_strings(code)
    )


def collapse_blank_lines(code: str) -> str:
    """Reduce each run of blank lines outside string literals to one."""
    output_lines: list[str] = []
    for line, is_inside_string in _split_lines_marking_strings(code):
        if is_inside_string or line.strip():
            output_lines.append(line)
        elif output_lines and output_lines[-1]:
            output_lines.append("")
    return "\n".join(output_lines).rstrip()


def _escape_string(text: str, unescaped: str = "") -> str:
    """Escape backslashes and non-printable characters, except those in `unescaped`."""
    return "".join(
        character
        if character in unescaped or (character.isprintable() and character != "\\")
        else repr(character)[1:-1]
        for character in text
    )


def _escape_closing_quotes(text: str) -> str:
    """Escape the quotes in `text` that could end a triple-quoted string."""
    return re.sub(r'"(?="|\Z)', r"\\\g<0>", text)


def format_literal(value: object) -> str:
    """Return the source of `value`, which is a string, a tuple or JSON-compatible data."""
    match value:
        case str() if "\n" in value.strip("\n"):
            return '"""\\\n' + _escape_closing_quotes(_escape_string(value, unescaped="\n")) + '"""'
        case str() if '"' not in value:
            return f'"{_escape_string(value)}"'
        case list():
            return f"[{', '.join(map(format_literal, value))}]"
        case tuple():
            return f"({', '.join(map(format_literal, value))}{',' if len(value) == 1 else ''})"
        case dict():
            return (
                "{"
                + ", ".join(f"{format_literal(key)}: {format_literal(item)}" for key, item in value.items())
                + "}"
            )
    return repr(value)


def _wrap_prose(prose: str, width: int) -> list[str]:
    """Return the lines of `prose`, each wrapped at `width` characters."""
    return [
        wrapped_line
        for line in prose.strip().split("\n")
        for wrapped_line in textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False) or [""]
    ]


def format_docstring(prose: str, indentation: str = "") -> str:
    """Format `prose` as a docstring whose first line the caller will prefix with `indentation`."""
    lines = list(map(_escape_string, _wrap_prose(prose, MAX_LINE_CHARACTERS - len(indentation + '"""' * 2))))
    text = "\n".join([lines[0], *(line and indentation + line for line in lines[1:])])
    return '"""' + _escape_closing_quotes(f"{text}\n{indentation}" if len(lines) > 1 else text) + '"""'


def format_wrapped_comment(prose: str) -> str:
    return format_comment("\n".join(_wrap_prose(prose, MAX_LINE_CHARACTERS - len("# "))))


def format_comment(prose: str) -> str:
    lines = (_escape_string(line.expandtabs(4), unescaped="\\") for line in prose.strip().splitlines())
    return "\n".join(f"# {line}".rstrip() for line in lines)


def format_bracketed_list(opening: str, items: Sequence[str], closing: str = ")", depth: int = 0) -> str:
    """Join `items` on one line, or one per line if that is too long at indentation level `depth`."""
    line = f"{opening}{', '.join(items)}{closing}"
    if not items or (len(line) + depth * len(INDENT) <= MAX_LINE_CHARACTERS and "\n" not in line):
        return line
    # As in ruff's format, a call's arguments share one line if they fit, but a collection's elements do not.
    shared_line = INDENT + ", ".join(items)
    is_call = re.search(r"\w\($", opening)
    if is_call and len(shared_line) + depth * len(INDENT) <= MAX_LINE_CHARACTERS and "\n" not in shared_line:
        return "\n".join([opening, shared_line, closing])
    return "\n".join([opening, *(indent_code(f"{item},") for item in items), closing])


def format_call(function_name: str, argument_source: str) -> str:
    """Return a call of `function_name`. An argument that is too long or has several lines is indented."""
    line = f"{function_name}({argument_source})"
    if "\n" not in line and len(INDENT + line) <= MAX_LINE_CHARACTERS:
        return line
    first_line, *other_lines = indent_code(f"({argument_source})").split("\n")
    argument_lines = "\n".join([first_line.replace("(", "", 1), *other_lines]).removesuffix(")")
    return f"{function_name}(\n{argument_lines}\n)"


def format_keyword_arguments(**values: object) -> list[str]:
    """Return `name=literal` for each truthy entry of `values`."""
    return [_format_keyword_argument(name, value) for name, value in values.items() if value]


def _format_keyword_argument(name: str, value: object) -> str:
    if isinstance(value, list):
        return format_bracketed_list(f"{name}=[", [format_literal(item) for item in value], "]", depth=2)
    if isinstance(value, dict):
        entries = [f"{format_literal(key)}: {format_literal(item)}" for key, item in value.items()]
        return format_bracketed_list(f"{name}={{", entries, "}", depth=2)
    return f"{name}={format_literal(value)}"
