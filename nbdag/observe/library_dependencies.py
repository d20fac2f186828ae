"""The packages that libraries imported or failed to import, and the data files that they opened.

A library may import a package that its metadata does not declare. It may also behave differently once a
missing module is installed, as Beautiful Soup then selects another parser. A library may keep what it has
read, so these dependencies are recorded for the whole process and not for one task.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from types import ModuleType

from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.module_classification import SITE_PACKAGES_PATH_SEGMENTS
from nbdag.core.search_path import list_installed_modules, list_search_path
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.execution_trace import LibraryFiles, get_library_module_name
from nbdag.observe.extension_points import get_all_library_traits
from nbdag.observe.files.signatures import WRITE_FLAGS

MAX_DATA_FILES_PER_PACKAGE = 100
MAX_SEARCHED_SUBMODULES = 50
MAX_SEARCHED_CHARACTERS = 10_000  # A module's imports are expected at the start of its file.
FROM_IMPORT_PATTERN = compile_lazily(r"(?m)^ *from +(\w+)[\w.]* +import\b")

# Each package maps to the top-level modules that it requested while they were not installed.
_requests_by_package: dict[str, set[str]] = {}
# Each package maps to the installed packages that it was the first to import.
_imports_by_package: dict[str, set[str]] = {}
# Each package maps to the opened files in its directory, other than Python code, relative to that directory.
# Each file maps to whether this process wrote it, in which case the file is a cache and not an input.
_data_files_by_package: dict[str, dict[str, bool]] = {}


def find_imported_packages(packages: frozenset[str], traced_files: LibraryFiles) -> frozenset[str]:
    """Return the packages that `packages` import.

    Python reports only the first import of a package, so the globals of those modules of `traced_files` that
    belong to `packages` are searched too.
    """
    return _find_global_packages(packages, traced_files).union(
        *(_imports_by_package.get(package, ()) for package in packages)
    )


@lru_cache(maxsize=64)
def _find_global_packages(packages: frozenset[str], traced_files: LibraryFiles) -> frozenset[str]:
    module_names = (name for name in traced_files.module_names if name.partition(".")[0] in packages)
    return frozenset().union(*map(_list_global_packages, module_names))


def find_constant_sources(packages: Iterable[str]) -> set[str]:
    """Return the packages from which those of `packages` that have no traits may have copied a constant."""
    traits = get_all_library_traits()
    unknown_packages = (
        name for name in packages if name not in traits and name not in sys.stdlib_module_names
    )
    return set().union(*map(_list_constant_sources, unknown_packages))


@cache
def _list_constant_sources(package: str) -> set[str]:
    """Return the packages that `package` or a direct submodule names in a `from` statement.

    A constant that such a statement copies shows no sign of its origin, so the source is searched.
    """
    module = sys.modules.get(package)
    submodules = (
        member
        for member in list(getattr(module, "__dict__", {}).values())
        if type(member) is ModuleType and str(vars(member).get("__name__")).startswith(f"{package}.")
    )
    names: set[str] = set()
    for member in (module, *islice(submodules, MAX_SEARCHED_SUBMODULES)):
        if (path := str(getattr(member, "__dict__", {}).get("__file__"))).endswith(".py"):
            with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
                names.update(FROM_IMPORT_PATTERN.findall(file.read(MAX_SEARCHED_CHARACTERS)))
    return names & sys.modules.keys()


@cache
def _list_global_packages(module_name: str) -> set[str]:
    """Return the top-level packages of the modules that are globals of the module `module_name`."""
    members = list(getattr(sys.modules.get(module_name), "__dict__", {}).values())
    return {
        str(vars(member).get("__name__")).partition(".")[0]
        for member in members
        if type(member) is ModuleType
    }


def list_data_files(package: str) -> list[str]:
    """Return the data files of `package` that this process has only read, relative to its directory."""
    files = _data_files_by_package.get(package, {}).copy()  # Another thread may open a file meanwhile.
    return [path for path, is_written in files.items() if not is_written]


def list_missing_imports(packages: Iterable[str]) -> list[str]:
    """Return the top-level modules that one of `packages` has failed to import in this process."""
    return [
        name
        for package in packages
        for name in _requests_by_package.get(package, ())
        if name not in sys.modules
    ]


def _on_import(arguments: EventArguments) -> None:
    name = arguments[0].partition(".")[0]
    if name in sys.modules or name in sys.stdlib_module_names:
        return
    if frame := audit_hooks.find_caller_frame():
        package = get_library_module_name(frame.f_globals.get("__file__") or "").partition(".")[0]
        is_installed = name in list_installed_modules(list_search_path())
        (_imports_by_package if is_installed else _requests_by_package).setdefault(package, set()).add(name)


def _on_open(arguments: EventArguments) -> None:
    path, _, flags = arguments
    if type(path) is not str or path.endswith(".py") or "__pycache__" in path:
        return
    for segment in SITE_PACKAGES_PATH_SEGMENTS:
        if segment in (rooted_path := os.sep + path):
            package, _, relative_path = os.path.normpath(rooted_path.rpartition(segment)[2]).partition(os.sep)
            files = _data_files_by_package.setdefault(package, {})
            if flags & WRITE_FLAGS:
                files[relative_path] = True
            elif relative_path and len(files) < MAX_DATA_FILES_PER_PACKAGE:
                files.setdefault(relative_path, False)


# Python raises the event "import" only for a module that is not imported yet.
LIBRARY_DEPENDENCY_LISTENERS: EventListeners = {"import": _on_import, "open": _on_open}


@cache
def observe_library_dependencies() -> None:
    """Observe libraries until the process exits, since tasks, restores and unpickling can all import."""
    audit_hooks.add_listeners([LIBRARY_DEPENDENCY_LISTENERS], patches_functions=False)
