"""Distinguishes user code from library code.

User code is fingerprinted by its content, and library code by the version of its package.
"""

import os
import sys
from collections.abc import Mapping
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

from nbdag.core.object_identity import get_object_id

IMMUTABLE_TYPE_FLAG = 1 << 8  # This is `Py_TPFLAGS_IMMUTABLETYPE`, which no `class` statement sets.
NBDAG_PATH_PREFIX = os.path.dirname(os.path.dirname(__file__)) + os.sep
STDLIB_PATH_PREFIX = os.path.dirname(os.__file__) + os.sep
SITE_PACKAGES_PATH_SEGMENTS = tuple(
    f"{os.sep}{directory}{os.sep}" for directory in ("site-packages", "dist-packages")
)


def is_library_file(path: str) -> bool:
    rooted_path = os.sep + path
    return (
        path.startswith((STDLIB_PATH_PREFIX, NBDAG_PATH_PREFIX, "<frozen "))
        or SITE_PACKAGES_PATH_SEGMENTS[0] in rooted_path
        or SITE_PACKAGES_PATH_SEGMENTS[1] in rooted_path
    )


def is_library_path(path: str) -> bool:
    """Return whether `path` is a library's file or directory, or is `site-packages` itself."""
    return is_library_file(path + os.sep)


def contains_libraries(directory: str) -> bool:
    """Return whether the absolute `directory` is an ancestor of a library directory on `sys.path`."""
    prefix = os.path.normpath(directory).rstrip(os.sep) + os.sep
    return any(str(entry).startswith(prefix) and is_library_path(str(entry)) for entry in sys.path)


def is_stdlib_file(path: str) -> bool:
    return (
        path.startswith(("<frozen ", STDLIB_PATH_PREFIX))
        and SITE_PACKAGES_PATH_SEGMENTS[0] not in path
        and SITE_PACKAGES_PATH_SEGMENTS[1] not in path
    )


def is_library_namespace(module_globals: Mapping[str, Any]) -> bool:
    """Return whether `module_globals` are the globals of an installed or standard module."""
    name = module_globals.get("__name__")
    if name == "__main__" or not isinstance(name, str):
        return False
    if isinstance(file := module_globals.get("__file__"), str):
        return is_library_file(file)
    if search_paths := list(module_globals.get("__path__") or ()):
        return is_library_file(f"{search_paths[0]}{os.sep}")
    package = sys.modules.get(name.partition(".")[0])
    if "." in name and package:  # compiled submodules have no file
        return is_library_namespace(vars(package))
    return name in sys.stdlib_module_names or module_globals.get("__spec__") is not None


def is_library_module_name(module_name: object) -> bool:
    if not isinstance(module_name, str):
        return True
    module = sys.modules.get(module_name) or sys.modules.get(module_name.partition(".")[0])
    if module is None:
        return not module_name.startswith("__")
    # An object in `sys.modules` that is not a real module, such as a mock, counts as user code.
    return isinstance(module, ModuleType) and _is_library_module(module)


@lru_cache(maxsize=1024)
def _is_library_module(module: ModuleType) -> bool:
    return is_library_namespace(vars(module))


def is_importable(definition: Any) -> bool:
    """Return whether the function or class `definition` is reachable by its qualified name."""
    member = sys.modules.get(definition.__module__)
    for attribute_name in definition.__qualname__.split("."):
        member = getattr(member, attribute_name, None)
    return member is definition


def get_mro_names(cls: type) -> list[tuple[str, str]]:
    """Return the top-level package and the name of `cls` and of each of its bases."""
    return [(str(base.__module__).lstrip("_").partition(".")[0], base.__name__) for base in cls.__mro__]


def find_singleton_name(instance: object) -> str | None:
    """Return the name of `instance` in the module of its class, such as "environ" in `os`, or None."""
    module = sys.modules.get(type(instance).__module__)
    if not isinstance(module, ModuleType):
        return None
    name = _get_singleton_names_by_id(module).get(get_object_id(instance))
    return name if name and vars(module).get(name) is instance else None


@cache
def _get_singleton_names_by_id(module: ModuleType) -> dict[int, str]:
    members = list(vars(module).items())
    return {
        get_object_id(value): name for name, value in members if type(value).__module__ == module.__name__
    }


def get_class_package(cls: type) -> str:
    """Return the top-level package of the module that defines `cls`."""
    return str(cls.__module__).partition(".")[0]
