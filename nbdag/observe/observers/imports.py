"""Modules that a task imports. A user module is fingerprinted as loaded, not as it is on disk."""

import importlib
import os
import sys
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import NotRequired, TypedDict

from nbdag.core.module_classification import is_library_module_name
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.error import ReasonError
from nbdag.core.reasons.observation import (
    FileChanged,
    ModuleAppeared,
    ModuleChanged,
    ModuleHoldsUnpicklableValue,
    UnpickledDefinitionChanged,
)
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.code_units import record_imported_members
from nbdag.observe.context import ObservationContext
from nbdag.observe.files.signatures import compute_file_digest, format_display_path, get_stat_signature
from nbdag.observe.module_member_fingerprints import (
    compute_members_digest,
    compute_source_digest,
    find_member_names,
)
from nbdag.observe.protocol import ObservationResult, Observer
from nbdag.serialization.fingerprints import compute_snapshot
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot

# The items are a module's digest, the digests of its source files, and whether it was imported before the
# task.
type ModuleFingerprint = tuple[str | None, dict[str, str | None], bool]


class ImportObservation(TypedDict):
    imported_modules: list[str]  # A replay imports these modules.
    user_modules: dict[str, ModuleFingerprint]
    failed_imports: dict[str, bool]  # Each module whose import failed maps to whether `find_spec` found it.
    # Each notebook function or class that a loaded pickle named maps to its digest.
    unpickled_definitions: dict[str, str | None]
    # The cell imported these names, which are not modules: `from sys import path` gives "sys.path".
    imported_members: NotRequired[list[str]]
    # The task can reach only these members of `user_modules`. None means that it can reach any member.
    member_names: NotRequired[list[str] | None]


class ImportObserver(Observer[ImportObservation]):
    observes_external_state = True

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.initial_module_count = len(sys.modules)
        self.unpickled_names: dict[str, None] = {}
        # This is true if a loaded pickle named a class of a user module, or of a module that was not yet
        # imported.
        self.has_unpickled_classes = False

    def get_listeners(self) -> EventListeners:
        return {"pickle.find_class": self._on_find_class}

    def collect_observation(self) -> ImportObservation | None:
        context = self.context
        user_modules = {}
        member_names = self._find_member_names()
        for name, module in context.user_modules.items():
            was_imported = name in islice(sys.modules, self.initial_module_count)
            user_modules[name] = _compute_module_fingerprint(name, was_imported, member_names)
            if cause := take_snapshot(module, None).unpicklable_reason:
                self.result.external_effects.append(ModuleHoldsUnpicklableValue(name, cause))
        cell_imports = [
            name
            for unit in context.code_units
            if unit.global_names is None
            for name in unit.facts.imported_modules
        ]
        # An import inside a function that a cell calls can affect later cells too, because it may add a
        # submodule to a package or register a plug-in. The imports of a decorated function are not replayed.
        is_cell = any(unit.global_names is None for unit in context.code_units)
        replayed_names = [*cell_imports, *(context.requested_modules if is_cell else ()), *user_modules]
        imported_modules = [name for name in dict.fromkeys(replayed_names) if name in sys.modules]
        requested_packages = (name.partition(".")[0] for name in context.requested_modules)
        failed_imports = {
            name: _has_module_spec(name) for name in requested_packages if name not in sys.modules
        }
        unpickled_definitions = {
            name: _compute_definition_digest(name)
            for name in self.unpickled_names
            if name not in context.outputs and name not in context.inputs
        }
        if not (imported_modules or failed_imports or unpickled_definitions):
            return None
        imported_members = [name for name in cell_imports if name not in sys.modules]
        record_imported_members(imported_members)
        return ImportObservation(
            imported_members=imported_members,
            member_names=member_names,
            imported_modules=imported_modules,
            user_modules=user_modules,
            failed_imports=failed_imports,
            unpickled_definitions=unpickled_definitions,
        )

    @staticmethod
    def accept_code_edits(observation: ImportObservation) -> ImportObservation:
        return observation | {
            "user_modules": {
                name: _compute_module_fingerprint(
                    importlib.import_module(name).__name__, was_imported, observation.get("member_names")
                )
                for name, (_, _, was_imported) in observation["user_modules"].items()
            },
            "unpickled_definitions": {
                name: _compute_definition_digest(name) for name in observation["unpickled_definitions"]
            },
        }

    @staticmethod
    def find_changes(observation: ImportObservation) -> Iterator[Reason]:
        # Importing a submodule adds an attribute to its package, so the recorded module digests are
        # comparable only if all the modules are imported. Otherwise their source files are compared.
        all_imported = all(name in sys.modules for name in observation["user_modules"])
        member_names = observation.get("member_names")
        for name, (module_digest, file_digests, was_imported) in observation["user_modules"].items():
            if not all_imported:
                for source_name, file_digest in file_digests.items():
                    path = _find_source_file(source_name)
                    if _compute_source_digest(path, member_names) != file_digest:
                        yield FileChanged(format_display_path(path))
            elif _compute_module_digest(name, was_imported, member_names) != module_digest:
                yield ModuleChanged(name)
        for name, had_spec in observation["failed_imports"].items():
            if name in sys.modules or _has_module_spec(name) != had_spec:
                yield ModuleChanged(name) if had_spec else ModuleAppeared(name)
        for name, digest in observation["unpickled_definitions"].items():
            if not digest or _compute_definition_digest(name) != digest:
                yield UnpickledDefinitionChanged(name)

    @staticmethod
    def read_signatures(observation: ImportObservation) -> list[object]:
        """Return values that change when a user module is edited or reloaded, as `%autoreload` does."""
        signatures: list[object] = []
        for name, (_, file_digests, _) in observation["user_modules"].items():
            # A reload gives the module a new `__spec__` object.
            signatures.append(id(getattr(sys.modules.get(name), "__spec__", None)))
            signatures += (get_stat_signature(_find_source_file(source_name)) for source_name in file_digests)
        return signatures

    @staticmethod
    def replay_effects(observation: ImportObservation) -> None:
        for name in observation["imported_modules"]:
            importlib.import_module(name)
        record_imported_members(observation.get("imported_members", ()))
        if change := next(ImportObserver.find_changes(observation), None):
            raise ReasonError(change)

    def _find_member_names(self) -> list[str] | None:
        """Return the members of user modules that the task can reach, or None if it can reach any.

        Any member is reachable if a module is inside an output, is replaced in `sys.modules` by an object
        that is not a module, or is named by a loaded pickle. An output that an `import` statement binds, such
        as `tools` in `import tools`, does not count, because each task that reads `tools` fingerprints the
        module's current members.
        """
        context = self.context
        if not context.user_modules or self.has_unpickled_classes:
            return None
        imported_names = context.code_units[0].facts.imports if context.code_units else {}
        if any(
            snapshot.user_modules and not (name in imported_names and isinstance(snapshot.value, ModuleType))
            for name, snapshot in context.outputs.items()
        ) or not all(isinstance(module, ModuleType) for module in context.user_modules.values()):
            return None
        module_names = {part for name in context.user_modules for part in name.split(".")}
        for unit in context.code_units:
            module_names.update(
                alias for alias, path in unit.facts.imports.items() if path in context.user_modules
            )
        names = find_member_names(context.code_units, module_names)
        return None if names is None else sorted(names)

    def _on_find_class(self, arguments: EventArguments) -> None:
        """Record a class that a pickle names, since unpickling uses its current definition."""
        module_name, qualified_name = arguments
        if module_name == "__main__":
            self.unpickled_names[qualified_name.partition(".")[0]] = None
        elif module_name not in sys.modules or not is_library_module_name(module_name):
            self.context.requested_modules[module_name] = None
            self.has_unpickled_classes = True


def _take_module_snapshot(name: str, was_imported: bool) -> Snapshot:
    """Return the snapshot of the module `name`.

    `was_imported` tells whether the module was imported before the task. If not, the entries of its
    `lru_cache` functions are omitted, because the task itself computed all of them.
    """
    if was_imported:
        return take_snapshot(sys.modules[name], None)
    return compute_snapshot(sys.modules[name], None, include_lru_cache_entries=False)


def _compute_module_digest(name: str, was_imported: bool, member_names: list[str] | None) -> str | None:
    if member_names is None:
        return _take_module_snapshot(name, was_imported).digest
    return compute_members_digest(sys.modules[name], member_names, include_lru_cache_entries=was_imported)


def _compute_source_digest(path: str, member_names: list[str] | None) -> str | None:
    if member_names is None:
        return compute_file_digest(path, get_stat_signature(path))
    return compute_source_digest(path, member_names)


def _compute_definition_digest(name: str) -> str | None:
    return take_snapshot(getattr(sys.modules["__main__"], name, None), None).digest


def _compute_module_fingerprint(
    name: str, was_imported: bool, member_names: list[str] | None
) -> ModuleFingerprint:
    snapshot = _take_module_snapshot(name, was_imported)
    paths = {getattr(module, "__file__", None) for module in snapshot.user_modules}
    paths |= {function.__globals__.get("__file__") for function in snapshot.user_functions}
    file_digests = {
        _get_source_name(path): _compute_source_digest(path, member_names)
        for path in sorted(filter(None, paths))
    }
    return _compute_module_digest(name, was_imported, member_names), file_digests, was_imported


def _get_source_name(path: str) -> str:
    """Return `path` relative to the entry of `sys.path` through which it is found, or else unchanged."""
    names = (path.removeprefix(os.path.join(os.path.abspath(entry), "")) for entry in sys.path)
    return min((name for name in names if _find_source_file(name) == path), key=len, default=path)


def _find_source_file(name: str) -> str:
    paths = (os.path.abspath(os.path.join(entry, name)) for entry in sys.path)
    return next(filter(os.path.isfile, paths), name)


def _has_module_spec(name: str) -> bool:
    from importlib.util import find_spec

    return find_spec(name) is not None
