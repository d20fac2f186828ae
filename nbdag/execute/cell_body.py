"""The body of a Python cell, which is compiled and run one statement at a time, as in IPython."""

import ast
import linecache
import sys
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import CodeType, MappingProxyType

from nbdag.analysis.source_facts import SourceFacts, collect_source_facts
from nbdag.core.patches import PatchSet
from nbdag.execute.body import NoResult
from nbdag.execute.event_loop import await_coroutine
from nbdag.execute.output_capture import OutputDisplay
from nbdag.observe.context import CodeUnit
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot import Namespace

COROUTINE_CODE_FLAG = 0x80  # inspect.CO_COROUTINE
FUTURE_ANNOTATIONS_FLAG = 0x1000000  # __future__.annotations.compiler_flag

# A `CompilationPreparer` returns the syntax tree to run, its filename and the compiler flags.
type CompilationPreparer = Callable[[], tuple[ast.Module, str, int]]


class CellBody:
    """A `NodeBody` that runs a cell's statements in the namespace."""

    function = None
    parameter_defaults: Mapping[str, object] = MappingProxyType({})

    def __init__(
        self,
        source_text: str,
        tree: ast.Module | None,
        prepare_compilation: CompilationPreparer,
        is_arithmetic: bool = False,
        is_map_item: bool = False,
        analysis_error: str = "",
        compute_compilation_digest: Callable[[], str] = str,
    ) -> None:
        """`tree` is None if `source_text` has a syntax error, which `prepare_compilation` then raises.

        `compute_compilation_digest` describes how the shell's current settings change the compiled code. The
        function returns an empty string if they do not.
        """
        self.compute_compilation_digest = compute_compilation_digest
        self.source_text = source_text
        self.tree = tree
        self.prepare_compilation = prepare_compilation
        self.is_arithmetic = is_arithmetic
        self.is_map_item = is_map_item
        self.analysis_error = analysis_error

    @cached_property
    def digest(self) -> str:
        if self.tree:
            try:
                return compute_repr_digest(flatten_ast(self.tree), self.suppresses_result)
            except ValueError:  # `repr` rejects an integer longer than `sys.get_int_max_str_digits()`.
                pass
        return compute_repr_digest(self.source_text)

    @cached_property
    def source_facts(self) -> SourceFacts:
        if self.analysis_error:
            return SourceFacts(analysis_error=self.analysis_error)
        return collect_source_facts(self.tree) if self.tree else SourceFacts()

    @property
    def may_display(self) -> bool:
        return not self.tree or ast.Expr in map(type, self.tree.body)

    @property
    def suppresses_result(self) -> bool:
        """Whether the value of the last expression is hidden, as in a `map=` task or after a semicolon."""
        if self.is_map_item:
            return True
        return ";" in self.source_text and _ends_with_semicolon(self.source_text)

    def get_code_object(self) -> CodeType | None:
        return compile(self.tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) if self.tree else None

    def get_implicit_inputs(self) -> Mapping[str, object]:
        return {}

    def get_code_units(self, namespace: Namespace) -> list[CodeUnit]:
        return [CodeUnit(self.source_facts, namespace)]

    def to_picklable(self) -> CellBody:
        tree, filename, flags = self.prepare_compilation()
        source_lines = linecache.getlines(filename)
        return CellBody(
            self.source_text,
            self.tree,
            partial(_register_prepared_source, tree, filename, flags, source_lines),
            is_arithmetic=self.is_arithmetic,
            is_map_item=self.is_map_item,
            analysis_error=self.analysis_error,
        )

    async def run(self, namespace: Namespace, output_display: OutputDisplay) -> object:
        tree, filename, flags = self.prepare_compilation()
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        result: object = NoResult
        interactivity = output_display.interactivity
        is_displayed = interactivity != "none" and not self.suppresses_result

        def display_value(value: object) -> None:
            if value is not None and is_displayed:
                output_display.display_result(value)

        try:
            for statement in tree.body:
                is_last = statement is tree.body[-1]
                is_interactive = interactivity == "all" or (is_last and interactivity == "last")
                if isinstance(statement, ast.Expr) and (is_last or is_interactive):
                    expression = ast.Expression(statement.value)
                    code = compile(expression, filename, "eval", flags, dont_inherit=True)
                    value = await _evaluate_code(code, namespace)
                    if is_last:
                        result = value
                    display_value(value)
                elif is_interactive:  # the expressions nested in a loop or a branch are displayed too
                    code = compile(ast.Interactive([statement]), filename, "single", flags, dont_inherit=True)
                    flags |= code.co_flags & FUTURE_ANNOTATIONS_FLAG
                    patches = PatchSet()
                    patches.set_attribute(sys, "displayhook", display_value)
                    try:
                        await _evaluate_code(code, namespace)
                    finally:
                        patches.restore()
                else:
                    code = compile(ast.Module([statement], []), filename, "exec", flags, dont_inherit=True)
                    flags |= code.co_flags & FUTURE_ANNOTATIONS_FLAG
                    await _evaluate_code(code, namespace)
            if interactivity == "last_expr_or_assign" and (name := _get_last_assigned_name(tree)):
                display_value(namespace[name])
        finally:
            output_display.end_cell()
        return result


def _register_prepared_source(
    tree: ast.Module, filename: str, flags: int, source_lines: list[str]
) -> tuple[ast.Module, str, int]:
    """Add `source_lines` to a worker's `linecache` for tracebacks, and return the other arguments."""
    linecache.cache[filename] = 0, None, source_lines, filename
    return tree, filename, flags


async def _evaluate_code(code: CodeType, namespace: Namespace) -> object:
    value = eval(code, namespace)
    return await await_coroutine(value) if code.co_flags & COROUTINE_CODE_FLAG else value


def _get_last_assigned_name(tree: ast.Module) -> str | None:
    match tree.body:
        case [*_, ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name))]:
            return name
        case [*_, ast.AnnAssign(ast.Name(name), value=ast.expr())]:
            return name
    return None


def flatten_ast(tree: ast.Module) -> list[object]:
    """Return the nodes and fields of `tree` in breadth-first order, ten times faster than `ast.dump`."""
    tokens: list[object] = []
    queue: list[object] = [tree.body]
    for node in queue:  # the loop appends to `queue`
        if isinstance(node, ast.AST):
            tokens.append(type(node).__name__)
            for field_name in node._fields:
                queue.append(getattr(node, field_name, None))
        elif type(node) is list:
            tokens.append(len(node))
            queue += node
        else:
            tokens.append(node)
    return tokens


def _ends_with_semicolon(source_text: str) -> bool:
    import io
    import tokenize

    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(source_text).readline))
    except tokenize.TokenError, SyntaxError:
        return source_text.rstrip().endswith(";")
    code_tokens = [
        token.string for token in tokens if token.type != tokenize.COMMENT and token.string.strip()
    ]
    return code_tokens[-1:] == [";"]
