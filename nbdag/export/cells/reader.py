"""Reads a notebook's code cells as blocks of plain Python, in execution order."""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from nbdag.analysis.cell_parser import parse_cell
from nbdag.analysis.def_use import analyze_def_use, analyze_def_use_with_fallback
from nbdag.analysis.magic_calls import IDENTIFIER_PATTERN
from nbdag.core.errors import NbdagError
from nbdag.core.graph import Graph
from nbdag.export import runtime
from nbdag.export.cells.bash_and_script_bodies import generate_bash_body, generate_script_body
from nbdag.export.cells.block import (
    AIRFLOW_SETUP_TAG,
    BUILTIN_NAMES,
    SKIP_TAG,
    CellBlock,
    collect_names,
    locate_export_errors,
)
from nbdag.export.cells.dotenv import rewrite_dotenv_calls
from nbdag.export.cells.failures import find_failures
from nbdag.export.cells.figures import FigureTracker
from nbdag.export.cells.ipython import parse_ipython_source, transform_ipython_syntax
from nbdag.export.cells.kernel_rewrites import (
    bind_underscore_results,
    rewrite_kernel_features,
    split_semicolon_statements,
    wrap_in_try_except,
)
from nbdag.export.cells.magics import translate_magics
from nbdag.export.cells.markdown import extract_introduction, iter_described_cells
from nbdag.export.cells.sql import STATE_VARIABLES
from nbdag.export.cells.star_imports import expand_star_imports
from nbdag.notebook.files import RAISES_EXCEPTION_TAG, SKIP_EXECUTION_TAG, Notebook
from nbdag.schedule import dates

INSTALL_MAGIC_PATTERN = re.compile(r"^[ \t]*%((?:pip|conda|mamba|uv) .*install .*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ParsedNotebook:
    blocks: list[CellBlock]
    introduction: str  # This holds the notebook's title, and the description under that title.
    install_commands: list[str]  # These are the magics, such as `%pip install`, that the blocks omit.
    warnings: list[str]  # Each warning names a cell that fails in the notebook.


def read_blocks(notebook: Notebook) -> ParsedNotebook:
    blocks = _parse_cell_headers(notebook)
    blocks_by_key = {block.node.key: block for block in blocks}
    graph = Graph(block.node for block in blocks)
    for key, block in blocks_by_key.items():
        with locate_export_errors(block.cell_number, block.raw_source):
            graph.validate_dependencies([key])
    identifiers = {word for block in blocks for word in IDENTIFIER_PATTERN.findall(block.raw_source)}
    imports = {name: path for block in blocks for name, path in block.node.def_use.imports.items()}
    figure_tracker = FigureTracker(imports)
    user_functions = {name for block in blocks for name in block.node.def_use.call_time_globals}
    known_variables = set(dates.DATE_PARAMETER_NAMES)
    failures = find_failures(notebook, [block.cell_number - 1 for block in blocks])
    bound_names = {name for block in blocks for name in (*block.node.def_use.writes, block.node.key)}
    # `from sklearn.svm import SVC` does not bind the name `sklearn`. If a cell reads such a package name and
    # no cell binds it, the loop below adds `import sklearn` to that cell, with a warning.
    unimported_packages = {path.partition(".")[0] for path in imports.values()} - bound_names - BUILTIN_NAMES
    warnings = []
    translated_blocks = []
    for block in (blocks_by_key[key] for key in graph.execution_order):
        with locate_export_errors(block.cell_number, block.raw_source):
            is_expected_to_raise = RAISES_EXCEPTION_TAG in notebook.cells[block.cell_number - 1].tags
            code = _translate_block(block, notebook.path.parent, known_variables, is_expected_to_raise)
            code = rewrite_kernel_features(expand_star_imports(code, notebook.path.parent, identifiers))
            if not block.node.is_task:
                code = figure_tracker.remove_notebook_only_statements(code)
            code = rewrite_dotenv_calls(figure_tracker.replace_figure_show_calls(code), imports)
            code = _prepend_runtime_imports(code, block, known_variables)
            if unimported_packages and not is_expected_to_raise:
                for package in sorted(unimported_packages & _find_free_names(code)):
                    unimported_packages.remove(package)
                    code = f"import {package}\n{code}"
                    warnings.append(
                        f"cell {block.cell_number} uses `{package}`, which no cell imports, so it fails in a "
                        f"new kernel. The export adds `import {package}`."
                    )
            code, has_result_expression = split_semicolon_statements(code, user_functions)
            if is_expected_to_raise:
                is_printed = has_result_expression and not figure_tracker.is_drawing(ast.parse(code).body[-1])
                code, has_result_expression = wrap_in_try_except(code, is_printed), False
        failure = failures.get(block.cell_number - 1)
        translated_blocks.append(
            replace(
                block,
                code=code,
                has_result_expression=has_result_expression,
                exception_name=failure.exception_name if failure and not is_expected_to_raise else "",
            )
        )
        if exception_name := translated_blocks[-1].exception_name:
            warnings.append(
                f"cell {block.cell_number} raises {exception_name} in the notebook, so the export may fail "
                f"too. Correct the cell, or tag it with `{RAISES_EXCEPTION_TAG}` to continue after it."
            )
        known_variables.update(translated_blocks[-1].names.writes, [block.node.key])
    return ParsedNotebook(
        blocks=bind_underscore_results(translated_blocks),
        warnings=warnings,
        introduction=extract_introduction(notebook),
        install_commands=[
            line for block in blocks for line in INSTALL_MAGIC_PATTERN.findall(block.raw_source)
        ],
    )


def _parse_cell_headers(notebook: Notebook) -> list[CellBlock]:
    """Return an untranslated block for each code cell of `notebook` that has no tag to skip it."""
    blocks: dict[str, CellBlock] = {}
    for cell_index, cell, section, description in iter_described_cells(notebook):
        if SKIP_TAG in cell.tags or SKIP_EXECUTION_TAG in cell.tags:
            continue
        cell_number = cell_index + 1
        with locate_export_errors(cell_number, cell.source):
            node, _ = parse_cell(cell.source, f"cell {cell_number}", parse_ipython_source)
            if node.key in blocks:
                raise NbdagError(
                    f"cell {blocks[node.key].cell_number} is the task {node.key!r} too. Rename one."
                )
        is_parameters = "parameters" in cell.tags and not any(
            block.is_parameters for block in blocks.values()
        )
        blocks[node.key] = CellBlock(
            cell_number,
            cell.source,
            node,
            section=section,
            description=description,
            is_parameters=is_parameters,
            is_airflow_setup=AIRFLOW_SETUP_TAG in cell.tags,
        )
    return list(blocks.values())


def _translate_block(
    block: CellBlock, notebook_directory: Path, known_variables: Collection[str], is_expected_to_raise: bool
) -> str:
    node = block.node
    item_names = (node.options.map or ())[:1]
    if node.options.bash:
        return generate_bash_body(
            node, {*item_names, *filter(known_variables.__contains__, node.def_use.reads)}
        )
    if node.options.script:
        return generate_script_body(
            node, node.options.script, notebook_directory, {*known_variables, *item_names}
        )
    if is_expected_to_raise and not parse_cell(block.raw_source, "", parse_ipython_source)[1]:
        return ""  # The cell has a syntax error, so none of its code runs in the notebook.
    # `variables` holds only those `known_variables` that this cell may use. A copy of all `known_variables`
    # for each cell would take time quadratic in the number of cells.
    words = [*IDENTIFIER_PATTERN.findall(node.source), *STATE_VARIABLES]
    variables = {word for word in words if word in known_variables}
    return translate_magics(node.source, {*variables, *item_names, *_find_bound_names(node.source)})


def _find_free_names(code: str) -> set[str]:
    """Return the variables that the top level of `code` reads, other than through a string."""
    tree = ast.parse(code)
    return collect_names(tree).intersection(analyze_def_use(tree).reads)


def _find_bound_names(source: str) -> set[str]:
    """Return the names that `source` binds in any scope. A magic's `$name` may refer to any of them."""
    try:
        tree = ast.parse(transform_ipython_syntax(source))
    except SyntaxError:  # `translate_magics` reports the syntax error.
        return set()
    arguments = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    return collect_names(tree, ast.Store) | arguments | set(analyze_def_use_with_fallback(tree).writes)


def _prepend_runtime_imports(code: str, block: CellBlock, known_variables: Collection[str]) -> str:
    """Return `code` preceded by the imports that it needs outside IPython.

    `os` and the runtime's functions, such as `run_shell`, are imported if `code` reads them but the user's
    source does not, which means that the translation of a magic introduced them. `display` is imported if
    `code` reads that name and the notebook has not bound it, because `display` is a builtin only in IPython.
    """
    tree = ast.parse(code)
    read_names, bound_names = collect_names(tree), analyze_def_use(tree).writes
    has_python_source = tree.body and not block.node.options.bash and not block.node.options.script
    user_names = (
        collect_names(parse_ipython_source(block.node.source)) | _find_bound_names(block.node.source)
        if has_python_source
        else set()
    )
    # Under `%%time` the parsed source holds the user's code as a string, so `collect_names` misses its names.
    user_names |= {name for name in block.node.def_use.reads if name in known_variables}
    runtime_names = [
        name
        for name in sorted(read_names - user_names)
        if name in runtime.MODULES_BY_NAME and name != "display"
    ]
    if "display" in read_names and "display" not in known_variables and "display" not in bound_names:
        runtime_names.append("display")
    lines = [
        "import os" if "os" in read_names and "os" not in user_names else "",
        runtime.generate_import_line(runtime_names),
        code,
    ]
    return "\n".join(filter(None, lines))
