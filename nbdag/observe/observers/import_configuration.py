"""The environment variables and configuration files that a library read while it was imported.

A variable also counts if a library's function reads it after the import and caches the result.

These settings are recorded once for each package, whichever cell imports it, and are inputs of every task
that uses the package. The files inside a package are not recorded, because the package's version number is
recorded instead.
"""

import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib import _bootstrap
from opcode import opmap

from nbdag.core.module_classification import is_library_path
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import ImportConfigurationChanged
from nbdag.observe import audit_hooks, function_events
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.environment_copies import EnvironmentCopyDetector
from nbdag.observe.execution_trace import get_library_module_name
from nbdag.observe.files.signatures import (
    PATH_ABSENT,
    WRITE_FLAGS,
    compute_file_digest,
    get_stat_signature,
    is_system_path,
)
from nbdag.observe.observers.environment import is_incidental_variable
from nbdag.observe.observers.package_versions import KERNEL_PACKAGES
from nbdag.observe.protocol import ObservationResult, Observer
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.lru_caches import LRU_CACHE_WRAPPER_TYPE

type SettingDigests = dict[str, str | None]  # A key is a file's path, or "$" followed by a variable's name.

IGNORED_PATH_FRAGMENTS = ("/.cache/", "__pycache__")
# These variables only locate files, and differ between a kernel and a terminal or between users.
SEARCH_PATH_VARIABLES = frozenset({"HOME", "PATH", "PYTHONPATH", "VIRTUAL_ENV"})

_settings_by_package: dict[str, SettingDigests] = {}
# Each environment variable that a library set while it was imported maps to its earlier value, or to None if
# it was unset. This mapping is copied to local worker processes, which inherit the changed environment.
values_before_import: dict[str, str | None] = {}
_copy_detector = EnvironmentCopyDetector()


class ImportConfigurationObserver(Observer[dict[str, SettingDigests]]):
    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        observe_imports()

    def collect_observation(self) -> dict[str, SettingDigests] | None:
        packages = self.context.packages | (self.context.trace.packages - KERNEL_PACKAGES)
        if packages <= sys.stdlib_module_names:
            return None
        return {
            package: dict(_settings_by_package[package])
            for package in sorted(packages & _settings_by_package.keys())
        }

    @staticmethod
    def find_changes(observation: dict[str, SettingDigests]) -> Iterator[Reason]:
        # A restore of the task may import its packages, and those imports must be observed.
        observe_imports()
        for package, digests in observation.items():
            for setting, digest in digests.items():
                if _get_effective_digest(package, setting) != digest:
                    yield ImportConfigurationChanged(package, setting)

    @staticmethod
    def accept_code_edits(observation: dict[str, SettingDigests]) -> dict[str, SettingDigests]:
        return {
            package: {setting: _get_effective_digest(package, setting) for setting in digests}
            for package, digests in observation.items()
        }


def _get_effective_digest(package: str, setting: str) -> str | None:
    """Return the digest that `setting` had when `package` read it on import.

    If no such read was recorded in this process, return the current digest of `setting`.
    """
    digests = _settings_by_package.get(package, {})
    return digests[setting] if setting in digests else _compute_setting_digest(setting)


def _compute_setting_digest(setting: str) -> str | None:
    if setting.startswith("$"):
        name = setting[1:]
        return compute_repr_digest(values_before_import.get(name, os.environ.get(name)))
    path = os.path.expanduser(setting)
    return compute_file_digest(path, get_stat_signature(path))


def _find_importing_package() -> str | None:
    """Return the third-party package whose module-level code raised the current event."""
    # private API: importlib._bootstrap:_module_locks
    if not _bootstrap._module_locks:  # type: ignore[attr-defined]
        return None
    for frame in audit_hooks.iter_caller_frames():
        if (code := frame.f_code).co_name == "<module>":
            package = get_library_module_name(code.co_filename).partition(".")[0]
            return package if package and package not in sys.stdlib_module_names else None
        if code.co_filename.startswith("<frozen importlib"):
            break
    return None


def _find_caching_package() -> str | None:
    """Return the third-party package whose function raised the current event and keeps its result.

    Such a function has `functools.cache` or assigns a global. A later task gets the kept result and raises no
    event.
    """
    frame, source_type = audit_hooks.find_direct_caller()
    if frame and source_type == "library":
        code = frame.f_code
        is_cached = type(frame.f_globals.get(code.co_name)) is LRU_CACHE_WRAPPER_TYPE
        if is_cached or opmap["STORE_GLOBAL"] in code.co_code[::2]:
            return get_library_module_name(code.co_filename).partition(".")[0]
    return None


def _record_setting(package: str, setting: str) -> None:
    digests = _settings_by_package.setdefault(package, {})
    if setting not in digests:
        digests[setting] = _compute_setting_digest(setting)


def _on_variable_read(arguments: EventArguments) -> None:
    name = arguments[1]
    if (
        isinstance(name, str)
        and not _copy_detector.consume_read(name)
        and not (is_incidental_variable(name) or name in SEARCH_PATH_VARIABLES)
        and (package := _find_importing_package() or _find_caching_package())
    ):
        _record_setting(package, f"${name}")


def _on_variable_write(arguments: EventArguments) -> None:
    """Remember the earlier value of a variable that a library sets while it is imported.

    Otherwise a variable that one library sets and another reads would make results depend on import order.
    """
    name = os.fsdecode(arguments[0])
    if _find_importing_package():
        values_before_import.setdefault(name, os.environ.get(name))
    else:
        values_before_import.pop(name, None)


def _on_environment_iteration(_arguments: EventArguments) -> None:
    if _find_importing_package():
        _copy_detector.start_copy()


def _on_open(arguments: EventArguments) -> None:
    raw_path, _, flags = arguments
    if isinstance(raw_path, int) or not (package := _find_importing_package()):
        return
    _record_file(package, os.fsdecode(raw_path), is_written=bool(flags & WRITE_FLAGS))


def _on_file_probe(arguments: EventArguments) -> None:
    """Record an absent file that a library looks for on import, since creating it configures the library."""
    if (
        isinstance(raw_path := arguments[0], str | os.PathLike)
        and (package := _find_importing_package())
        and get_stat_signature(path := os.fsdecode(raw_path)) == PATH_ABSENT
    ):
        _record_file(package, path, is_written=False)


def _record_file(package: str, path: str, is_written: bool) -> None:
    if path.startswith(home_prefix := os.path.expanduser(f"~{os.sep}")) and not is_library_path(path):
        # The home directory is replaced by `~`, so that a user with another home directory can reuse the
        # result.
        path = f"~{os.sep}{path.removeprefix(home_prefix)}"
    if is_written:  # A file that the library writes is a cache, and so is not an input.
        _settings_by_package.get(package, {}).pop(path, None)
    elif not (
        is_library_path(path)
        or is_system_path(path)
        or any(fragment in path for fragment in IGNORED_PATH_FRAGMENTS)
    ):
        _record_setting(package, path)


IMPORT_LISTENERS: EventListeners = {
    "nbdag.file_probe": _on_file_probe,
    "nbdag.getenv": _on_variable_read,
    "nbdag.iterate_environment": _on_environment_iteration,
    "open": _on_open,
    "os.putenv": _on_variable_write,
}


@cache
def observe_imports() -> None:
    """Observe imports until the process exits, since tasks, restores and unpickling can all import."""
    audit_hooks.add_listeners([IMPORT_LISTENERS], patches_functions=False)
    function_events.enable_events()
