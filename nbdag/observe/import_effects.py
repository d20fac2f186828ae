"""Find the libraries that importing an installed module may change, as seaborn adds colormaps to matplotlib.

The module's source is searched without importing it, since the import statement may have been deleted. The
search is slow, so it is used only if the user's imports differ from those of a stored result, or to prepare a
worker.
"""

import ast
import os
import sys
import warnings
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from nbdag.analysis import name_patterns
from nbdag.analysis.source_facts import collect_source_facts
from nbdag.core.search_path import list_search_path
from nbdag.observe.code_units import CodeUnit
from nbdag.observe.configuration_effects import find_assignment_effects
from nbdag.observe.configuration_log import INTERPRETER_PACKAGES, get_top_level_package, user_imports
from nbdag.observe.extension_points import get_all_library_traits, get_library_traits
from nbdag.observe.module_configuration import TOP_LEVEL_PATCH_PATTERN
from nbdag.observe.trace_skip_policy import RUNTIME_MODULES

# A function with this prefix is assumed to run on import, because another file of its package may call it.
REGISTRATION_PREFIX = "register"
MAX_SEARCHED_FILES = 100
MAX_PARSED_CHARACTERS = 500_000
# Every task uses these packages, and libraries assign to their members only for their own needs.
IGNORED_PACKAGES = RUNTIME_MODULES.union(INTERPRETER_PACKAGES)


def list_extending_imports(packages: Collection[str]) -> list[str]:
    """Return the modules in `user_imports` that may change one of `packages`."""
    return [name for name in user_imports if not find_extended_packages(name).isdisjoint(packages)]


@cache
def find_extended_packages(module_name: str) -> frozenset[str]:
    """Return the top-level packages that importing `module_name` may change.

    The module's own package is included only if `module_name` is a submodule that changes another module of
    that package, as `sklearn.experimental.enable_iterative_imputer` does. Of a package that has traits, only
    the named submodule is searched, because the traits declare what the rest of the package changes.
    """
    package, *submodule_names = module_name.split(".")
    extended_packages = set(get_library_traits(package).extended_packages)
    if not (root := _find_installed_package(package)):
        return frozenset(extended_packages)
    if submodule_names:
        base = root.joinpath(*submodule_names)
        for path in filter(Path.is_file, (base / "__init__.py", base.with_suffix(".py"))):
            extended_packages.update(_iter_changed_packages(_read_candidate_source(path), package))
    if package not in get_all_library_traits():
        parsed_length = 0
        for path in islice(_iter_source_files(root), MAX_SEARCHED_FILES):
            source_text = _read_candidate_source(path)
            if parsed_length + len(source_text) <= MAX_PARSED_CHARACTERS:
                parsed_length += len(source_text)
                extended_packages |= set(_iter_changed_packages(source_text, package)) - {package}
    return frozenset(extended_packages)


def _find_installed_package(package: str) -> Path | None:
    for listing in list_search_path():
        for name in (package, f"{package}.py"):
            if name in listing.entry_names:
                return Path(listing.path, name)
    return None


def _iter_source_files(root: Path) -> Iterator[Path]:
    """Yield the Python files at or below `root` in breadth-first order, without those of tests."""
    pending = [root]
    for path in pending:
        if path.suffix == ".py":
            yield path
        elif path.name.isidentifier() and not path.name.startswith(("test", "__")) and path.is_dir():
            pending += (path / name for name in sorted(os.listdir(path)))


def _read_candidate_source(path: Path) -> str:
    """Return the text of `path` if its top level may have a statement with an effect, and otherwise ""."""
    source_text = path.read_text(encoding="utf-8", errors="replace") if os.access(path, os.R_OK) else ""
    is_candidate = f"def {REGISTRATION_PREFIX}" in source_text or TOP_LEVEL_PATCH_PATTERN.search(source_text)
    return source_text if is_candidate else ""


def _iter_changed_packages(source_text: str, package: str) -> Iterator[str]:
    """Yield the packages that are changed by the top level of `source_text`, which is a file of `package`.

    A package is changed by an assignment to one of its members. A third-party package is also changed by a
    call whose result is discarded, or whose function is named like a setter.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            statements = _select_executed_statements(ast.parse(source_text))
    except SyntaxError, ValueError:
        return
    tree = ast.Interactive(statements)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            node.module, node.level = package, 0
    unit = CodeUnit(collect_source_facts(tree), {})
    for effect in find_assignment_effects(unit):
        if effect.package not in IGNORED_PACKAGES:
            yield effect.package
    for call in unit.facts.calls:
        if call.is_result_discarded or name_patterns.LIBRARY_SETTER.matches(call.path[-1]):
            callee_package = get_top_level_package(unit.resolve_library_name(call.path) or "")
            if callee_package and callee_package.partition(".")[0] not in sys.stdlib_module_names:
                yield callee_package


def _select_executed_statements(tree: ast.Module) -> list[ast.stmt]:
    """Return the statements of `tree` that run on import, and the top-level functions that those name."""
    functions: dict[str, ast.stmt] = {}
    statements: list[ast.stmt] = []
    for statement in tree.body:
        match statement:
            case ast.FunctionDef(name) if name.startswith(REGISTRATION_PREFIX):
                statements.append(statement)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                functions[name] = statement
                statements += map(_wrap_decorator, statement.decorator_list)
            case ast.ClassDef():
                statements += map(_wrap_decorator, statement.decorator_list)
            case ast.If(test) if "__main__" in ast.unparse(test):
                pass
            case _:
                statements.append(statement)
    for statement in statements:  # The loop appends the called functions to `statements`.
        for node in ast.walk(statement):
            match node:
                case ast.Call(ast.Name(name)) if name in functions:
                    statements.append(functions.pop(name))
    return statements


def _wrap_decorator(decorator: ast.expr) -> ast.stmt:
    """Return a statement that calls `decorator` and uses the result, as applying the decorator does."""
    return ast.Return(ast.Call(decorator))
