"""Record how a Python program configures libraries before it runs a `Dag`.

The program's statements are analysed like those of a notebook cell, and are entered in `configuration_log`.
"""

import ast
import linecache
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType

from nbdag.analysis.attribute_paths import get_attribute_path
from nbdag.analysis.source_facts import SourceFacts, collect_source_facts
from nbdag.core.reasons.observation import CalledConfigurationFunction
from nbdag.observe import audit_hooks
from nbdag.observe.code_units import CodeUnit, iter_function_code_units, parse_code_body
from nbdag.observe.configuration_effects import find_configuration_effects
from nbdag.observe.configuration_log import (
    ConfigurationEffect,
    configuration_readers,
    get_top_level_package,
    record_configuration_effects,
    record_user_imports,
)
from nbdag.observe.context import ObservationContext
from nbdag.observe.module_configuration import iter_top_level_imports
from nbdag.observe.probable_setters import iter_probable_setters
from nbdag.observe.reachable_functions import find_reachable_functions
from nbdag.serialization.code_hash import iter_global_names
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot_cache import take_snapshot

# The items are a simple statement and the conditions that decide whether it runs.
type GuardedStatement = tuple[ast.stmt, tuple[ast.AST, ...]]
DEFINITION_NODE_TYPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
BLOCK_NODE_TYPES = ast.stmt, ast.ExceptHandler, ast.match_case
ANY_PACKAGE = "*"


@contextmanager
def track_program_configuration(frames: Iterable[FrameType]) -> Iterator[None]:
    """Make a program's library configuration an input of the tasks that run inside the `with` block.

    `frames` are the program's stack frames, whose source is searched for statements that configure a library.
    """
    user_frames = [
        frame for frame in frames if audit_hooks.classify_source_file(frame.f_code.co_filename) == "user"
    ]
    for filename in dict.fromkeys(frame.f_code.co_filename for frame in user_frames):
        record_user_imports(iter_top_level_imports("".join(linecache.getlines(filename))))
    running_code_objects = {frame.f_code for frame in user_frames}
    readers = [
        _ProgramConfigurationReader(
            frame.f_code, {**frame.f_globals, **frame.f_locals}, running_code_objects
        ).record_effects
        for frame in user_frames
    ]
    configuration_readers.extend(readers)
    try:
        yield
    finally:
        for reader in readers:
            configuration_readers.remove(reader)


class _ProgramConfigurationReader:
    def __init__(
        self, code: CodeType, namespace: dict[str, object], running_code_objects: Collection[CodeType]
    ) -> None:
        self.code = code
        self.namespace = namespace
        self.running_code_objects = running_code_objects

    @cached_property
    def pending_names_by_package(self) -> dict[str, set[str]]:
        """The program's variables that `record_effects` has not analysed yet, by package.

        A variable that holds a library's member is listed under that library's package. A variable that holds
        a user function or a user module, which may configure any library, is listed under `ANY_PACKAGE`.
        """
        unit = CodeUnit(SourceFacts(), self.namespace)
        names_by_package = defaultdict(set)
        for name in {
            *_iter_top_level_global_names(self.code),
            *self.code.co_varnames,
        } & self.namespace.keys():
            if qualified_name := unit.resolve_library_name((name,)):
                names_by_package[get_top_level_package(qualified_name)].add(name)
            elif self._may_configure_library(self.namespace[name]):
                names_by_package[ANY_PACKAGE].add(name)
        return names_by_package

    def _may_configure_library(self, value: object) -> bool:
        is_helper = isinstance(value, FunctionType) and value.__code__ not in self.running_code_objects
        return is_helper or isinstance(value, ModuleType)

    def record_effects(self, packages: Collection[str]) -> None:
        code, namespace = self.code, self.namespace
        requested_packages = (*packages, ANY_PACKAGE) if set(packages) - {"builtins"} else packages
        names = {
            name for package in requested_packages for name in self.pending_names_by_package.pop(package, ())
        }
        if not names:
            return
        for statement, guards in _get_guarded_statements(code, code.co_filename):
            if names.isdisjoint(_find_loaded_names(statement)):
                continue
            unit = CodeUnit(_get_statement_facts(statement), namespace)
            context = ObservationContext(
                "", [unit, *iter_function_code_units(self._find_helper_functions(unit))], {}
            )
            effects = [*find_configuration_effects(context), *_iter_setter_effects(context, namespace)]
            if logged_effects := [
                effect._replace(source_text="") if guards else effect for effect in effects
            ]:
                nodes = statement, *guards
                value_digests = [
                    take_snapshot(value, None).digest
                    for node in nodes
                    for value in _iter_read_values(node, namespace)
                ]
                record_configuration_effects(
                    logged_effects,
                    compute_repr_digest(list(map(ast.dump, nodes)), value_digests),
                    context.known_strings,
                )

    def _find_helper_functions(self, unit: CodeUnit) -> list[FunctionType]:
        """Return the user functions that `unit` reaches through calls whose result is discarded.

        Return an empty list if one of those functions is currently running the `Dag`.
        """
        callees = (self.namespace.get(call.path[0]) for call in unit.facts.calls if call.is_result_discarded)
        functions = find_reachable_functions(callees, unit.facts.member_names, in_data=False)
        return (
            [] if any(function.__code__ in self.running_code_objects for function in functions) else functions
        )


def _iter_setter_effects(
    context: ObservationContext, namespace: Mapping[str, object]
) -> Iterator[ConfigurationEffect]:
    for name, _ in iter_probable_setters(context.code_units, namespace):
        yield ConfigurationEffect(get_top_level_package(name), CalledConfigurationFunction(name), False)


def _iter_top_level_global_names(code: CodeType) -> Iterator[str]:
    """Yield the global names that `code` uses outside its `def` and `class` statements.

    A module that the program imports, but uses only in its functions, is thus left out.
    """
    yield from iter_global_names(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant.co_name in ("<lambda>", "<genexpr>"):
            yield from _iter_top_level_global_names(constant)


@lru_cache(maxsize=64)
def _get_guarded_statements(code: CodeType, filename: str) -> list[GuardedStatement]:
    return list(_flatten_statements(parse_code_body(code), ()))


def _flatten_statements(body: Iterable[ast.AST], guards: tuple[ast.AST, ...]) -> Iterator[GuardedStatement]:
    for node in body:
        nodes = () if isinstance(node, DEFINITION_NODE_TYPES) else list(ast.iter_child_nodes(node))
        if nested_blocks := [child for child in nodes if isinstance(child, BLOCK_NODE_TYPES)]:
            conditions = [
                getattr(child, "context_expr", child)
                for child in nodes
                if not isinstance(child, BLOCK_NODE_TYPES)
            ]
            yield from (
                (ast.Return(condition), guards) for condition in conditions if isinstance(condition, ast.expr)
            )
            is_main_guard = isinstance(node, ast.If) and get_attribute_path(
                getattr(node.test, "left", node.test)
            ) == ("__name__",)
            yield from _flatten_statements(nested_blocks, guards if is_main_guard else (*guards, *conditions))
        elif nodes and isinstance(node, ast.stmt):
            yield node, guards


def _iter_read_values(node: ast.AST, namespace: Mapping[str, object]) -> Iterator[object]:
    """Yield the values of the variables that `node` reads. `settings["key"]` reads only that item."""
    match node:
        case ast.Subscript(ast.Name(name), ast.Constant(key), ast.Load()) if (
            type(dictionary := namespace.get(name)) is dict and key in dictionary
        ):
            yield dictionary[key]
        case ast.Name(name, ast.Load()):
            yield namespace.get(name)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _iter_read_values(child, namespace)


@lru_cache(maxsize=4096)
def _find_loaded_names(tree: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and type(node.ctx) is ast.Load]


@lru_cache(maxsize=4096)
def _get_statement_facts(statement: ast.stmt) -> SourceFacts:
    return collect_source_facts(ast.Interactive([statement]))
