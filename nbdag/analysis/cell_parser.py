"""Parsing of a cell's source text into a graph node."""

import ast
from collections.abc import Callable
from copy import replace

from msgspec import Struct

from nbdag.analysis.def_use import analyze_def_use, analyze_def_use_with_fallback
from nbdag.core.def_use import DefUse
from nbdag.core.errors import NbdagError
from nbdag.core.header import (
    TaskHeader,
    create_misplaced_header_error,
    iter_inner_headers,
    parse_header,
    split_header_and_body,
)
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.node import Node
from nbdag.core.options import TaskOptions

# `DefUse.reads` maps each name to a step number, which orders the reads and bindings within the cell. This
# number marks a read by the `%%task` header, and precedes every step of the body.
HEADER_READ_STEP = -1
SHELL_VARIABLE_PATTERN = compile_lazily(r"\$\{?[#!]?([A-Za-z_]\w*)")
CellParser = Callable[[str], ast.Module]  # The parser accepts source that contains IPython magics.


class Cell(Struct, frozen=True):
    """A code cell from a notebook file or a front end."""

    source: str
    id: str | None = None


def parse_cell(source: str, plain_key: str, parse_source: CellParser) -> tuple[Node, ast.Module | None]:
    """Return the node and the syntax tree of `source`. A cell with no header gets the key `plain_key`.

    An invalid header raises `NbdagError`. An invalid body gives no tree, and fails only when it runs.
    """
    header_line, body = split_header_and_body(source)
    header = TaskHeader(plain_key) if header_line is None else parse_header(header_line)
    options = header.options
    tree = None
    if options.bash:
        from nbdag.core.bash_arithmetic import find_arithmetic_operands

        read_names = [*SHELL_VARIABLE_PATTERN.findall(body), *find_arithmetic_operands(body)]
        def_use = DefUse(dict.fromkeys(read_names, 0))
    else:
        try:
            # Blank lines replace the header, so that line numbers match the cell.
            tree = parse_source("\n" * source.count("\n", 0, len(source) - len(body)) + body)
            def_use = analyze_def_use_with_fallback(tree)
        except SyntaxError, ValueError, RecursionError:
            def_use = DefUse()
    if "task" in body and (tree or options.bash):
        _check_no_inner_header(source, body, tree)
    if options.script and (not tree or tree.body):
        raise NbdagError(f"task {header.name!r} has both `script=` and code of its own. Keep one of them.")
    node = Node(
        header.name, add_header_reads(def_use, options), body, options, is_task=header_line is not None
    )
    return node, tree


def _check_no_inner_header(source: str, body: str, tree: ast.Module | None) -> None:
    """Raise `NbdagError` if `body`, the end of `source`, has a header line outside the statements of `tree`.

    A line inside a statement may be part of a string. A misplaced `%%task` line in Python code is a statement
    too, which raises the same error when it runs.
    """
    for match in iter_inner_headers(body):
        line_number = source.count("\n", 0, len(source) - len(body) + match.start()) + 1
        if not (tree and any(node.lineno <= line_number <= (node.end_lineno or 0) for node in tree.body)):
            raise create_misplaced_header_error(match[0].strip())


def replace_def_use(node: Node, def_use: DefUse) -> Node:
    """Return a copy of `node` whose body has `def_use`, keeping the reads of its header."""
    return replace(node, def_use=add_header_reads(def_use, node.options))


def add_header_reads(def_use: DefUse, options: TaskOptions) -> DefUse:
    """Return `def_use` with the names that `when=`, `version=` and `map=` read."""
    if not (options.when or options.version or options.map):
        return def_use
    reads = dict(def_use.reads)
    if options.map:
        item_name, collection_name = options.map
        reads.pop(item_name, None)
        reads.setdefault(collection_name, HEADER_READ_STEP)
    for expression in options.expressions:
        reads = dict.fromkeys(analyze_def_use(ast.parse(expression)).reads, HEADER_READ_STEP) | reads
    return replace(def_use, reads=reads)
