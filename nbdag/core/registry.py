"""The registry through which integrations give library-specific knowledge to the lower layers.

A layer declares an `ExtensionPoint` for each kind of knowledge that it uses, and never imports an
integration. Reading an extension point first loads the integrations of the libraries that are imported.

An integration is a module, found by the top-level import name of its library: `nbdag.integrations.NAME`,
or the entry point `NAME` in the group `nbdag.integrations`. Importing the module registers its entries.
"""

import os
import sys
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module

from nbdag.core.diagnostics import get_logger
from nbdag.core.locks import create_lock
from nbdag.core.module_classification import get_mro_names
from nbdag.core.search_path import list_search_path

ENTRY_POINT_GROUP = BUILT_IN_PACKAGE = "nbdag.integrations"
BUILT_IN_DIRECTORY = os.path.join(os.path.dirname(os.path.dirname(__file__)), "integrations")
TYPE_CACHE_SIZE = 1024

type TypePredicate = Callable[[type], bool]


# Each library maps to the error that its integration raised. A task that uses such a library is not reused.
failed_integrations: dict[str, str] = {}
_loading_lock = create_lock()
_loading: set[str] = set()
_integrated_libraries: set[str] = set()


class ExtensionPoint[Key, Entry]:
    """One table of the registry."""

    def __init__(self) -> None:
        self._entries: dict[Key, Entry] = {}

    def register(self, key: Key, entry: Entry) -> None:
        self._entries[key] = entry

    def get_entries(self) -> Mapping[Key, Entry]:
        """Return the table itself, not a copy, after loading the integrations of all imported libraries."""
        load_integrations()
        return self._entries

    def get_built_in_entries(self) -> Mapping[Key, Entry]:
        """Like `get_entries`, but load only nbdag's own integrations of third-party libraries.

        Other packages' integrations, and those of standard library modules, are not loaded by this call.
        """
        _load_pending_integrations(_list_built_in_integrations(), sys.stdlib_module_names)
        return self._entries


class TypeExtensionPoint[Entry]:
    """A table of the registry whose entries are looked up by a class's ancestry.

    `find_all(cls)` returns the entries that apply to `cls`: those of the class, those of its bases in method
    resolution order, and those of its package. `find(cls)` returns the first of them, or None.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], list[tuple[Entry, bool, TypePredicate | None]]] = {}
        self.find_all = lru_cache(TYPE_CACHE_SIZE)(self._find_all)
        self.find = lru_cache(TYPE_CACHE_SIZE)(self._find_first)

    def register(
        self,
        target: type | str,
        entry: Entry,
        *,
        inherited: bool = True,
        predicate: TypePredicate | None = None,
    ) -> None:
        """Register `entry` for `target`: a class, `"package.ClassName"`, or `"package.*"`.

        `package` is the top-level package without leading underscores, so `target` still matches after a
        library moves the class to another submodule. `"package.*"` matches every class that the package
        itself defines. Subclasses match only if `inherited` is true, and a class matches only if `predicate`
        accepts the class.
        """
        if isinstance(target, type):
            package, class_name = get_mro_names(target)[0]
        else:
            package, _, class_name = target.partition(".")
            if not (class_name.isidentifier() or class_name == "*"):
                raise ValueError(f"target must be 'package.ClassName' or 'package.*', not {target!r}")
        self._entries.setdefault((package, class_name), []).append((entry, inherited, predicate))
        self.find_all.cache_clear()
        self.find.cache_clear()

    def _find_all(self, cls: type) -> tuple[Entry, ...]:
        load_integrations()
        mro_names = get_mro_names(cls)
        package_key = mro_names[0][0], "*"
        return tuple(
            entry
            for key in dict.fromkeys([*mro_names, package_key])
            for entry, inherited, predicate in self._entries.get(key, ())
            if (inherited or key in (mro_names[0], package_key)) and (predicate is None or predicate(cls))
        )

    def _find_first(self, cls: type) -> Entry | None:
        return next(iter(self._find_all(cls)), None)


def load_integrations() -> None:
    """Import the integrations whose libraries have been imported since the previous call."""
    _load_pending_integrations(_list_built_in_integrations())
    if pending_plugins := _discover_plugins():
        _load_pending_integrations(pending_plugins)


def has_integration(library: str) -> bool:
    """Return whether an integration exists for `library`, the name of a package that has been imported."""
    load_integrations()
    return library in _integrated_libraries


def _load_pending_integrations(pending: dict[str, list[str]], skipped_libraries: Container[str] = ()) -> None:
    """Load and remove the entries of `pending` whose libraries are imported."""
    for library in sorted(pending.keys() & sys.modules.keys()):
        spec = getattr(sys.modules.get(library), "__spec__", None)
        # The library is skipped if its module is a stub without a spec, or is still being imported.
        if spec is None or getattr(spec, "_initializing", False):
            continue
        if library in skipped_libraries:
            continue
        with _loading_lock:
            if library in pending and library not in _loading:
                _loading.add(library)
                try:
                    _import_integrations(library, pending[library])
                    del pending[library]
                finally:
                    _loading.remove(library)


def import_built_in_package() -> None:
    """Import `nbdag.integrations`, which registers the entries that are needed before any library loads."""
    import_module(BUILT_IN_PACKAGE)


def _import_integrations(library: str, module_names: list[str]) -> None:
    _integrated_libraries.add(library)
    try:
        for module_name in module_names:
            import_module(module_name)
    except Exception as error:  # the library's private API may have changed in any way
        get_logger(__name__).debug("the integration for %s failed to load", library, exc_info=True)
        failed_integrations[library] = f"{type(error).__name__}: {error}"


@cache
def _list_built_in_integrations() -> dict[str, list[str]]:
    """Return the modules of the built-in integrations that are not loaded yet, by library."""
    libraries = (name.removesuffix(".py") for name in os.listdir(BUILT_IN_DIRECTORY) if name[0] not in "_.")
    return {library: [f"{BUILT_IN_PACKAGE}.{library}"] for library in libraries}


@cache
def _discover_plugins() -> dict[str, list[str]]:
    """Return the modules of other packages' integrations that are not loaded yet, by library."""
    modules: dict[str, list[str]] = {}
    for metadata_directory in _find_plugin_metadata_directories():
        from importlib.metadata import Distribution

        for entry_point in Distribution.at(metadata_directory).entry_points.select(group=ENTRY_POINT_GROUP):
            modules.setdefault(entry_point.name, []).append(entry_point.module)
    return modules


def _find_plugin_metadata_directories() -> Iterator[str]:
    """Yield the metadata directories on `sys.path` that mention `ENTRY_POINT_GROUP`.

    `importlib.metadata.entry_points` parses the metadata of every distribution, which is ten times as slow.
    """
    group = ENTRY_POINT_GROUP.encode()
    for listing in dict.fromkeys(list_search_path()):
        for name in sorted(listing.list_metadata_directory_names()):
            directory = f"{listing.path}{os.sep}{name}"
            # Most distributions have no `entry_points.txt`, and `os.access` is cheaper than a failed `open`.
            if os.access(path := f"{directory}{os.sep}entry_points.txt", os.R_OK):
                with suppress(OSError), open(path, "rb", buffering=0) as file:
                    if group in file.read():
                        yield directory
