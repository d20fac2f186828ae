"""The versions of the installed distributions that a task used, and of their requirements.

`importlib.metadata` needs a third of a second to list them, so the metadata directories are read directly.
"""

import os
import sys
from collections.abc import Iterator
from functools import cache, lru_cache

from msgspec import Struct

from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.module_classification import SITE_PACKAGES_PATH_SEGMENTS, is_library_path
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import ModuleAppeared, ModuleChanged, PackageVersionChanged
from nbdag.core.search_path import DirectoryListing, SearchPath, list_installed_modules, list_search_path
from nbdag.observe.context import ObservationContext
from nbdag.observe.execution_trace import LibraryFiles
from nbdag.observe.files.signatures import compute_file_digest, get_stat_signature
from nbdag.observe.library_dependencies import (
    find_constant_sources,
    find_imported_packages,
    list_data_files,
    list_missing_imports,
    observe_library_dependencies,
)
from nbdag.observe.package_edits import describe_edits
from nbdag.observe.protocol import ObservationResult, Observer
from nbdag.serialization.digest_cache import compute_repr_digest

REQUIRES_DIST_PATTERN = compile_lazily(r"\nRequires-Dist: ?([\w.-]+)(.*)")
# These are the kernel and development tools, whose upgrades change no result.
IGNORED_DISTRIBUTIONS = frozenset(
    {"ipython", "ipykernel", "nbdag", "pytest", "setuptools", "pip", "hypothesis"}
)
# The kernel runs these packages to deliver a task's output. Their versions are recorded only if the task
# itself imports them, calls them or holds their objects.
KERNEL_PACKAGES = frozenset(
    {"IPython", "comm", "decorator", "jupyter_client", "matplotlib_inline", "tornado", "traitlets", "zmq"}
)


# In an observation, a package name with this suffix maps to a digest of the package's source.
SOURCE_KEY_SUFFIX = " source"
# A package name with this suffix maps to lines of text. The first line is the result of `describe_edits` for
# the package's files whose code the task ran and for its opened data files. The other lines are those files'
# paths inside the package.
EDITS_KEY_SUFFIX = " edits"
# This key maps to the names, separated by spaces, of the modules that the task's packages failed to import.
MISSING_IMPORTS_KEY = " missing"
# A `RECORD` file lists the files of a distribution. Up to this size it lists only a few dozen, so the
# distribution's source is cheap to hash.
MAX_SMALL_RECORD_BYTES = 4000
MAX_HASHED_SOURCE_FILES = 500
VERSION_SEPARATOR = " and "


class _Distribution(Struct, frozen=True):
    version: str
    metadata_directory: str


class PackageVersionObserver(Observer[dict[str, str]]):
    """The observation maps each normalized distribution name to its version.

    For a package whose source is hashed too, the package's name followed by `SOURCE_KEY_SUFFIX` maps to that
    digest. A package's name followed by `EDITS_KEY_SUFFIX` maps to a text that changes after an edit to one
    of the package's opened data files or, unless the source is hashed, to a file that the task ran.
    """

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        observe_library_dependencies()

    def collect_observation(self) -> dict[str, str] | None:
        packages = (self.context.trace.packages - KERNEL_PACKAGES) | self.context.packages
        packages -= sys.stdlib_module_names
        if not packages:
            return None
        search_path = list_search_path()
        imported_packages = find_imported_packages(packages, self.context.trace.library_files)
        imported_packages |= find_constant_sources(self.context.packages)
        used_packages = packages | (imported_packages - sys.stdlib_module_names - KERNEL_PACKAGES)
        versions = _find_versions(used_packages, search_path, len(sys.modules)).copy()
        for package in packages - KERNEL_PACKAGES:
            if package in self.context.packages or _find_distribution(package, search_path) in versions:
                versions |= self._describe_package_files(package, search_path)
        if missing_names := list_missing_imports(packages):
            versions[MISSING_IMPORTS_KEY] = " ".join(sorted(set(missing_names)))
        return dict(sorted(versions.items()))

    def _describe_package_files(self, package: str, search_path: SearchPath) -> dict[str, str]:
        """Return the entries of the observation that detect a manual edit to `package`."""
        entries = {}
        paths = _list_traced_paths(package, self.context.trace.library_files, search_path)
        # For a package that only other libraries call, it is cheaper to check the files that ran than to hash
        # the source. `paths` is empty if such a package is a single file, and that file is then hashed.
        if (
            (package in self.context.packages or not paths)
            and _should_hash_source(package, search_path)
            and (digest := _compute_source_digest(package, search_path))
        ):
            entries[package + SOURCE_KEY_SUFFIX] = digest
            paths = []
        if lines := "\n".join(sorted([*paths, *list_data_files(package)])):
            entries[package + EDITS_KEY_SUFFIX] = _describe_edited_files(package, lines, search_path)
        return entries

    @staticmethod
    def find_changes(observation: dict[str, str]) -> Iterator[Reason]:
        search_path = list_search_path()
        distributions = _list_installed_distributions(search_path)
        observe_library_dependencies()  # A restore of the task may import its packages.
        for name, recorded_version in observation.items():
            if name == MISSING_IMPORTS_KEY:
                installed_names = list_installed_modules(search_path).intersection(recorded_version.split())
                yield from map(ModuleAppeared, sorted(installed_names))
                continue
            if (package := name.removesuffix(SOURCE_KEY_SUFFIX)) != name:
                if _compute_source_digest(package, search_path) != recorded_version:
                    yield ModuleChanged(package)
                continue
            if (package := name.removesuffix(EDITS_KEY_SUFFIX)) != name:
                paths = recorded_version.partition("\n")[2]
                if _describe_edited_files(package, paths, search_path) != recorded_version:
                    yield ModuleChanged(package)
                continue
            installed_version = distributions[name].version if name in distributions else None
            if installed_version != recorded_version:
                yield PackageVersionChanged(name, recorded_version, installed_version)


@lru_cache(maxsize=64)
def _find_versions(packages: frozenset[str], search_path: SearchPath, _module_count: int) -> dict[str, str]:
    """Return the versions of the distributions of `packages` and of their requirements, by name.

    An optional requirement counts only if it is imported, so `_module_count` is part of the cache key.
    """
    distributions = _list_installed_distributions(search_path)
    pending_names = [name for package in packages if (name := _find_distribution(package, search_path))]
    versions: dict[str, str] = {}
    while pending_names:
        name = pending_names.pop()
        if name in versions or name not in distributions or name in IGNORED_DISTRIBUTIONS:
            continue
        versions[name] = distributions[name].version
        pending_names += [
            requirement
            for requirement, is_optional in _read_requirements(distributions[name].metadata_directory)
            if not is_optional or requirement in sys.modules
        ]
    return versions


@cache
def _list_installed_distributions(search_path: SearchPath) -> dict[str, _Distribution]:
    """Return the distributions on `search_path`, by normalized name."""
    distributions: dict[str, _Distribution] = {}
    for listing in reversed(search_path):
        # A package may add one of its own directories to `sys.path` when it is imported, as setuptools does
        # with `_vendor`. A new process lacks that entry, so the distributions in it would seem uninstalled.
        if not any(segment in listing.path for segment in SITE_PACKAGES_PATH_SEGMENTS):
            distributions |= _list_directory_distributions(listing)
    return distributions


@cache
def _list_directory_distributions(listing: DirectoryListing) -> dict[str, _Distribution]:
    """Return the distributions that are in `listing` or were in an earlier listing of its directory.

    If a distribution was upgraded while this process was running, the process may hold modules of either
    version. The version then names both, as in "1.0 and 2.0", and so equals no version after a restart.
    """
    earlier_distributions = _list_directory_distributions(listing.previous) if listing.previous else {}
    distributions = dict(earlier_distributions)
    for entry_name in listing.list_metadata_directory_names():
        name, _, version = entry_name.rpartition(".")[0].partition("-")
        name = _normalize_distribution_name(name)
        if earlier := earlier_distributions.get(name):
            version = VERSION_SEPARATOR.join(
                dict.fromkeys([*earlier.version.split(VERSION_SEPARATOR), version])
            )
        distributions[name] = _Distribution(version, f"{listing.path}{os.sep}{entry_name}")
    return distributions


@cache
def _find_distribution(package: str, search_path: SearchPath) -> str | None:
    """Return the name of the distribution that installed the import package `package`."""
    distributions = _list_installed_distributions(search_path)
    normalized_name = _normalize_distribution_name(package)
    if normalized_name in distributions:
        return normalized_name
    # A native extension may register a top-level module that has no file, and so is in no RECORD.
    entry_names = (name for listing in search_path for name in listing.entry_names)
    if not any(name.partition(".")[0] == package for name in entry_names):
        return None
    # Checking a distribution reads its RECORD file, so the likeliest distributions are checked first: those
    # with a name similar to `package`, then those that are imported or are in `IGNORED_DISTRIBUTIONS`. That
    # set has setuptools, whose import hook runs during every import and is therefore in many tasks' traces.
    likely_names = IGNORED_DISTRIBUTIONS.union(sys.modules)
    for name in sorted(
        distributions,
        key=lambda candidate: (normalized_name[-4:] not in candidate, candidate not in likely_names),
    ):
        installed_files = "\n" + _read_metadata_file(distributions[name].metadata_directory, "RECORD")
        if f"\n{package}/" in installed_files or f"\n{package}." in installed_files:
            return name
    return None


@cache
def _should_hash_source(package: str, search_path: SearchPath) -> bool:
    """Return whether the source of `package` should be hashed in addition to recording its version.

    That is the case if the package belongs to no distribution, was not installed from an index, or is small
    enough to hash cheaply.
    """
    if not (directory := _find_metadata_directory(package, search_path)):
        return True
    signature = get_stat_signature(f"{directory}{os.sep}RECORD")
    is_small = isinstance(signature, tuple) and signature[0] <= MAX_SMALL_RECORD_BYTES
    return is_small or os.access(f"{directory}{os.sep}direct_url.json", os.F_OK)


def _find_metadata_directory(package: str, search_path: SearchPath) -> str:
    """Return the metadata directory of the distribution that installed `package`, or "" if there is none."""
    name = _find_distribution(package, search_path)
    return _list_installed_distributions(search_path)[name].metadata_directory if name else ""


@lru_cache(maxsize=256)
def _list_traced_paths(package: str, traced_files: LibraryFiles, search_path: SearchPath) -> list[str]:
    """Return those of `traced_files` that are inside `package`, relative to its directory."""
    prefix = (
        f"{_find_metadata_directory(package, search_path).rpartition(os.sep)[0]}{os.sep}{package}{os.sep}"
    )
    return sorted(name[len(prefix) :] for name in traced_files.filenames if name.startswith(prefix))


@lru_cache(maxsize=1024)
def _describe_edited_files(package: str, paths: str, search_path: SearchPath) -> str:
    """Return a line that identifies the manual edits to `paths`, followed by `paths` itself.

    Each line of `paths` is the path of a file, relative to the directory of `package`.
    """
    relative_paths = (f"{package}{os.sep}{path}" for path in paths.split("\n"))
    return f"{describe_edits(_find_metadata_directory(package, search_path), relative_paths)}\n{paths}"


def _compute_source_digest(package: str, search_path: SearchPath) -> str | None:
    """Return a digest of the installed source of `package`, or None if `search_path` does not have it."""
    for listing in search_path:
        for name in (package, f"{package}.py"):
            if name in listing.entry_names and is_library_path(path := f"{listing.path}{os.sep}{name}"):
                return _hash_source_files(path)
    return None


@cache
def _hash_source_files(root: str) -> str:
    """Return a digest of the Python files at or below `root`.

    The result is cached, because a process keeps running the source that it has imported.
    """
    paths = sorted(
        f"{directory}{os.sep}{name}"
        for directory, _, names in os.walk(root)
        for name in names
        if name.endswith(".py")
    )
    return compute_repr_digest(
        [
            compute_file_digest(path, get_stat_signature(path))
            for path in paths[:MAX_HASHED_SOURCE_FILES] or [root]
        ]
    )


@cache
def _read_requirements(metadata_directory: str) -> list[tuple[str, bool]]:
    """Return each requirement's name, and whether only an extra requires it."""
    metadata = _read_metadata_file(metadata_directory, "METADATA")
    return [
        (_normalize_distribution_name(name), "extra" in specifier)
        for name, specifier in REQUIRES_DIST_PATTERN.findall(metadata)
    ]


def _read_metadata_file(metadata_directory: str, filename: str) -> str:
    try:
        with open(os.path.join(metadata_directory, filename), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _normalize_distribution_name(name: str) -> str:
    return name.replace("-", "_").replace(".", "_").lower()
