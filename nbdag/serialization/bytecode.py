"""Pickles a code object as both bytecode and source.

The Python version that wrote the pickle loads the bytecode. Any other version compiles the source.
"""

import ast
import linecache
import marshal
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from importlib.util import MAGIC_NUMBER
from itertools import compress, pairwise
from opcode import EXTENDED_ARG, opname
from types import CodeType
from typing import Any, NamedTuple

# `co_positions` yields tuples of this type.
type Position = tuple[int | None, int | None, int | None, int | None]

OPERATOR_NAMES = frozenset({"BINARY_OP", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "LOAD_SMALL_INT"})
FUTURE_ANNOTATIONS_FLAG = 0x1000000
# An evaluator is a function that the compiler generates to compute annotations, the value of a type alias or
# the bound of a type parameter lazily. An evaluator has no source of its own, so the statement `type _ =
# EXPRESSION` is stored, for which the compiler generates an equivalent function.
EVALUATOR_PREFIX = "type _ = "


class ForeignBytecodeError(Exception):
    """The bytecode is for another Python version, so the pickle needs a `RecompilingUnpickler`."""


class CodeSource(NamedTuple):
    """The input for recompiling a function.

    The fields are stored by position, so a new field must be added last and must have a default.
    """

    filename: str
    qualified_name: str
    first_line: int
    flags: int
    free_variables: tuple[str, ...]
    # `text` is the source of this one function, not of its file. `text` is empty if there is no source, as
    # for generated code.
    text: str


def load_code(magic_number: bytes, marshalled: bytes, source_fields: tuple[Any, ...]) -> CodeType:
    """Unmarshal a code object. `source_fields` is a `CodeSource`, which only `RecompilingUnpickler` reads."""
    if magic_number != MAGIC_NUMBER:
        raise ForeignBytecodeError
    code: CodeType = marshal.loads(marshalled)
    return code


def reduce_code(code: CodeType) -> tuple[Any, ...]:
    source = _get_verified_source(code, code.co_filename, code.co_qualname)
    return load_code, (MAGIC_NUMBER, marshal.dumps(code), tuple(source))


def iter_code_objects(roots: Iterable[CodeType]) -> Iterator[CodeType]:
    """Yield each of `roots`, and the code of the functions and classes that are nested in it at any depth."""
    for code in roots:
        yield code
        yield from iter_code_objects([constant for constant in code.co_consts if type(constant) is CodeType])


def iter_instructions(code: CodeType) -> Iterator[tuple[str, int]]:
    """Yield the operation name and the numeric argument of each instruction of `code`.

    `dis.get_instructions` is over ten times as slow.
    """
    high_bits = 0
    bytecode = code.co_code
    opcodes = bytecode[::2]
    # `compress` drops the inline caches, whose opcode is 0.
    for opcode, low_bits in compress(zip(opcodes, bytecode[1::2], strict=True), opcodes):
        if opcode == EXTENDED_ARG:
            high_bits = (high_bits | low_bits) << 8
        else:
            yield opname[opcode], high_bits | low_bits
            high_bits = 0


def find_definition(file_text: str, name: str, first_line: int, positions: Iterable[Position]) -> str:
    """Return the text of function `name` at `first_line` of `file_text`, or an empty string.

    `positions` are those of the function's instructions, and distinguish lambdas on the same line.
    """
    candidates = _index_definitions(file_text).get((name, first_line))
    if not candidates:
        return ""
    node = candidates[0]
    if isinstance(node, ast.expr):
        spans = [
            ((line, column), (end_line, end_column))
            for line, end_line, column, end_column in positions
            if line and end_line and column is not None and end_column
        ]
        node = max(candidates, key=lambda candidate: _rank_expression(candidate, spans))
        if name != "<lambda>":
            return f"{EVALUATOR_PREFIX}{ast.unparse(node)}"
        return f"({ast.get_source_segment(file_text, node)})"
    return "\n".join(file_text.split("\n")[first_line - 1 : node.end_lineno])


def compile_source(source: CodeSource) -> CodeType:
    """Compile `source.text` with its original free variables. No statement is executed."""
    is_indented = source.text[0].isspace()
    parsed: Any = ast.parse(f"if 1:\n{source.text}" if is_indented else source.text).body[0]
    if is_indented:
        definition = ast.increment_lineno(parsed.body[0], source.first_line - 2)
    else:
        definition = ast.increment_lineno(parsed, source.first_line - 1)
    *scopes, name = source.qualified_name.split(".")
    is_evaluator = isinstance(definition, ast.TypeAlias)
    name = name if is_evaluator else getattr(definition, "name", name)
    # The enclosing class determines name mangling. The enclosing function declares the free variables.
    classes = [
        outer for outer, inner in pairwise([*scopes, name]) if outer.isidentifier() and inner != "<locals>"
    ]
    is_global = name.isidentifier() and name not in source.free_variables
    outer_header = f"class {classes[-1]}" if classes else "def _()"
    declaration = f"global {name}" if is_global else "pass"
    tree: Any = ast.parse(
        f"{outer_header}:\n def enclosing({', '.join(source.free_variables)}):\n  {declaration}"
    )
    # `depth` counts the code objects between the module and the result: those of `outer_header`, `enclosing`
    # and `definition`. The compiler adds one more if `definition` has type parameters.
    depth = 4 if getattr(definition, "type_params", None) else 3
    # An evaluator with the free variable `__classdict__` resolves names in a class body.
    if is_evaluator and "__classdict__" in source.free_variables:
        definition = ast.copy_location(ast.ClassDef(tree.body[0].name, body=[definition]), definition)
        depth += 1
    tree.body[0].body[0].body.append(definition)
    flags = source.flags & FUTURE_ANNOTATIONS_FLAG
    code: CodeType = compile(tree, source.filename, "exec", flags, dont_inherit=True)
    for _ in range(depth):
        code = _get_last_nested_code(code)
    if code.co_freevars != source.free_variables:
        raise SyntaxError(f"the free variables of {source.qualified_name} differ in this Python version")
    # The evaluator of a type alias names its first parameter `.format`, but `__annotate__` names it `format`.
    if name == "__annotate__":
        code = code.replace(co_varnames=("format", *code.co_varnames[1:]))
    return code.replace(co_name=name, co_qualname=source.qualified_name)


def _get_last_nested_code(code: CodeType) -> CodeType:
    """Return the last code object among the constants of `code`, which is that of the nested definition.

    The code of decorators, defaults and annotations precedes the code of their definition.
    """
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]


@lru_cache(maxsize=1024)
def _get_verified_source(code: CodeType, filename: str, qualified_name: str) -> CodeSource:
    """Return the source of `code`, with empty text unless the text compiles to equivalent code.

    Equality of code objects ignores `filename` and `qualified_name`, so the cache key includes them.
    """
    file_text = "".join(linecache.getlines(filename))
    text = find_definition(file_text, code.co_name, code.co_firstlineno, code.co_positions())
    source = CodeSource(filename, qualified_name, code.co_firstlineno, code.co_flags, code.co_freevars, text)
    try:
        # The file may have been edited since `code` was compiled.
        is_current = bool(text) and _summarize_code(compile_source(source)) == _summarize_code(code)
    except SyntaxError:
        is_current = False
    return source if is_current else source._replace(text="")


def _summarize_code(code: CodeType) -> list[object]:
    """Return the names, constants and operators of `code`, for comparison with a recompiled function.

    The whole bytecode is not compared, because it can differ between a function that is compiled alone and
    the same function compiled with the rest of its file.
    """
    operators = [instruction for instruction in iter_instructions(code) if instruction[0] in OPERATOR_NAMES]
    constants = [_summarize_code(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return [code.co_names, code.co_varnames, constants, operators]


@lru_cache(maxsize=16)
def _index_definitions(file_text: str) -> dict[tuple[str, int], list[Any]]:
    """Index the functions in `file_text` by `co_name` and `co_firstlineno`."""
    try:
        tree = ast.parse(file_text)
    except SyntaxError:
        return {}
    index: dict[tuple[str, int], list[Any]] = {}
    for node in ast.walk(tree):
        if not isinstance(node, (ast.stmt, ast.Lambda, ast.type_param)):
            continue
        if isinstance(node, ast.Lambda):
            index.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            index[node.name, first_line] = [node]
        for name, line, expression in _iter_deferred_expressions(node):
            index.setdefault((name, line), []).append(expression)
    return index


def _iter_deferred_expressions(node: ast.AST) -> Iterator[tuple[str, int, ast.expr]]:
    """Yield the name, first line and returned expression of each evaluator that `node` compiles to."""
    match node:
        case ast.TypeAlias():
            yield node.name.id, node.lineno, node.value
            return
        case ast.TypeVar() | ast.ParamSpec() | ast.TypeVarTuple():
            for expression in filter(None, [getattr(node, "bound", None), node.default_value]):
                yield node.name, expression.lineno, expression
            return
        case ast.FunctionDef(args=args) | ast.AsyncFunctionDef(args=args):
            parameters = *args.args, *args.posonlyargs, args.vararg, *args.kwonlyargs, args.kwarg
            annotations = {parameter.arg: parameter.annotation for parameter in parameters if parameter}
            annotations["return"] = node.returns
        case ast.ClassDef():
            assignments = [child for child in node.body if isinstance(child, ast.AnnAssign) and child.simple]
            annotations = {ast.unparse(child.target): child.annotation for child in assignments}
        case _:
            return
    present = {name: annotation for name, annotation in annotations.items() if annotation}
    if not present:
        return
    result = ast.copy_location(ast.Dict(list(map(ast.Constant, present)), list(present.values())), node)
    for line in {node.lineno, *(decorator.lineno for decorator in node.decorator_list[:1])}:
        yield "__annotate__", line, result


def _rank_expression(node: Any, spans: Sequence[tuple[tuple[int, int], tuple[int, int]]]) -> tuple[int, int]:
    """Return a sort key: the number of `spans` inside the body of `node`, then the column of `node`.

    The column makes the innermost expression win a tie.
    """
    body = node.body if isinstance(node, ast.Lambda) else node
    start = body.lineno, body.col_offset
    end = body.end_lineno, body.end_col_offset
    return sum(start <= span_start and span_end <= end for span_start, span_end in spans), node.col_offset
