"""Find the code with which a module configures a library on import, or a script does under `%run`."""

import ast
import linecache
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct, json

from nbdag.analysis.source_facts import collect_source_facts
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.module_classification import is_library_module_name
from nbdag.observe.code_units import CodeUnit, iter_function_code_units
from nbdag.observe.reachable_functions import find_called_functions
from nbdag.serialization.code_hash import compute_code_fingerprint
from nbdag.serialization.digest_cache import compute_repr_digest

# This pattern matches unindented lines such as `@register_accessor`, `library.configure(...)`,
# `library.option = 1` and `set_up()`, and the start of a block that may hold such statements. Only the
# modules whose source has such a line are parsed.
TOP_LEVEL_PATCH_PATTERN = compile_lazily(
    r"^(@.*register|\w+\.[\w.]+ *[=(\[]|\w+\(|(if|for|try|with)\b(?!.*(__main__|TYPE_CHECKING)))",
    re.MULTILINE,
)
# The groups of this pattern are the module after `from`, if any, and the names after `import`.
TOP_LEVEL_IMPORT_PATTERN = compile_lazily(r"^(?:from +([\w.]+) +)?import +(\([^)]*|[\w., ]+)", re.MULTILINE)
SCRIPT_SUFFIXES = ".py", ".ipy", ".ipynb"
MAGIC_LINE_PATTERN = r"(?m)^( *)(%+[a-z]|![^=]).*"


class TopLevelCode(Struct, frozen=True):
    code_units: list[CodeUnit]
    digest: str  # The digest omits the functions and classes that the top-level statements do not call.


class UserModuleScanner:
    def __init__(self) -> None:
        self.module_count = 0
        self.scanned_modules = {"__main__", "__mp_main__"}  # `multiprocessing` adds the second name.
        # For example, the user's package `tools` has the prefix "tools.".
        self.user_package_prefixes: tuple[str, ...] = ()

    def scan_new_modules(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the source text and the namespace of each new user module."""
        if self.module_count == len(sys.modules):
            return
        self.module_count = len(sys.modules)
        new_modules = sys.modules.keys() - self.scanned_modules
        self.scanned_modules |= new_modules
        self.user_package_prefixes += tuple(
            f"{name}." for name in new_modules if "." not in name and not is_library_module_name(name)
        )
        prefixes = self.user_package_prefixes
        for name in sorted(name for name in new_modules if prefixes and f"{name}.".startswith(prefixes)):
            namespace = getattr(sys.modules[name], "__dict__", {})
            yield "".join(linecache.getlines(namespace.get("__file__") or "")), namespace


def analyze_module(source_text: str, namespace: Mapping[str, Any]) -> TopLevelCode | None:
    """Return the top-level code of a user module, or None if that code cannot configure a library."""
    if TOP_LEVEL_PATCH_PATTERN.search(source_text):
        with suppress(SyntaxError):
            return _analyze_top_level(ast.parse(source_text), namespace)
    return None


def iter_top_level_imports(source_text: str) -> Iterator[str]:
    """Yield the loaded modules that the unindented import statements of `source_text` name."""
    for parent, names in TOP_LEVEL_IMPORT_PATTERN.findall(source_text):
        prefix = f"{parent}." if parent else ""
        words = re.findall(r"(?<![\w.])(?<!\bas )[\w.]+", names)
        yield from filter(sys.modules.__contains__, (parent, *(prefix + word for word in words)))


def analyze_script(command_line: str, namespace: Mapping[str, Any]) -> TopLevelCode | None:
    """Return the top-level code of the script or notebook that `%run` executed with `command_line`."""
    words = (word.strip("'\"") for word in command_line.split())
    paths = (path for word in words for path in (word, f"{word}.py") if path.endswith(SCRIPT_SUFFIXES))
    if not (path := next(filter(os.path.isfile, paths), None)):
        return None
    with suppress(SyntaxError, ValueError, OSError, KeyError), open(path, encoding="utf-8") as file:
        source_text = file.read()
        if path.endswith(".ipynb"):
            cells = (cell for cell in json.decode(source_text)["cells"] if cell["cell_type"] == "code")
            source_text = "\n".join("".join(cell["source"]) for cell in cells)
        return _analyze_top_level(ast.parse(re.sub(MAGIC_LINE_PATTERN, r"\1pass", source_text)), namespace)
    return None


def _analyze_top_level(tree: ast.Module, namespace: Mapping[str, Any]) -> TopLevelCode:
    """Return the statements of `tree` that may configure a library, and the user functions that they call."""
    statements = ast.Interactive(list(filter(_may_configure_on_import, tree.body)))
    unit = CodeUnit(collect_source_facts(statements), namespace)
    functions = find_called_functions(unit)
    digest = compute_repr_digest(
        ast.dump(statements), [compute_code_fingerprint(function.__code__).digest for function in functions]
    )
    return TopLevelCode([unit, *iter_function_code_units(functions)], digest)


def _may_configure_on_import(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return "__main__" not in ast.unparse(statement.test)
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return "register" in "".join(map(ast.unparse, statement.decorator_list))
    return not isinstance(statement, ast.Import | ast.ImportFrom)
