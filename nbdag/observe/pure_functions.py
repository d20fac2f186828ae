"""Prove from its bytecode that a library's function can reach no global state of its library."""

import builtins
from types import FunctionType, ModuleType

from nbdag.observe.extension_points import get_library_traits
from nbdag.serialization.bytecode import iter_code_objects, iter_instructions
from nbdag.serialization.snapshot import is_small_scalar

IMPURE_OPERATIONS = frozenset({"DELETE_ATTR", "DELETE_GLOBAL", "IMPORT_NAME", "STORE_ATTR", "STORE_GLOBAL"})
IMPURE_BUILTINS = frozenset({"__import__", "delattr", "eval", "exec", "globals", "open", "setattr", "vars"})
PURE_STDLIB_PACKAGES = frozenset({"cmath", "itertools", "math"})


def is_pure_function(function: object) -> bool:
    """Return whether `function` is a Python function that refers to nothing in which it could keep state.

    It may refer to scalars, exception classes, most builtins, stateless packages and other such functions.
    """
    functions = [function]
    for current in functions:  # The loop appends the callees to `functions`.
        if type(current) is not FunctionType or current.__closure__ or vars(current):
            return False
        referents = [*(current.__defaults__ or ()), *(current.__kwdefaults__ or {}).values()]
        for code in iter_code_objects([current.__code__]):
            for operation, argument in iter_instructions(code):
                if operation in IMPURE_OPERATIONS:
                    return False
                if operation != "LOAD_GLOBAL":
                    continue
                if (name := code.co_names[argument >> 1]) in current.__globals__:
                    referents.append(current.__globals__[name])
                elif name in IMPURE_BUILTINS or name not in vars(builtins):
                    return False
        known_ids = set(map(id, functions))
        functions += (value for value in referents if id(value) not in known_ids and not _is_stateless(value))
    return True


def _is_stateless(value: object) -> bool:
    if type(value) is ModuleType:
        package = value.__name__.partition(".")[0]
        return package in PURE_STDLIB_PACKAGES or get_library_traits(package).is_stateless
    return is_small_scalar(value) or (type(value) is type and issubclass(value, BaseException))
