"""Code units: the source facts of a cell or a function, with the namespace that resolves its names."""

import ast
import builtins
import linecache
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from msgspec import Struct

from nbdag.analysis.attribute_paths import AttributePath
from nbdag.analysis.source_facts import CallSite, SourceFacts, collect_source_facts
from nbdag.core.module_classification import find_singleton_name, is_library_module_name, is_library_namespace
from nbdag.core.object_identity import get_object_id
from nbdag.serialization.bytecode import iter_code_objects
from nbdag.serialization.code_hash import compute_code_fingerprint
from nbdag.serialization.snapshot import is_small_scalar

# A cell may bind a variable to a library's object, as in `options = library.options`. The id of each such
# object maps to the object and its qualified name.
_library_aliases: dict[int, tuple[object, str]] = {}


class CodeUnit(Struct, frozen=True):
    """A cell or a function, with the namespace in which its global names are resolved."""

    facts: SourceFacts
    namespace: Mapping[str, Any]
    # For a function, these are the global and closure variables that it reads, and any other name is local.
    # For a cell, the field is None.
    global_names: Sequence[str] | None = None
    # This is the function's own `__globals__`. For a closure, `namespace` is a copy of that dictionary with
    # the closure variables added.
    function_globals: dict[str, Any] | None = None

    def resolve_library_name(self, path: AttributePath) -> str | None:
        """Return the qualified name of `path` if a library owns it, such as `numpy.random`."""
        if not path:
            return None
        path = (*self.facts.aliases.get(path[0], path[:1]), *path[1:])
        root = self.facts.imports.get(path[0])
        if root is None and (self.global_names is None or path[0] in self.global_names):
            if path[0] in self.namespace:
                value = self.namespace[path[0]]
                alias = _library_aliases.get(get_object_id(value))
                root = alias[1] if alias else get_library_qualified_name(value)
            elif hasattr(builtins, path[0]):
                root = f"builtins.{path[0]}"
        return ".".join((root, *path[1:])) if root and is_library_module_name(root) else None

    def record_library_aliases(self) -> None:
        """Add the variables that are bound to library objects to `_library_aliases`.

        A later mutation through such a variable is then recognized as a change to the library.
        """
        for name in self.facts.aliases.keys() & self.namespace.keys():
            if not is_small_scalar(value := self.namespace[name]) and (
                qualified_name := self.resolve_library_name((name,))
            ):
                _library_aliases[get_object_id(value)] = (
                    value,
                    get_library_qualified_name(value) or qualified_name,
                )
        record_imported_members(self.facts.imports.values())


def record_imported_members(qualified_names: Iterable[str]) -> None:
    """Add to `_library_aliases` each imported object that `get_library_qualified_name` cannot name.

    After `from sys import path`, for example, `qualified_names` has "sys.path". The value is an ordinary
    list, so only `_library_aliases` shows that the list belongs to `sys`.
    """
    for qualified_name in qualified_names:
        module_name, _, name = qualified_name.rpartition(".")
        value = getattr(sys.modules.get(module_name), "__dict__", {}).get(name)
        if not (is_small_scalar(value) or get_library_qualified_name(value)) and is_library_module_name(
            module_name
        ):
            _library_aliases[get_object_id(value)] = value, qualified_name


def iter_called_modules(code_units: Iterable[CodeUnit]) -> Iterator[str]:
    """Yield the libraries whose members or instances `code_units` call, or pass to a call."""
    for unit in code_units:
        paths = *(call.path for call in unit.facts.calls), *unit.facts.passed_paths
        for root in {path[0] for path in paths if path}:
            module_name = unit.resolve_library_name((root,)) or type(unit.namespace.get(root)).__module__
            if is_library_module_name(module_name):
                yield str(module_name)


def iter_function_code_units(functions: Iterable[FunctionType]) -> Iterator[CodeUnit]:
    for function in dict.fromkeys(functions):
        code = function.__code__
        if (
            code.co_names
            or code.co_freevars
            or any(isinstance(constant, str | CodeType) for constant in code.co_consts)
        ):
            cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
            closure = {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}
            namespace = function.__globals__ | closure if closure else function.__globals__
            names = *compute_code_fingerprint(code).global_names, *closure
            yield CodeUnit(_get_code_facts(code, code.co_filename), namespace, names, function.__globals__)


@lru_cache(maxsize=4096)
def _get_code_facts(code: CodeType, filename: str) -> SourceFacts:
    statements = parse_code_body(code)
    return (
        collect_source_facts(ast.Interactive(statements)) if statements else _infer_facts_from_bytecode(code)
    )


def parse_code_body(code: CodeType) -> list[ast.stmt]:
    """Return the statements of the function or module `code`, or [] if it has no source."""
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename)
    return _parse_top_level_function_body(code, lines) or _parse_function_bodies(
        _IdentityHashedLines(lines)
    ).get((code.co_name, code.co_firstlineno), [])


def _parse_top_level_function_body(code: CodeType, lines: list[str]) -> list[ast.stmt]:
    """Return the body of a top-level function without parsing the rest of its file."""
    if code.co_qualname.isidentifier():
        with suppress(SyntaxError, ValueError):
            match ast.parse(get_function_source(code, lines)).body:
                case [ast.FunctionDef() | ast.AsyncFunctionDef() as definition] if (
                    definition.name == code.co_name
                ):
                    return definition.body
    return []


def get_function_source(code: CodeType, lines: list[str]) -> str:
    """Return the `lines` of the function `code`, up to the line of its last instruction."""
    last_line_number = max(filter(None, map(itemgetter(1), code.co_positions())), default=0)
    return "".join(lines[code.co_firstlineno - 1 : last_line_number])


class _IdentityHashedLines:
    """A file's lines, hashed by identity: hashing the text for each function would be quadratic."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines

    def __hash__(self) -> int:
        return id(self.lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _IdentityHashedLines) and other.lines is self.lines


@lru_cache(maxsize=64)
def _parse_function_bodies(file: _IdentityHashedLines) -> dict[tuple[str, int], list[ast.stmt]]:
    """Return the function bodies in `file`, by function name and first line number.

    The bodies of lambdas that start on the same line are concatenated into one entry.
    """
    text = "".join(file.lines)
    try:
        tree = ast.parse(text)
    except SyntaxError, ValueError:
        return {}
    bodies = {("<module>", 1): tree.body}
    pending = list[ast.AST](tree.body)
    has_lambda = "lambda" in text
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Lambda):
            bodies.setdefault(("<lambda>", node.lineno), []).append(ast.Return(node.body))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            bodies[node.name, min(header.lineno for header in (node, *node.decorator_list))] = node.body
        pending += [
            child for child in ast.iter_child_nodes(node) if has_lambda or not isinstance(child, ast.expr)
        ]
    return bodies


def _infer_facts_from_bytecode(code: CodeType) -> SourceFacts:
    """Return conservative facts for `code`, whose source is unavailable.

    Each global that `code` reads counts as called, both alone and with each attribute name in the bytecode.
    """
    facts = SourceFacts()
    for nested_code in iter_code_objects([code]):
        facts.string_literals += [constant for constant in nested_code.co_consts if isinstance(constant, str)]
        facts.attributes.update(nested_code.co_names)
    roots = *compute_code_fingerprint(code).global_names, *code.co_freevars
    paths = [
        (root, *attribute) for root in roots for attribute in [(), *zip(facts.attributes.difference(roots))]
    ]
    facts.calls += [CallSite(path) for path in paths]
    facts.imported_modules += sorted(facts.attributes)
    return facts


def get_library_qualified_name(value: Any) -> str | None:
    """Return the qualified name of `value` if it is a library's module, function, class or singleton."""
    if isinstance(value, ModuleType):
        return value.__name__ if is_library_namespace(vars(value)) else None
    if isinstance(value, BuiltinFunctionType | MethodType) and not isinstance(
        getattr(value, "__self__", None),
        ModuleType | None,  # A function of Boost.Python has no `__self__`.
    ):
        owner = get_library_qualified_name(value.__self__)
        return owner and f"{owner}.{value.__name__}"
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        return f"{value.__module__}.{value.__name__}" if is_library_module_name(value.__module__) else None
    module = type(value).__module__
    # `logging` keeps every logger in a global table, so an instance of one of its classes counts as the
    # library's own object.
    if module == "logging":
        return f"logging.{type(value).__name__}"
    name = find_singleton_name(value) if module != "builtins" and is_library_module_name(module) else None
    return name and f"{module}.{name}"
