"""Generates the Python body of a `bash` or `script=` task."""

import ast
from collections.abc import Collection
from importlib.util import decode_source
from pathlib import Path

from nbdag.analysis.def_use import analyze_def_use
from nbdag.core.node import Node
from nbdag.export.cells.block import UnexportableCodeError, check_syntax_supported
from nbdag.export.source_editing import format_bracketed_list, format_comment, format_literal
from nbdag.notebook.files import read_user_file


def generate_bash_body(node: Node, known_variables: Collection[str]) -> str:
    variables = [f"{name}={name}" for name in node.def_use.reads if name in known_variables]
    return format_bracketed_list("run_bash(", [format_literal(node.source.strip("\n")), *variables], depth=1)


def parse_script(notebook_directory: Path, script: str) -> ast.Module:
    try:
        return ast.parse(decode_source(read_user_file(notebook_directory / script)))
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UnexportableCodeError(f"{script} is not valid Python: {error}.") from None


def generate_script_body(
    node: Node, script: str, notebook_directory: Path, known_variables: Collection[str]
) -> str:
    """Return Python code that runs the file `script` through `run_script`.

    The file is read again on each run of the export, but the variables that are passed to it and taken from
    it are fixed now, from the file's current source.
    """
    tree = parse_script(notebook_directory, script)
    check_syntax_supported(tree)
    def_use = analyze_def_use(tree)
    read_names = dict.fromkeys(
        [
            *def_use.reads,
            *sorted(frozenset().union(*def_use.call_time_globals.values()) - {*def_use.definite_writes}),
        ]
    )
    arguments = [
        format_literal(script),
        *(f"{name}={name}" for name in read_names if name in known_variables),
    ]
    outputs = def_use.writes if node.options.outputs is None else node.options.outputs
    lines = [
        format_comment(node.source),
        format_bracketed_list("script_names = run_script(", arguments, depth=1),
    ]
    for name in outputs:
        assignment = f"{name} = script_names[{format_literal(name)}]"
        is_always_bound = name in def_use.definite_writes or node.options.outputs
        lines.append(
            assignment if is_always_bound else f"if {format_literal(name)} in script_names:\n    {assignment}"
        )
    if tree.body and isinstance(tree.body[-1], ast.Expr):
        lines.append("script_names.get(SCRIPT_RESULT)")
    return "\n".join(lines)
