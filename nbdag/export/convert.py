"""Implements `nbdag convert`, which adds task headers and tags the cells that are meant to fail."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from nbdag.analysis.cell_parser import parse_cell
from nbdag.analysis.def_use import analyze_def_use_with_fallback
from nbdag.analysis.magic_calls import MagicCall, parse_magic_call
from nbdag.core.errors import NbdagError
from nbdag.core.node import Node
from nbdag.core.secrets import has_secret_literal
from nbdag.export.cells.block import AIRFLOW_SETUP_TAG, Section, UnexportableCodeError
from nbdag.export.cells.cost_estimation import CostEstimator
from nbdag.export.cells.failures import CellFailure, find_failures
from nbdag.export.cells.figures import FigureTracker
from nbdag.export.cells.ipython import parse_ipython_source
from nbdag.export.cells.magics import translate_magics
from nbdag.export.cells.markdown import iter_described_cells
from nbdag.export.cells.setup_statements import is_setup_statement
from nbdag.export.naming.cell_summary import find_live_outputs
from nbdag.export.naming.task_namer import TaskNamer
from nbdag.export.source_editing import VARIABLE_PATTERN
from nbdag.export.task_header_insertion import insert_headers
from nbdag.kernel.cell_registry import DuplicateTaskError
from nbdag.notebook.files import (
    RAISES_EXCEPTION_TAG,
    Notebook,
    NotebookCell,
    check_cell_count,
    read_notebook,
    read_user_file,
    write_user_file,
)

# In a notebook with more code cells than this, the cells that are estimated to be quick get no task header,
# so that the graph and the export stay readable.
MAX_SHORT_NOTEBOOK_CELLS = 10
PLAIN_CELL_TAGS = frozenset({"parameters", AIRFLOW_SETUP_TAG})
LOAD_EXTENSION_LINE = "%load_ext nbdag"
LOAD_EXTENSION_PATTERN = re.compile(r"^\s*%(re)?load_ext\s+nbdag\b", re.MULTILINE)
# A cell that matches gets no task header: it loads nbdag, or it starts with a cell magic, whose body may not
# be Python. `%%time` does not match, because its body is Python and is probably slow.
PLAIN_CELL_PATTERN = re.compile(rf"\A\s*%%(?!time\b)|{LOAD_EXTENSION_PATTERN.pattern}", re.MULTILINE)


ParsedCell = tuple[int, NotebookCell, Section, Node, ast.Module | None]


@dataclass(frozen=True, slots=True)
class Conversion:
    task_count: int
    # Each warning names a cell that raises an exception and had no `raises-exception` tag.
    warnings: list[str]


def convert_notebook(source_path: Path, output_path: Path, force: bool = False) -> Conversion:
    """Write the notebook at `source_path` with headers to `output_path`."""
    notebook = read_notebook(source_path)
    if output_path.suffix.lower() != source_path.suffix.lower():
        raise NbdagError(
            f"convert keeps a notebook's format. Specify a file that ends in {source_path.suffix}."
        )
    check_cell_count(source_path, len(notebook.get_code_cells()))
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        cells = list(_parse_code_cells(notebook))
        failures = find_failures(notebook, [cell_index for cell_index, *_ in cells])
        # A task that fails would block its readers, so a cell that is meant to fail stays plain.
        deliberate_indexes = {index for index, failure in failures.items() if failure.is_deliberate}
        headers = dict(_generate_headers(notebook, cells, deliberate_indexes))
    untagged_failures = {
        index: failure
        for index, failure in failures.items()
        if RAISES_EXCEPTION_TAG not in notebook.cells[index].tags
    }
    is_percent_file = source_path.suffix.lower() == ".py"
    tagged_indexes = set() if is_percent_file else deliberate_indexes & untagged_failures.keys()
    loads_extension = any(LOAD_EXTENSION_PATTERN.search(cell.source) for cell in notebook.get_code_cells())
    data = insert_headers(
        notebook,
        read_user_file(source_path),
        headers,
        LOAD_EXTENSION_LINE if headers and not loads_extension else None,
        tagged_indexes,
    )
    if output_path.exists() and not force and read_user_file(output_path) != data:
        raise NbdagError(f"{output_path} exists. Specify another file, or use --force.")
    write_user_file(output_path, data)
    return Conversion(
        len(headers),
        [
            _format_failure_warning(index, failure, index in tagged_indexes)
            for index, failure in untagged_failures.items()
        ],
    )


def _format_failure_warning(cell_index: int, failure: CellFailure, is_tagged: bool) -> str:
    evidence = "raised {} in the saved run" if failure.is_saved else "always raises {}"
    consequence = (
        f"It now has the tag `{RAISES_EXCEPTION_TAG}`, so runs and exports continue after it."
        if is_tagged
        else f"Correct it, or tag it with `{RAISES_EXCEPTION_TAG}` to continue after it."
    )
    return f"cell {cell_index + 1} of the original {evidence.format(failure.exception_name)}. {consequence}"


def _generate_headers(
    notebook: Notebook, cells: list[ParsedCell], plain_indexes: Collection[int]
) -> Iterator[tuple[int, str]]:
    """Yield the index and the header of each code cell whose work is worth caching."""
    namer = TaskNamer(
        (word for cell in notebook.get_code_cells() for word in VARIABLE_PATTERN.findall(cell.source)),
        "analyze",
    )
    cost_estimator = CostEstimator()
    import_paths = {name: path for *_, node, _ in cells for name, path in node.def_use.imports.items()}
    figure_tracker = FigureTracker(import_paths)
    is_short = len(cells) <= MAX_SHORT_NOTEBOOK_CELLS
    cell_counts = Counter(section for _, _, section, _, _ in cells)
    live_outputs_by_cell = find_live_outputs([node.def_use for *_, node, _ in cells])
    shared_figure_indexes = _find_shared_figure_cells(cells, FigureTracker(import_paths))
    for (cell_index, cell, section, node, tree), live_outputs in zip(
        cells, live_outputs_by_cell, strict=True
    ):
        statements = [
            unwrapped for statement in (tree.body if tree else ()) for unwrapped in _unwrap_magic(statement)
        ]
        if not tree or analyze_def_use_with_fallback(ast.Module(statements, [])).analysis_error:
            continue  # A cell that cannot be analysed is never cached, so it stays plain.
        translated_statements = _translate_statements(node.source, statements)
        namer.record_bindings(translated_statements)
        slow_statements = cost_estimator.find_slow_statements(statements)
        if (
            node.is_task
            or not PLAIN_CELL_TAGS.isdisjoint(cell.tags)
            or PLAIN_CELL_PATTERN.search(cell.source)
        ):
            continue
        if cell_index in plain_indexes or cell_index in shared_figure_indexes:
            continue
        if has_secret_literal(cell.source):
            continue  # As a task, the cell would have its code, and so the secret, saved in the cache.
        is_timed = statements != tree.body  # Only a magic such as `%time` unwraps to other statements.
        work = statements if is_timed or is_short else slow_statements
        if not figure_tracker.is_notebook_only(tree) and not all(
            _is_setup_statement(item, import_paths) for item in work
        ):
            name = namer.name_cell(
                translated_statements, live_outputs, section.heading, cell_counts[section] == 1
            )
            yield cell_index, f"# task: {name}"


def _find_shared_figure_cells(cells: list[ParsedCell], figure_tracker: FigureTracker) -> set[int]:
    """Return the indexes of the cells that build one figure together with the cell above or below.

    These cells stay plain, so that an export can draw the figure in one function.
    """
    cell_indexes: set[int] = set()
    previous_index, previous_tree = 0, None
    for cell_index, *_, tree in cells:
        if tree and previous_tree and figure_tracker.continues_figure(previous_tree, tree):
            cell_indexes |= {previous_index, cell_index}
            tree = ast.Module([*previous_tree.body, *tree.body], [])
        if tree:
            figure_tracker.record_bindings(tree)
        previous_index, previous_tree = cell_index, tree
    return cell_indexes


def _parse_code_cells(notebook: Notebook) -> Iterator[ParsedCell]:
    """Yield each code cell's index, cell, section, node and syntax tree. An invalid header is an error."""
    keys: set[str] = set()
    for cell_index, cell, section, _ in iter_described_cells(notebook):
        try:
            node, tree = parse_cell(cell.source, f"#{cell_index}", parse_ipython_source)
            if node.key in keys:
                raise DuplicateTaskError(node.key)
        except NbdagError as error:
            raise NbdagError(f"cell {cell_index + 1}: {error}") from None
        keys.add(node.key)
        yield cell_index, cell, section, node, tree


def _translate_statements(source: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements of `source` with their magics translated to Python, for `TaskNamer`.

    If a magic cannot be translated, return `statements` with each magic replaced by a `run_shell` call.
    """
    try:
        return ast.parse(translate_magics(source, ())).body
    except UnexportableCodeError:
        return [
            ast.parse(f"run_shell({f'{magic.name} {magic.line}'!r})").body[0]
            if (magic := _parse_magic_statement(statement))
            else statement
            for statement in statements
        ]


def _parse_magic_statement(statement: ast.stmt) -> MagicCall | None:
    match statement:
        case ast.Expr(value=ast.Call() as call):
            return parse_magic_call(call)
    return None


def _unwrap_magic(statement: ast.stmt) -> list[ast.stmt]:
    """Return the statements that a wrapping magic such as `%time` runs, or else `[statement]`."""
    unwrapped = (magic := _parse_magic_statement(statement)) and magic.parse_wrapped_code()
    return unwrapped.body if unwrapped else [statement]


def _is_setup_statement(statement: ast.stmt, module_names: Collection[str]) -> bool:
    """Return whether `statement` is an import, definition, constant, credential or setting."""
    if magic := _parse_magic_statement(statement):
        if magic.name == "sql":
            # A `%sql` line with one word or with a URL only opens a connection.
            return len(magic.line.split()) < 2 or "://" in magic.line
        return magic.name != "!" or bool(re.search(r"\b(pip3?|conda|uv|apt(-get)?) ", magic.line))
    return is_setup_statement(statement, module_names)
