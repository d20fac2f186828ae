"""Compiles the source of a cell to a node and a body, with the transformers and compiler of the shell."""

import ast
import re
from collections.abc import Container
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from nbdag.analysis.cell_parser import parse_cell, replace_def_use
from nbdag.analysis.pure_builtins import is_arithmetic_cell
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.node import Node
from nbdag.execute.body import NodeBody
from nbdag.execute.cell_body import FUTURE_ANNOTATIONS_FLAG, CellBody, flatten_ast
from nbdag.serialization.digest_cache import compute_repr_digest

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

FUTURE_IMPORT_PATTERN = compile_lazily(r"^from __future__ import .*", re.MULTILINE)


def compile_cell(
    shell: InteractiveShell, source: str, plain_key: str, bound_names: Container[str] = ()
) -> tuple[Node, NodeBody]:
    """Return the node and the body of `source`. `plain_key` is the node key if `source` has no header.

    `bound_names` are the variables that the preceding cells bind. A line that starts with one of them, such
    as `ls`, is parsed as Python and not as a magic without `%`, even if those cells have not run yet.
    """
    cell_source = _CellSource(shell, source, bound_names)
    node, tree = parse_cell(source, plain_key, cell_source.parse)
    cell_source.label = node.label.removeprefix("cell ")
    options = node.options
    if options.bash:
        from nbdag.execute.bash_body import BashBody  # deferred for start-up time

        return node, BashBody(node.source, [*node.def_use.reads, *(options.map or ())])
    if options.script:
        from nbdag.execute.script_body import ScriptBody  # deferred for start-up time

        script_body = ScriptBody(options.script, is_map_item=bool(options.map))
        return replace_def_use(node, script_body.def_use), script_body
    def_use = node.def_use
    return node, CellBody(
        node.source,
        tree,
        cell_source.prepare_compilation,
        tree is not None and is_arithmetic_cell(tree, def_use),
        bool(options.map),
        def_use.analysis_error,
        cell_source.compute_compilation_digest,
    )


def apply_future_imports(shell: Any, source: str) -> None:
    """Enable the `__future__` imports of `source` for later cells, even if its task was restored."""
    for statement in FUTURE_IMPORT_PATTERN.findall(source):
        with suppress(SyntaxError):
            shell.compile(statement, "<future>", "exec")


def _inherits_annotation_mode(tree: ast.Module) -> bool:
    """Return whether `tree` has an annotation, and does not itself import `annotations` from `__future__`."""
    has_annotation = False
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom("__future__", aliases) if any(
                alias.name == "annotations" for alias in aliases
            ):
                return False
        has_annotation |= bool(getattr(node, "annotation", None) or getattr(node, "returns", None))
    return has_annotation


class _CellSource:
    """The source of one cell, before and after IPython's input transformers."""

    def __init__(self, shell: Any, cell_text: str, bound_names: Container[str]) -> None:
        self.shell = shell
        self.bound_names = bound_names
        # The text includes the header, because `_get_traceback_label` compares it with IPython's history.
        self.cell_text = cell_text.rstrip("\n")
        self.label = ""
        self.raw_source = self.transformed_source = ""
        self.tree: ast.Module | None = None

    def parse(self, source: str) -> ast.Module:
        self.raw_source = self.transformed_source = source
        if not self._may_be_automagic(source):
            try:
                self.tree = tree = ast.parse(source)
                return tree
            except SyntaxError:
                pass
        # IPython drops leading blank lines. Keep them, so that line numbers match the cell.
        stripped_source = source.lstrip("\n")
        self.transformed_source = source[: len(source) - len(stripped_source)] + str(
            self.shell.transform_cell(stripped_source)
        )
        self.tree = tree = ast.parse(self.transformed_source)
        return tree

    def prepare_compilation(self) -> tuple[ast.Module, str, int]:
        """Return the tree, the file name and the compiler flags with which to compile the cell."""
        shell = self.shell
        filename = shell.compile.cache(
            self.transformed_source, self._get_traceback_label(), raw_code=self.raw_source
        )
        if self.tree and not shell.ast_transformers:
            return self.tree, filename, shell.compile.flags
        # An AST transformer mutates its argument, so parse a new tree.
        tree = shell.transform_ast(compile(self.transformed_source, filename, "exec", ast.PyCF_ONLY_AST))
        return tree, filename, shell.compile.flags

    def compute_compilation_digest(self) -> str:
        """Return a digest of what AST transformers and other cells' `__future__` imports change in this cell.

        The result is empty if they change nothing.
        """
        shell = self.shell
        postpones_annotations = shell.compile.flags & FUTURE_ANNOTATIONS_FLAG
        if not ((postpones_annotations or shell.ast_transformers) and (tree := self.tree)):
            return ""
        changes: list[object] = []
        if postpones_annotations and _inherits_annotation_mode(tree):
            changes.append("annotations")
        if shell.ast_transformers:
            from IPython.core.error import InputRejected

            try:
                tokens = flatten_ast(shell.transform_ast(ast.parse(self.transformed_source)))
            except InputRejected:  # The task gets a key with no result, so it runs and reports the error.
                tokens = []
            if repr(tokens) != repr(flatten_ast(tree)):  # `==` would not distinguish 1 from 1.0.
                changes.append(tokens)
        return compute_repr_digest(changes) if changes else ""

    def _get_traceback_label(self) -> int | str:
        """Return what tracebacks show in `In[…]`: the cell's execution count, or else the node's label.

        A cell has no execution count if the engine runs it as a dependency and the user has never executed
        its current text, because IPython's input history then lacks that text.
        """
        history = self.shell.history_manager.input_hist_raw
        counts = (count for count in range(len(history) - 1, 0, -1) if history[count] == self.cell_text)
        return next(counts, self.label)

    def _may_be_automagic(self, source: str) -> bool:
        """Return whether `source` may be a line magic without `%`, such as `pwd`, that parses as Python."""
        words = source.split(maxsplit=1)
        return (
            bool(words)
            and words[0] in self.shell.magics_manager.magics["line"]
            and words[0] not in self.bound_names
            and "\n" not in source.strip()
        )
