"""Estimates from its syntax whether a cell is so quick that caching it would save nothing.

A statement is quick if it only inspects a value, or if it computes on small data. Data is small if it derives
from literals alone. Any call that this module does not recognize counts as slow.
"""

import ast
from collections.abc import Iterable

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import (
    get_argument_nodes,
    get_callee_name,
    get_callee_path,
)
from nbdag.export.cells.block import BUILTIN_NAMES, analyze_statements, collect_names
from nbdag.export.cells.figures import is_plotting_call
from nbdag.export.cells.kernel_rewrites import walk_top_level
from nbdag.export.cells.purity import DefinitionNode
from nbdag.export.imports import extract_imports
from nbdag.integrations import _export_names as library_names

MAX_SMALL_SIZE = 1000
MAX_CALL_DEPTH = 4
QUICK_BUILTINS = {*BUILTIN_NAMES, "display"} - {"open", "input", "exec", "pow"}
BUILTIN_METHODS = {name for cls in (str, list, dict, set) for name in dir(cls)} - {"get", "encode"}
QUICK_PACKAGES = (
    "collections",
    "dataclasses",
    "datetime",
    "decimal",
    "fractions",
    "math",
    "operator",
    "random",
    "re",
    "sys",
    "typing",
)
SLOW_NODE_TYPES = (ast.While, ast.Await, ast.AsyncFor, ast.AsyncWith)
SLOW_VERBS = ("load", "download", "query", "cross_validate", "cluster", "train", "save")


class CostEstimator:
    def __init__(self) -> None:
        self.packages_by_name: dict[str, str] = {}
        self.bound_names: set[str] = set()
        self.large_names: set[str] = set()  # These variables may hold large data or a slow function.
        self.is_seeded = False
        self.file_variables: set[str] = set()  # These variables hold a file that `open` returned.
        # `definitions` maps a name to its `def` or `class` statement, or, after `f = g`, maps "f" to the node
        # `g`.
        self.definitions: dict[str, DefinitionNode | ast.Name] = {}

    def find_slow_statements(self, statements: Iterable[ast.stmt]) -> list[ast.stmt]:
        """Return those of `statements` that may be slow. Call this for each cell, in notebook order."""
        slow_statements = []
        for statement in statements:
            if imports := extract_imports(statement):
                self.packages_by_name |= {imported.bound_name: imported.package for imported in imports}
                continue
            names = analyze_statements(statement)
            self._record_files_and_definitions(statement, names.writes)
            self.is_seeded = self.is_seeded or any(map(is_seed_call, ast.walk(statement)))
            if self._uses_only_small_data(statement):
                self.large_names -= names.definite_writes.keys()
            else:
                self.large_names.update(names.writes, names.mutated_names - self.packages_by_name.keys())
                if not isinstance(statement, DefinitionNode) and not self._only_inspects(statement):
                    slow_statements.append(statement)
            self.bound_names.update(names.writes)
        return slow_statements

    def _record_files_and_definitions(self, statement: ast.stmt, bound_names: Iterable[str]) -> None:
        for name in bound_names:
            self.file_variables.discard(name)
            self.definitions.pop(name, None)
        match statement:
            case ast.FunctionDef() | ast.ClassDef():
                self.definitions[statement.name] = statement
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name() as function):
                self.definitions[name] = function
        for node in walk_top_level(statement):
            match node:
                case ast.Assign(
                    targets=[ast.Name(id=name)], value=ast.Call(func=ast.Name(id="open"))
                ) | ast.withitem(ast.Call(func=ast.Name(id="open")), ast.Name(id=name)):
                    self.file_variables.add(name)

    def _is_simple_function(self, name: str, callers: frozenset[str] = frozenset()) -> bool:
        """Return whether `name` has no loop statement or recursion, and calls only quick, pure functions.

        `callers` are the notebook's functions through which `name` is called.
        """
        if not (definition := self.definitions.get(name)):
            is_builtin = name in QUICK_BUILTINS and name not in self.bound_names
            return is_builtin or self.packages_by_name.get(name) in (*QUICK_PACKAGES, "itertools")
        if name in callers or len(callers) > MAX_CALL_DEPTH:
            return False
        if isinstance(definition, ast.Name):
            return self._is_simple_function(definition.id, callers | {name})
        bodies: list[ast.stmt] = [definition]
        if isinstance(definition, ast.ClassDef):
            bodies = [node for node in definition.body if getattr(node, "name", "") == "__init__"]
        nodes = [node for body in bodies for node in ast.walk(body)]
        paths = [get_callee_path(node) for node in nodes if isinstance(node, ast.Call)]
        return not any(isinstance(node, (ast.For, ast.MatMult, *SLOW_NODE_TYPES)) for node in nodes) and all(
            (len(path) > 1 and path[-1] in BUILTIN_METHODS and path[0] not in self.packages_by_name)
            or self._is_simple_function(path[0], callers | {name})
            for path in paths
        )

    def _uses_only_small_data(self, statement: ast.stmt) -> bool:
        names = analyze_statements(statement)
        free_names = set(names.reads).union(*names.call_time_globals.values())
        is_recursive = isinstance(statement, ast.FunctionDef) and statement.name in collect_names(statement)
        # A name in `names.reads` that no earlier statement bound must come from a star import, so its cost is
        # unknown. This check does not use `free_names`, because a function's body may read a global that only
        # a later cell binds.
        has_unknown_name = any(
            name not in self.bound_names and name not in self.packages_by_name and name not in QUICK_BUILTINS
            for name in names.reads
        )
        if is_recursive or has_unknown_name or not self.large_names.isdisjoint(free_names):
            return False
        if isinstance(statement, ast.Assign) and _is_large_number(statement.value):
            return False
        calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
        return _has_few_loops(statement, 2) and all(map(self._is_quick_on_small_data, calls))

    def _is_quick_on_small_data(self, call: ast.Call) -> bool:
        if is_seed_call(call):
            return True
        path = get_callee_path(call)
        package = self.packages_by_name.get(path[0])
        sizes = (item.value for item in call.keywords if library_names.SIZE_KEYWORD.matches(item.arg or ""))
        if (
            is_plotting_call(call)
            or (package != "datetime" and any(map(_is_large_number, [*call.args, *sizes])))
            or any(library_names.TASK_VERBS[verb].matches(path[-1]) for verb in SLOW_VERBS)
            or name_patterns.FILE_READ.matches(path[-1])
        ):
            return False
        # A cell that draws unseeded random numbers or reads the clock counts as slow, so that it becomes a
        # task and is cached. Otherwise its values would differ after each restart, and the tasks that read
        # them would run again.
        is_unseeded_draw = not self.is_seeded and any(map(name_patterns.RANDOM_DRAW.matches, path))
        if is_unseeded_draw or path[-1] in ("now", "today"):
            return False
        if package is None:
            return path[0] not in BUILTIN_NAMES or path[0] in QUICK_BUILTINS
        return (
            package in QUICK_PACKAGES
            or library_names.ARRAY_PACKAGE.matches(package)
            or self._is_estimator(call)
        )

    def _only_inspects(self, statement: ast.stmt) -> bool:
        """Return whether `statement` only selects, wraps or summarizes values, as `data.head()` does.

        Such a statement counts as quick even if the values are large.
        """
        is_bound = bool(analyze_statements(statement).writes)
        return _has_few_loops(statement, 1) and all(
            self._is_inspection_call(node, is_bound)
            if isinstance(node, ast.Call)
            else not isinstance(node, ast.MatMult)
            for node in ast.walk(statement)
        )

    def _is_inspection_call(self, call: ast.Call, is_bound: bool) -> bool:
        path = get_callee_path(call)
        if is_plotting_call(call) or path == ("range",) or any(map(_is_large_number, call.args)):
            return False
        if path == ("open",) or path[0] in self.file_variables:
            return True
        if len(path) == 1 and path[0] in self.definitions:
            has_literal_arguments = collect_names(call) == {path[0]}
            return (has_literal_arguments or not is_bound) and self._is_simple_function(path[0])
        if len(path) == 1 and path[0] not in self.packages_by_name:
            return path[0] in QUICK_BUILTINS - {"next", "eval"} and path[0] not in self.bound_names
        return (
            self._is_estimator(call)
            or library_names.TRIVIAL_CALL.matches(path[-1])
            or (path[-1] in BUILTIN_METHODS and path[0] not in self.packages_by_name)
            or (not is_bound and library_names.INSPECTION_CALL.matches(path[-1]))
        )

    def _is_estimator(self, call: ast.Call) -> bool:
        package = self.packages_by_name.get(get_callee_path(call)[0], "")
        is_constructor = get_callee_name(call)[:1].isupper() or get_callee_name(call) == "make_pipeline"
        return is_constructor and library_names.ESTIMATOR_PACKAGE.matches(package)


def is_seed_call(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or not get_argument_nodes(node):
        return False
    return any(
        pattern.matches(get_callee_name(node))
        for pattern in (name_patterns.SEED, library_names.GENERATOR_FACTORY)
    )


def _has_few_loops(statement: ast.stmt, max_loop_count: int) -> bool:
    nodes = list(ast.walk(statement))
    loop_count = sum(isinstance(node, ast.For | ast.comprehension) for node in nodes)
    return loop_count <= max_loop_count and not any(isinstance(node, SLOW_NODE_TYPES) for node in nodes)


def _is_large_number(expression: ast.expr) -> bool:
    """Return whether `expression` may be a size above `MAX_SMALL_SIZE`, as `10**6` or `(5000, 3)` is."""
    match expression:
        case ast.Constant(value=int(value) | float(value)):
            return value > MAX_SMALL_SIZE
        case ast.BinOp(left=ast.Constant(value=int()), op=ast.Pow() | ast.LShift()):
            return True
        case ast.BinOp(left=ast.Constant(value=int(left)), right=ast.Constant(value=int(right))):
            return left * right > MAX_SMALL_SIZE
        case ast.BinOp(left=left_operand, right=right_operand):
            return _is_large_number(right_operand) or (
                isinstance(left_operand, ast.Constant) and _is_large_number(left_operand)
            )
        case ast.Tuple(elts=elements):
            return any(map(_is_large_number, elements))
    return False
