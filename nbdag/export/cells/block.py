"""A code cell translated for export, and the errors that report the cell and line of unexportable code."""

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from nbdag.analysis.def_use import analyze_def_use, analyze_def_use_with_fallback
from nbdag.core.def_use import DefUse
from nbdag.core.errors import NbdagError
from nbdag.core.node import Node

SKIP_TAG = "skip-export"
AIRFLOW_SETUP_TAG = "airflow-setup"
# IPython and `gettext` add the subtracted names to `builtins` at run time. Without the subtraction, an export
# would depend on whether the exporting process had loaded those libraries.
BUILTIN_NAMES = frozenset(vars(builtins)) - {"_", "display", "get_ipython", "__IPYTHON__"}


class UnexportableCodeError(Exception):
    """Reports code that cannot be exported.

    `line` is a line number in `code`. `code` may be the cell's source after its magics were translated, so
    `line` may differ from the line that the user sees.
    """

    def __init__(self, message: str, code: str = "", line: int = 0) -> None:
        super().__init__(message)
        self.code, self.line = code, line


@dataclass(frozen=True, eq=False, slots=True)
class Section:
    """The cells from one markdown heading to the next. Two sections with the same heading are distinct."""

    heading: str


UNTITLED_SECTION = Section("")


@dataclass(frozen=True)
class CellBlock:
    cell_number: int  # Cells of all types are counted from 1, as in Jupyter's status bar.
    raw_source: str
    node: Node
    code: str = ""
    # If true, the last statement is an expression whose value is the cell's result.
    has_result_expression: bool = False
    section: Section = UNTITLED_SECTION
    description: str = ""  # This is the markdown directly above the cell, if that is a short description.
    is_parameters: bool = False
    is_airflow_setup: bool = False  # If true, the cell has the tag `airflow-setup`.
    # If the cell is known to fail and has no tag `raises-exception`, this names the exception.
    exception_name: str = ""

    @cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.code)

    @cached_property
    def names(self) -> DefUse:
        return analyze_def_use(self.tree)

    @property
    def header_reads(self) -> list[str]:
        """The names that the `when=`, `version=` and `map=` options read."""
        options = self.node.options
        return [*analyze_def_use(ast.parse("\n".join(options.expressions))).reads, *(options.map or ())[1:]]

    def build_export_error(self, message: str, node: ast.stmt | ast.expr | None = None) -> NbdagError:
        """Return an error located at `node`, or at the task header if `node` is None."""
        return _build_located_error(
            self.cell_number,
            self.raw_source,
            UnexportableCodeError(message, self.code, node.lineno if node else 0),
        )


@contextmanager
def locate_export_errors(cell_number: int, raw_source: str) -> Iterator[None]:
    """Convert an error raised in the `with` body into an `NbdagError` that names the cell and the line.

    `raw_source` is the source of cell `cell_number` as the user wrote it.
    """
    try:
        yield
    except UnexportableCodeError as error:
        raise _build_located_error(cell_number, raw_source, error) from None
    except RecursionError:
        nesting_error = UnexportableCodeError("a statement is nested too deeply. Split it.")
        raise _build_located_error(cell_number, raw_source, nesting_error) from None
    except NbdagError as error:
        raise _build_located_error(cell_number, raw_source, UnexportableCodeError(str(error))) from None


def _build_located_error(cell_number: int, raw_source: str, error: UnexportableCodeError) -> NbdagError:
    return NbdagError(
        f"cannot export cell {cell_number}, line {_find_original_line(raw_source, error)}: {error}"
    )


def _find_original_line(raw_source: str, error: UnexportableCodeError) -> int:
    """Map the line of `error` from the translated code to `raw_source`."""
    translated_lines, original_lines = (
        [line.strip() for line in text.split("\n")] for text in (error.code, raw_source)
    )
    # The lines are compared last to first, because the first lines often differ: the translated code lacks
    # the task header, and may start with added imports.
    reverse_index = len(translated_lines) - error.line
    for _, translated_start, translated_end, original_start, original_end in SequenceMatcher(
        None, translated_lines[::-1], original_lines[::-1], False
    ).get_opcodes():
        if translated_start <= reverse_index < translated_end:
            return len(original_lines) - max(
                original_start, min(original_start + reverse_index - translated_start, original_end - 1)
            )
    return 1


def check_syntax_supported(tree: ast.Module, code: str = "") -> None:
    """Reject a statement that static analysis cannot handle. `code` is the cell source that `tree` parses."""
    for statement in tree.body:
        if analysis_error := analyze_def_use_with_fallback(ast.Module([statement], [])).analysis_error:
            raise UnexportableCodeError(
                f"its variables cannot be determined ({analysis_error}). "
                f"Rewrite the statement, or tag the cell with `{SKIP_TAG}`.",
                code,
                statement.lineno if code else 0,
            )


def collect_names(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    """Return the names under `node`, in any scope, whose expression context is `context`."""
    return {
        child.id for child in ast.walk(node) if isinstance(child, ast.Name) and isinstance(child.ctx, context)
    }


def analyze_statements(*statements: ast.stmt) -> DefUse:
    """Return the names that `statements` read, write and mutate.

    The appended `pass` keeps a final expression from being treated as the cell's displayed result.
    """
    return analyze_def_use(ast.Module([*statements, ast.Pass()], []))
