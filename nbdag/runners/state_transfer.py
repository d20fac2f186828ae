"""Copies the process-wide state of the kernel to a worker, and reports the changes that a task made."""

import os
import pickle
import sys
import warnings
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module
from typing import Any

from nbdag.observe.configuration_log import configuration_log, preceding_calls, user_imports
from nbdag.observe.import_effects import list_extending_imports
from nbdag.observe.observers import import_configuration
from nbdag.observe.observers.random_state import unseed_generators
from nbdag.observe.process_settings import DefaultSetting
from nbdag.observe.process_state import ProcessState, SettingKey, apply_setting

# A native library reads these environment variables at load time to size its thread pool.
THREADED_LIBRARY_PREFIXES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON")
THREAD_LIMIT_VARIABLES = (
    *(f"{name}_NUM_THREADS" for name in THREADED_LIBRARY_PREFIXES),
    "POLARS_MAX_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
HOST_SPECIFIC_GROUPS = ("process", "environ")
LIBRARY_STATE_TABLES: tuple[dict[str, Any], ...] = configuration_log, preceding_calls, user_imports


def serialize_process_state(packages: Collection[str], is_local: bool) -> bytes:
    """Serialize this process's settings, and its warning filters for built-in warnings and for `packages`.

    The worker also repeats the user's imports that may change one of `packages`.

    If `is_local` is false, the worker may be on another host, so `sys.path` and the environment variables are
    left out. The variables may hold secrets.
    """
    settings_by_group = {
        name: values
        for name, values in ProcessState().settings_by_group.items()
        if is_local or name not in HOST_SPECIFIC_GROUPS
    }
    # Only seeded random generators are sent: `state[1]` is whether the generator is seeded.
    settings_by_group["generators"] = {
        name: state for name, state in settings_by_group["generators"].items() if state[1]
    }
    # Only filters whose warning class (`entry[2]`) is built in or belongs to `packages` are sent. Unpickling
    # any other warning class would import its library in the worker.
    module_names = {"builtins", *packages}
    filters = [entry for entry in warnings.filters if entry[2].__module__.partition(".")[0] in module_names]
    settings_by_group["warnings"] = {
        name: entry for name, entry in settings_by_group["warnings"].items() if entry in filters
    }
    process_settings = settings_by_group.pop("process", {"cwd": os.getcwd()})
    return pickle.dumps(
        (
            process_settings,
            import_configuration.values_before_import if is_local else {},
            list_extending_imports(packages) if set(packages) - sys.stdlib_module_names else (),
            pickle.dumps((settings_by_group, filters, LIBRARY_STATE_TABLES)),
        )
    )


def apply_process_state(serialized_state: bytes) -> bool:
    """Apply `serialized_state`. Return whether the kernel's working directory exists on this host."""
    process_settings, values_before_import, module_names, serialized_settings = pickle.loads(serialized_state)
    # `process_settings` are applied first, because unpickling `serialized_settings` needs `sys.path`.
    for name, value in process_settings.items():
        with suppress(OSError):
            apply_setting(("process", name), value)
    for name in module_names:
        with suppress(ImportError):  # Another host may lack the module, and the task may not need it.
            import_module(name)
    settings_by_group, filters, library_state = pickle.loads(serialized_settings)
    # An earlier task in this worker may have seeded a random generator that is unseeded in the kernel.
    unseed_generators(kept_modules=settings_by_group["generators"])
    worker_settings = ProcessState().settings_by_group
    # `worker_only_groups` are the settings of libraries that this worker has imported and the kernel has not.
    # The loop resets those settings to their defaults.
    worker_only_groups = worker_settings.keys() - settings_by_group.keys() - set(HOST_SPECIFIC_GROUPS)
    for group in (*settings_by_group, *sorted(worker_only_groups)):
        values = settings_by_group.get(group, {})
        for name in values.keys() | worker_settings.get(group, {}).keys():
            value = values.get(name, DefaultSetting)
            if group == "generators" or (
                value != worker_settings.get(group, {}).get(name, DefaultSetting)
                and not _is_worker_thread_limit(name, value)
            ):
                apply_setting((group, name), value)
    import_configuration.values_before_import.update(values_before_import)
    warnings.resetwarnings()
    warnings.filters += filters
    for table, kernel_table in zip(LIBRARY_STATE_TABLES, library_state, strict=True):
        table.clear()
        table.update(kernel_table)
    return bool(os.getcwd() == process_settings["cwd"])


def get_changed_settings(previous_state: ProcessState) -> dict[SettingKey, Any]:
    """Return the settings that differ from `previous_state`, except random generators."""
    current_state = ProcessState()
    return {
        key: current_state.get_setting(key)
        for key in previous_state.find_changed_settings(current_state)
        if key[0] != "generators"
    }


def _is_worker_thread_limit(name: str | bytes, value: object) -> bool:
    return value is DefaultSetting and os.fsdecode(name) in THREAD_LIMIT_VARIABLES
