"""Find and wrap the functions through which a library passes paths and queries directly to native code."""

import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from inspect import isroutine
from types import FunctionType, ModuleType

from nbdag.core.lazy_patterns import compile_lazily
from nbdag.observe import instrumentation
from nbdag.observe.extension_points import get_all_library_traits, get_library_traits

IO_FUNCTION_NAME_PATTERN = compile_lazily(
    r"(im)?(read|write)|load|open|parse|scan|save|sql|execute|query|connect|(from|to)_(csv|parq|quer)"
)


def has_unobservable_io(module_name: str) -> bool:
    """Return whether the package of `module_name` may open files without raising an audit event."""
    package = module_name.partition(".")[0]
    return package not in sys.stdlib_module_names and not get_library_traits(package).has_observable_io


def instrument_native_entry_points(module_names: Iterable[str]) -> None:
    for module_name in module_names:
        if isinstance(sys.modules.get(module_name), ModuleType) and has_unobservable_io(module_name):
            for owner, attribute in _find_entry_points(
                sys.modules[module_name], module_name.partition(".")[0]
            ):
                instrumentation.install_entry_point_wrapper(owner, attribute)


@lru_cache(maxsize=256)
def _find_entry_points(module: ModuleType, package: str) -> list[tuple[object, str]]:
    classes = [
        member
        for member in vars(module).values()
        if isinstance(member, type) and str(member.__module__).lstrip("_").startswith(package)
    ]
    return [
        (owner, name)
        for owner in (module, *classes)
        for name, member in vars(owner).items()
        if IO_FUNCTION_NAME_PATTERN.match(name)
        and _is_entry_point(member, package, is_method=owner is not module)
    ]


def _is_entry_point(member: object, package: str, *, is_method: bool) -> bool:
    if isinstance(member, FunctionType):
        return get_library_traits(package).forwards_to_native_code
    if isinstance(member, type | staticmethod | classmethod) or not callable(member):
        return False
    # The wrapper that replaces `member` is a plain function, which receives `self` and passes it on. `member`
    # must therefore be an instance method, which expects that argument.
    if is_method:
        return hasattr(type(member), "__get__") and "classmethod" not in type(member).__name__
    return isroutine(member) or type(member).__module__ == "nanobind"


def is_library_private_path(path: str) -> bool:
    """Return whether `path` is one of a library's caches or temporary files."""
    portable_path = path.replace(os.sep, "/")
    return any(
        traits.private_path_fragment and traits.private_path_fragment in portable_path
        for traits in get_all_library_traits().values()
    )
