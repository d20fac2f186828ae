"""Environment variables that a task read or wrote. A value that was read is stored as a digest."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NotRequired, TypedDict

from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.module_classification import is_library_path
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.error import ReasonError
from nbdag.core.reasons.observation import (
    EnvironmentNamesChanged,
    EnvironmentVariableChanged,
    SetSecretVariable,
)
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.configuration_log import configuration_log
from nbdag.observe.context import ObservationContext
from nbdag.observe.environment_copies import EnvironmentCopyDetector
from nbdag.observe.extension_points import get_library_traits
from nbdag.observe.files.signatures import get_stat_signature
from nbdag.observe.files.write_attribution import collect_task_text
from nbdag.observe.protocol import ObservationResult, Observer, merge_nested_mappings
from nbdag.observe.resources import Resource, ResourceType
from nbdag.serialization.digest_cache import compute_repr_digest

ENVIRONMENT_GROUP = "environ"  # This group of a `ProcessState` holds the result of `copy_raw_environment`.
# A shell or Jupyter sets these variables for each process. They are inputs only if user code reads them by
# name. Iterating over `os.environ` does not count as such a read.
PER_PROCESS_PREFIXES = "JPY_", "NBDAG_", "PYDEVD_", "PYTEST_"
TERMINAL_SIZE_NAMES = "COLUMNS", "LINES"
PER_PROCESS_NAMES = frozenset(
    {"_", "OLDPWD", "PWD", "SHLVL", "PYTHONHASHSEED", "MPLBACKEND", *TERMINAL_SIZE_NAMES}
)
TERMINAL_NAMES = frozenset({"TERM", "PAGER", "GIT_PAGER", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR"})
# These variables never hold a secret, so even a computed value may be stored.
NON_SECRET_VARIABLE_PATTERN = compile_lazily(r"(PYTHONHASHSEED|\w+_THREADS|CUDA_VISIBLE_DEVICES)$")
# Libraries set switches such as `TOKENIZERS_PARALLELISM` to these values, which cannot be secrets.
BOOLEAN_VALUES = frozenset({"0", "1", "false", "true", "False", "True", "FALSE", "TRUE"})
TIME_ZONE_VARIABLE = "TZ"  # The C library reads this variable on behalf of any package.
LOCALE_PREFIXES = "LANG", "LC_"  # The C library reads these variables in `locale.setlocale(category, "")`.
# This pattern finds the variables that a shell command or a script names, as in `$HOST`, `${HOST}`,
# `os.environ["HOST"]` or `getenv("HOST")`.
VARIABLE_REFERENCE_PATTERN = compile_lazily(r"""(?:\$\{?|(?i:env)[\w.]*[(\[]\s*['"])([A-Za-z_]\w*)""")
MAX_SEARCHED_FILES = 8
MAX_SEARCHED_FILE_BYTES = 100_000

# The items are a path, the start and end offsets of a value in that file, and the value's digest.
type ValueLocation = tuple[str, int, int, str]


class EnvironmentObservation(TypedDict):
    read_digests: dict[str, str]
    # This digest of all variable names is None unless the task iterated over the environment.
    names_digest: str | None
    # A name prefix, such as "POLARS_", maps to a digest of all the variables whose names start with it. A
    # library's native code may read those variables without raising an event.
    prefix_digests: dict[str, str]
    written_values: dict[str, str | None]  # The value is None for a deleted variable.
    # These variables were set to a value that occurs in a file that the task read, such as `.env`. The value
    # may be a secret, so only its location is stored, and a replay reads the value from that file again.
    written_locations: NotRequired[dict[str, ValueLocation]]


class EnvironmentObserver(Observer[EnvironmentObservation]):
    observes_external_state = True
    merge_observations = staticmethod(merge_nested_mappings)

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.initial_variables = context.initial_settings[ENVIRONMENT_GROUP]
        self.read_names: set[str] = set()
        self.written_names: set[str] = set()
        self.iterated_all_variables = False
        self.copy_detector = EnvironmentCopyDetector()
        # The task opened these files for reading. `_locate_value` searches them for the value of each
        # variable that the task set.
        self.opened_paths: dict[str, None] = {}
        self.written_locations: dict[str, ValueLocation] = {}

    def get_listeners(self) -> EventListeners:
        return {
            "open": self._on_open,
            "os.putenv": self._on_write,
            "os.unsetenv": self._on_write,
            "nbdag.getenv": self._on_read,
            "nbdag.iterate_environment": self._on_iterate,
        }

    def collect_observation(self) -> EnvironmentObservation | None:
        prefixes = self._list_variable_prefixes()
        self._add_worker_reads()
        self._add_subprocess_reads()
        if not (prefixes or self.read_names or self.written_names or self.iterated_all_variables):
            return None
        initial_values = decode_environment(self._select_accessed_variables())
        if self.iterated_all_variables:
            self.read_names = {
                name for name in self.read_names.union(initial_values) if not is_incidental_variable(name)
            }
        return EnvironmentObservation(
            read_digests={
                name: compute_repr_digest(initial_values.get(name)) for name in sorted(self.read_names)
            },
            names_digest=_compute_names_digest(initial_values) if self.iterated_all_variables else None,
            prefix_digests=_compute_prefix_digests(self.initial_variables, prefixes),
            written_values=self._collect_written_values(initial_values) if self.written_names else {},
            written_locations=self.written_locations,
        )

    @staticmethod
    def find_changes(observation: EnvironmentObservation) -> Iterator[Reason]:
        for name, digest in observation["read_digests"].items():
            if compute_repr_digest(os.environ.get(name)) != digest:
                yield EnvironmentVariableChanged(name)
        current_digests = _compute_prefix_digests(copy_raw_environment(), observation["prefix_digests"])
        for prefix, digest in observation["prefix_digests"].items():
            if current_digests[prefix] != digest:
                yield EnvironmentVariableChanged(f"{prefix}*" if prefix.endswith("_") else prefix)
        if observation["names_digest"] and observation["names_digest"] != _compute_names_digest(os.environ):
            yield EnvironmentNamesChanged()

    @staticmethod
    def read_signatures(observation: EnvironmentObservation) -> list[object]:
        # This method is called for every cell that runs. It reads `os.environ._data`, because
        # `os.environ.get` would raise an audit event for each variable.
        raw_names = map(os.environ.encodekey, observation["read_digests"])
        return list(map(os.environ._data.get, raw_names))  # type: ignore[attr-defined]

    @staticmethod
    def iter_read_resources(observation: EnvironmentObservation) -> Iterator[Resource]:
        names = {*observation["read_digests"], *(observation["prefix_digests"].keys() & {TIME_ZONE_VARIABLE})}
        return (Resource(ResourceType.ENVIRONMENT_VARIABLE, name) for name in sorted(names))

    @staticmethod
    def iter_written_resources(observation: EnvironmentObservation) -> Iterator[Resource]:
        names = *observation["written_values"], *observation.get("written_locations", ())
        return (Resource(ResourceType.ENVIRONMENT_VARIABLE, name) for name in names)

    @staticmethod
    def replay_effects(observation: EnvironmentObservation) -> None:
        for name, value in observation["written_values"].items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        for name, (path, start, end, digest) in observation.get("written_locations", {}).items():
            value = os.fsdecode(_read_small_file(path)[start:end])
            if compute_repr_digest(value) != digest:
                raise ReasonError(EnvironmentVariableChanged(name))
            os.environ[name] = value

    def _select_accessed_variables(self) -> dict[Any, Any]:
        """Return the part of `initial_variables` that the task read or wrote."""
        if self.iterated_all_variables:
            return self.initial_variables
        raw_names = map(os.environ.encodekey, self.read_names | self.written_names)
        return {name: self.initial_variables[name] for name in raw_names if name in self.initial_variables}

    def _list_variable_prefixes(self) -> set[str]:
        """Return the name prefixes of the variables that the task's packages may read unobserved.

        A read by native code raises no audit event, and a read during an earlier import happened before the
        task was observed.
        """
        prefixes = {TIME_ZONE_VARIABLE} if self.context.packages else set()
        for package in self.context.packages - sys.stdlib_module_names:
            prefixes.add(get_library_traits(package).environment_prefix or f"{package.upper()}_")
        if "locale" in self.context.packages or "locale" in configuration_log:
            prefixes.update(LOCALE_PREFIXES)
        return prefixes

    def _add_subprocess_reads(self) -> None:
        """Add the variables that the task's commands and their scripts name to `read_names`.

        An option such as `ttl=` lets a task that starts a subprocess be reused. That task must still run
        again if a variable in its command, such as `$DATABASE_URL`, changes.
        """
        if self.context.file_accesses.has_child_processes:
            names = VARIABLE_REFERENCE_PATTERN.findall(collect_task_text(self.context))
            self.read_names.update(
                name for name in names if name not in self.written_names and not is_incidental_variable(name)
            )

    def _add_worker_reads(self) -> None:
        """Add the identifiers among the task's strings to `read_names` if a worker process may read them.

        A read in a worker process raises no event in this process.
        """
        if self.context.uses_any_attribute(("environ", "getenv")) or any(
            call.path == ("getenv",) for _, call in self.context.resolved_calls
        ):
            packages = self.context.reached_packages
            if any(get_library_traits(package).copies_environment for package in packages):
                names = {text for text in self.context.known_strings if text.isidentifier()}
                self.read_names |= names - self.written_names

    def _on_open(self, arguments: EventArguments) -> None:
        raw_path, mode, _ = arguments
        if (
            mode == "r"
            and isinstance(raw_path, str | os.PathLike)
            and len(self.opened_paths) < MAX_SEARCHED_FILES
        ):
            path = os.fsdecode(raw_path)
            if not is_library_path(path):
                self.opened_paths[path] = None

    def _locate_value(self, value: str) -> ValueLocation | None:
        """Find `value` in a file that the task read, such as the `.env` file of `load_dotenv`."""
        raw_value = os.fsencode(value)
        for path in self.opened_paths:
            content = _read_small_file(path)
            # A file that contains `${` may interpolate variables whose reads were not recorded, so it is
            # skipped.
            if b"${" not in content and (start := content.find(raw_value)) >= 0:
                return path, start, start + len(raw_value), compute_repr_digest(value)
        return None

    def _on_read(self, arguments: EventArguments) -> None:
        name = os.fsdecode(arguments[1]) if isinstance(arguments[1], bytes) else arguments[1]
        if not isinstance(name, str) or self.copy_detector.consume_read(name):
            return
        if name in self.read_names or name in self.written_names:
            return
        if not (caller_type := audit_hooks.classify_caller()):
            return
        is_read_by_name = (caller_type == "user" and not self.iterated_all_variables) or (
            name in TERMINAL_SIZE_NAMES and _is_terminal_size_requested()
        )
        if is_read_by_name or not (
            is_incidental_variable(name) or (caller_type == "stdlib" and _is_proxy_lookup())
        ):
            self.read_names.add(name)

    def _on_iterate(self, _arguments: EventArguments) -> None:
        caller_type = audit_hooks.classify_caller()
        if caller_type in ("stdlib", "library") and _is_caller_copying_environment():
            self.copy_detector.start_copy()
        elif caller_type in ("user", "library") and not _is_proxy_lookup():
            self.iterated_all_variables = True

    def _on_write(self, arguments: EventArguments) -> None:
        if audit_hooks.classify_caller():
            self.written_names.add(os.fsdecode(arguments[0]))

    def _collect_written_values(self, initial_values: Mapping[str, str]) -> dict[str, str | None]:
        """Return the written values that are safe to store for a replay.

        A value that is not a literal in the source may be a secret. If a file that the task read contains
        that value, only its location is stored, in `written_locations`. Otherwise the task is uncacheable.
        """
        literals = set(self.context.string_literals)
        written_values = {}
        for name in sorted(self.written_names):
            value = os.environ.get(name)
            if name not in literals and value == initial_values.get(name):
                continue  # A library set the variable temporarily and then restored it.
            if (
                value is None
                or value in literals
                or value in BOOLEAN_VALUES
                or NON_SECRET_VARIABLE_PATTERN.match(name)
            ):
                written_values[name] = value
            elif location := self._locate_value(value):
                self.written_locations[name] = location
            else:
                self.result.uncacheable_reasons.append(SetSecretVariable(name))
        return written_values


def copy_raw_environment() -> dict[Any, Any]:
    """Return a copy of the environment in the platform's encoding, which is much faster than decoding it."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


def decode_environment(raw_variables: Mapping[Any, Any]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in raw_variables.items()}


def _compute_prefix_digests(raw_variables: Mapping[Any, Any], prefixes: Iterable[str]) -> dict[str, str]:
    """Return a digest of the variables with each prefix, or an empty string if there are none."""
    digests = dict.fromkeys(sorted(prefixes), "")
    raw_prefixes = tuple(map(os.environ.encodekey, digests))
    variables = decode_environment(
        {name: value for name, value in raw_variables.items() if name.startswith(raw_prefixes)}
    )
    for prefix in digests if variables else ():
        option_prefixes = get_library_traits(prefix.rstrip("_").lower()).option_variable_prefixes
        if items := [
            (name, value)
            for name, value in variables.items()
            if name.startswith(prefix)
            and not (is_incidental_variable(name) or name.startswith(option_prefixes))
        ]:
            digests[prefix] = compute_repr_digest(sorted(items))
    return digests


def _read_small_file(path: str) -> bytes:
    # The signature is a string unless `path` is a regular file.
    if isinstance(get_stat_signature(path), str):
        return b""
    with open(path, "rb") as file:
        return file.read(MAX_SEARCHED_FILE_BYTES)


def _is_caller_copying_environment() -> bool:
    """Return whether the code that iterates over the environment belongs to a library that only copies it."""
    frame, _ = audit_hooks.find_direct_caller()
    return bool(frame and get_library_traits(str(frame.f_globals.get("__name__"))).copies_environment)


@lru_cache(maxsize=1024)
def is_incidental_variable(name: str) -> bool:
    """Return whether `name` describes the terminal or the process, rather than configuring a program."""
    return (
        name in PER_PROCESS_NAMES
        or name in TERMINAL_NAMES
        or name.startswith(PER_PROCESS_PREFIXES)
        or name.endswith("_THREADS")
    )


def _is_terminal_size_requested() -> bool:
    """Return whether user code called `shutil.get_terminal_size`, and that function raised the event."""
    frame = audit_hooks.find_caller_frame()
    return bool(
        frame
        and frame.f_code.co_name == "get_terminal_size"
        and frame.f_back
        and audit_hooks.classify_source_file(frame.f_back.f_globals.get("__file__")) == "user"
    )


def _is_proxy_lookup() -> bool:
    """Return whether `urllib` raised the current event. It reads every variable to find proxy settings."""
    return any(frame.f_code.co_name == "getproxies_environment" for frame in audit_hooks.iter_caller_frames())


def _compute_names_digest(variables: Mapping[str, str]) -> str:
    return compute_repr_digest(sorted(name for name in variables if not is_incidental_variable(name)))
