"""Select the statements of a cell that can affect given variables or packages.

A setup cell often configures a logger, opens a connection and sets display options. The logger's
configuration and the connection's session cannot be inspected, so each is identified by a digest of only the
statements that can affect it. An edit to the display options then invalidates no task that only uses the
connection.
"""

import ast
import builtins
from collections.abc import Collection, Mapping
from types import ModuleType

from msgspec import Struct

from nbdag.analysis.dynamic_names import iter_string_literals
from nbdag.analysis.magic_calls import IDENTIFIER_PATTERN
from nbdag.analysis.source_facts import collect_source_facts
from nbdag.core.module_classification import is_library_module_name
from nbdag.observe.code_units import CodeUnit
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot_cache import take_snapshot

# Code that uses one of these names can reach any variable or module without naming it.
REFLECTION_NAMES = frozenset({"*", "__import__", "eval", "exec", "globals", "locals", "vars"})


class RelatedStatements(Struct, frozen=True):
    code_digest: str
    names: set[str]  # The statements use these variables and top-level packages.
    string_literals: list[str]


def find_related_statements(
    tree: ast.Module, namespace: Mapping[str, object], root_names: Collection[str]
) -> RelatedStatements | None:
    """Describe the statements of `tree` that share a variable or a package, transitively, with `root_names`.

    A statement that uses a magic or the user's own code is always included. `tree` is a cell that has run in
    `namespace`. Return None if the whole cell must be assumed to be related.
    """
    unit = CodeUnit(collect_source_facts(tree), namespace)
    cell_names = _collect_names(tree, namespace)
    if unit.facts.analysis_error or cell_names & REFLECTION_NAMES or not cell_names.issuperset(root_names):
        return None
    statements = [node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    pending = {statement: _collect_names(statement, namespace) for statement in statements}
    related_names = set(root_names)
    for statement, names in pending.items():
        if "get_ipython" in names:  # A magic may name a variable, as `%sql engine` does.
            words = IDENTIFIER_PATTERN.findall(ast.unparse(statement))
            names.update(word for word in words if word in namespace)
        user_names = [name for name in names if _may_run_user_code(unit, name)]
        for name in user_names:
            names.update(take_snapshot(namespace[name], namespace).global_names)
        names.update([_get_package(unit, name) for name in names])
        if user_names or "get_ipython" in names:
            related_names |= names
    while selected := [statement for statement, names in pending.items() if names & related_names]:
        related_names.update(*map(pending.pop, selected))
    related = ast.Interactive([statement for statement in statements if statement not in pending])
    sources = list(map(ast.unparse, related.body))
    imports = sorted(item for item in unit.facts.imports.items() if item[0] in related_names)
    return RelatedStatements(
        compute_repr_digest(sources, imports), related_names, list(iter_string_literals(related))
    )


def _collect_names(tree: ast.AST, namespace: Mapping[str, object]) -> set[str]:
    """Return the names that `tree` reads or binds, without the ordinary built-in functions."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) if hasattr(builtins, name) and name not in namespace:
                names |= {name} & REFLECTION_NAMES
            case ast.Name(name) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
    return names


def _get_package(unit: CodeUnit, name: str) -> str:
    """Return the top-level package that `name` comes from, or `name` itself for another variable."""
    return (unit.facts.imports.get(name) or unit.resolve_library_name((name,)) or name).partition(".")[0]


def _may_run_user_code(unit: CodeUnit, name: str) -> bool:
    if name not in unit.namespace or unit.resolve_library_name((name,)):
        return False
    value = unit.namespace[name]
    return (
        callable(value) or isinstance(value, ModuleType) or not is_library_module_name(type(value).__module__)
    )
