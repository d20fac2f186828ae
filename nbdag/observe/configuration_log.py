"""The log of the statements that have configured libraries in this process.

No entry is removed from `configuration_log`, since editing or deleting a statement does not revert what the
statement did. The digest of a package's entries is an input of every task that uses the package.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import FunctionType
from typing import NamedTuple

from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.module_classification import is_library_module_name
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import (
    AssignedLibraryAttribute,
    CalledConfigurationFunction,
    UsedUnobservedMagic,
)
from nbdag.observe.files.signatures import compute_file_digest, get_stat_signature
from nbdag.observe.library_callbacks import (
    CallbackReferences,
    compute_callback_digests,
)
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot_cache import take_snapshot

# The items are the digest of a node's calls to a package, and the qualified names of the probable setters
# among those calls. `library_calls` computes both.
type PackageCalls = tuple[str, list[str]]
type LibraryCalls = Mapping[str, PackageCalls]  # The keys are top-level packages.

# This name takes the place of a package in `reconfigured_packages` when `user_imports` has grown, and in a
# task's observation for the entry that lists `user_imports`.
USER_IMPORTS_KEY = " imports"
SHELL_PACKAGE = "IPython"
BUILTINS_PACKAGE = "builtins"
# An assignment such as `sys.modules["name"] = module` is entered in `configuration_log` under this key, and
# not under "sys".
MODULE_TABLE = "sys.modules"
# The interpreter itself uses the state of these packages, so every task depends on them.
INTERPRETER_PACKAGES = (BUILTINS_PACKAGE, MODULE_TABLE, "codecs", "copyreg", "locale", "sys")
CONFIGURATION_FILE_PATTERN = compile_lazily(r".{1,999}\.(json|ya?ml|toml|ini|cfg|conf|env)")
# The key of an entry in `configuration_log` is the entry's digest. For a statement that seeds a random
# generator or runs `%load_ext`, one of these suffixes is appended.
SEED_SUFFIX = " seed"
EXTENSION_SUFFIX = " load_ext"

# Each package maps entry keys to the digests of configuring statements, in the order in which they last ran.
configuration_log: dict[str, dict[str, str]] = {}
# Each package maps to the values, from `LibraryCalls`, of the nodes above one task that called that package.
# The engine fills this dictionary before it looks up or runs the task.
preceding_calls: dict[str, list[PackageCalls]] = {}
# Each package maps to the qualified names of its probable setters that have run in this process.
executed_setters: dict[str, set[str]] = {}
# Each installed module that user code has imported maps to the key of the node that first did so, or to ""
# for a program or a user module. A lazily restored task counts, although its imports have not run yet.
user_imports: dict[str, str] = {}
# The engine fills this set with the members of `user_imports` that no node above the current task imported.
later_imports: set[str] = set()
# The engine fills this set with the modules that are imported by the outdated nodes above the current task.
# After a restart, a user may execute a task without those nodes, and their imports must not seem to be
# removed.
pending_imports: set[str] = set()
# These packages have new entries in `configuration_log`, or a node's calls to them have changed. The
# engine invalidates the tasks that used their earlier configuration, and then clears this set.
reconfigured_packages: set[str] = set()
# While a Python program runs a `Dag`, this list has a function for each of that program's stack frames. The
# function takes package names, and adds to `configuration_log` the statements in that frame's source that
# configure those packages.
configuration_readers: list[Callable[[Collection[str]], None]] = []
# Each entry of `configuration_log`, identified by its package and its key, maps to the user functions that
# its statement passed to the library.
_registered_callbacks: dict[tuple[str, str], CallbackReferences] = {}


class ConfigurationEffect(NamedTuple):
    package: str
    reason: Reason
    # This is False if the statement only may configure the library, as a call whose result is discarded may.
    # An uncertain effect prevents reuse unless the task opts in, as with `ttl=`. A certain one always does.
    is_certain: bool
    # This is text that fully determines the effect, such as the source of a call with only literal arguments.
    # It is empty if there is no such text, as when the effect depends on variables.
    source_text: str = ""
    callback_references: CallbackReferences = ()
    # If `source_text` is empty, this optional digest identifies the effect instead. It covers only the
    # statements and inputs on which the effect can depend, so that other edits to the cell do not change it.
    statements_digest: str = ""


def clear_configuration_log() -> None:
    """Forget the statements, calls and imports that have run, as a new process would."""
    for table in (configuration_log, executed_setters, user_imports):
        table.clear()


def record_user_imports(module_names: Iterable[str], node_key: str = "") -> None:
    """Add the third-party modules among `module_names`, which `node_key` imported, to `user_imports`."""
    for name in module_names:
        if (
            name not in user_imports
            and (package := name.partition(".")[0]) not in sys.stdlib_module_names
            and package != "nbdag"
            and is_library_module_name(name)
        ):
            user_imports[name] = node_key
            reconfigured_packages.add(USER_IMPORTS_KEY)


def list_preceding_setters(package: str) -> list[str]:
    """Return the probable setters of `package` that the nodes above the current task call."""
    return [name for _, setter_names in preceding_calls.get(package, ()) for name in setter_names]


def find_configured_packages(packages: Collection[str]) -> list[str]:
    """Return those of `packages` that a cell, a module or the running program has configured."""
    for read_configuration in configuration_readers:
        read_configuration(packages)
    return sorted(configuration_log.keys() & packages)


def is_display_configured() -> bool:
    """Return whether values are displayed differently than in a new shell."""
    return any(
        not entry_key.endswith(EXTENSION_SUFFIX) for entry_key in configuration_log.get(SHELL_PACKAGE, ())
    )


def record_configuration_effects(
    effects: Iterable[ConfigurationEffect],
    execution_digest: str,
    strings: Collection[str] = (),
    read_paths: Collection[str] = (),
) -> None:
    """Append the `effects` of one execution to `configuration_log`. An existing entry moves to the end.

    An entry's digest is computed from each effect's `source_text`. For an effect with neither that text nor a
    `statements_digest`, `execution_digest` is used, which is a digest of the executed code and of its inputs.
    The entry's digest also covers the data from which the statements may have taken their arguments: the
    files in `read_paths`, and the environment variables and configuration files that `strings` name.
    """
    effects_by_entry: dict[tuple[str, str], list[ConfigurationEffect]] = {}
    for effect in effects:
        if effect.package:
            effects_by_entry.setdefault((effect.package, _get_entry_suffix(effect.reason)), []).append(effect)
    for (package, suffix), entry_effects in effects_by_entry.items():
        sources = [effect.source_text for effect in entry_effects]
        setting_names = [
            text for text in strings if any(not source or repr(text) in source for source in sources)
        ]
        paths = [
            path
            for path in read_paths
            if any(not source or os.path.basename(path) in source for source in sources)
        ]
        digest = compute_repr_digest(
            [effect.source_text or effect.statements_digest or execution_digest for effect in entry_effects],
            *filter(None, map(_read_external_setting, setting_names)),
            *filter(None, (compute_file_digest(path, get_stat_signature(path)) for path in paths)),
        )
        entries = configuration_log.setdefault(package, {})
        entries.pop(digest + suffix, None)
        entries[digest + suffix] = digest
        reconfigured_packages.add(package)
        _registered_callbacks[package, digest + suffix] = tuple(
            reference for effect in entry_effects for reference in effect.callback_references
        )


def compute_configuration_digest(package: str) -> str:
    """Return a digest of the log entries of `package`, their user callbacks and the `preceding_calls`."""
    entries = [
        (digest, *compute_callback_digests(_registered_callbacks.get((package, entry_key), ())))
        for entry_key, digest in configuration_log.get(package, {}).items()
    ]
    entries += ((digest,) for digest, _ in preceding_calls.get(package, ()))
    return compute_repr_digest(entries) if entries else ""


def compute_configuration_digests(packages: Iterable[str]) -> dict[str, str]:
    """Return `compute_configuration_digest` of each of `packages`, few of which are usually configured."""
    digests = dict.fromkeys(packages, "")
    for package in digests.keys() & {*configuration_log, *preceding_calls}:
        digests[package] = compute_configuration_digest(package)
    return digests


def iter_registered_functions(packages: Collection[str]) -> Iterator[FunctionType]:
    """Yield the user functions that `compute_configuration_digest` covers for `packages` or for the shell."""
    for (package, _), references in _registered_callbacks.items():
        if package in packages or package in (SHELL_PACKAGE, BUILTINS_PACKAGE, MODULE_TABLE):
            for namespace, name in references:
                yield from take_snapshot(namespace.get(name), None).user_functions


def get_top_level_package(qualified_name: str) -> str:
    """Return the top-level package of `qualified_name` without leading underscores: `_csv` gives `csv`."""
    # An assignment to `sys.modules` can replace any module, so it is not attributed to `sys`.
    if qualified_name.startswith(MODULE_TABLE):
        return MODULE_TABLE
    return qualified_name.partition(".")[0].lstrip("_")


def _get_entry_suffix(reason: Reason) -> str:
    match reason:
        case CalledConfigurationFunction(name) | AssignedLibraryAttribute(name) if "seed" in name.lower():
            return SEED_SUFFIX
        case UsedUnobservedMagic("load_ext"):
            return EXTENSION_SUFFIX
    return ""


def _read_external_setting(name: str) -> str | None:
    """Return the digest of the configuration file `name`, or the value of the environment variable `name`."""
    if CONFIGURATION_FILE_PATTERN.fullmatch(name):
        return compute_file_digest(name, get_stat_signature(name))
    return os.environ.get(name) if name.isidentifier() else None
