"""Passes a task's changes to the globals of the user's own modules to the processes of downstream tasks."""

import logging
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

import cloudpickle

# A key is (module name, class name, member name). The class name is "" for a global of the module.
MemberKey = tuple[str, str, str]
INSTALLATION_PATHS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
CODE_TYPES = (ModuleType, property, staticmethod, classmethod, logging.Logger)


def read_module_state(dag_module_name: str) -> dict[MemberKey, tuple[Any, bytes]]:
    """Return the value and the pickle of each global and class attribute in the user's own modules.

    Functions, classes and `CODE_TYPES` are omitted. So is a value that cannot be pickled, such as an open
    connection: each process creates that value itself when it imports the module.
    """
    state = {}
    for module_name, class_name, owner in _iter_user_modules_and_classes(dag_module_name):
        for name, value in list(vars(owner).items()):
            if (
                not name.startswith(("__", "_abc_"))
                and not callable(value)
                and not isinstance(value, CODE_TYPES)
            ):
                with suppress(Exception):
                    state[module_name, class_name, name] = value, cloudpickle.dumps(value)
    return state


def find_module_changes(
    initial_state: dict[MemberKey, tuple[Any, bytes]], dag_module_name: str
) -> dict[MemberKey, tuple[bytes, bool]]:
    """Return the pickle of each changed member, and whether the member was mutated rather than rebound."""
    changes = {}
    for key, (value, data) in read_module_state(dag_module_name).items():
        initial_value, initial_data = initial_state.get(key, (None, b""))
        if data != initial_data:
            changes[key] = data, value is initial_value
    return changes


def apply_module_changes(changes: dict[MemberKey, tuple[bytes, bool]]) -> None:
    """Apply `changes` to the user's modules in this process.

    A member that was mutated is updated in place and not rebound, so that the change also reaches each
    variable that `from module import name` has bound to the same object.
    """
    for (module_name, class_name, name), (data, is_mutation) in changes.items():
        module = import_module(module_name)
        owner, value = getattr(module, class_name) if class_name else module, pickle.loads(data)
        current_value: Any = getattr(owner, name, None)
        if not is_mutation or type(current_value) is not type(value):
            setattr(owner, name, value)
        elif isinstance(value, list):
            current_value[:] = value
        elif isinstance(value, dict | set):
            current_value.clear()
            current_value.update(value)
        elif hasattr(value, "__dict__"):
            vars(current_value).update(vars(value))
        else:
            setattr(owner, name, value)


def _iter_user_modules_and_classes(dag_module_name: str) -> Iterator[tuple[str, str, Any]]:
    """Yield (module name, class name, object) for the user's own modules and the classes that they define.

    The class name is "" for a module. A module is the user's own if its `.py` file is outside the Python
    installation.
    """
    for module_name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__") or ""
        is_installed = (
            not path.endswith(".py") or path.startswith(INSTALLATION_PATHS) or "site-packages" in path
        )
        if is_installed or module_name.partition(".")[0] in (
            "__main__",
            "__mp_main__",
            "nbdag",
            dag_module_name,
        ):
            continue
        yield module_name, "", module
        for name, value in list(vars(module).items()):
            if type(value) is type and value.__module__ == module_name:
                yield module_name, name, value
