"""What integrations tell the observers about third-party libraries."""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from msgspec import Struct

from nbdag.core.diagnostics import get_logger
from nbdag.core.reasons.base import Reason
from nbdag.core.registry import ExtensionPoint, failed_integrations

type SettingValues = dict[str, Any]
type GeneratorState = tuple[Any, ...] | bytes  # The state must be data that `marshal` accepts.
# The argument is the `ObservationContext`, which cannot be imported here without an import cycle.
type ContextPredicate = Callable[[Any], bool]
type ExternalEffectDetector = Callable[[Any], Iterable[Reason]]


class LibraryTraits(Struct, frozen=True):
    """Declarative facts about a library.

    "It" and "its" in the comments below refer to that library. Each `*_pattern` is a regular expression.
    """

    # The library opens files in Python, or passes each path through `os.fspath`, so every file that it opens
    # causes an audit event.
    has_observable_io: bool = False
    follows_file_references: bool = False  # Its native code opens files that another file names.
    # Its Python functions pass paths and queries unchanged to native code. nbdag therefore wraps its Python
    # I/O functions to see their arguments, and not only its native ones.
    forwards_to_native_code: bool = False
    # Its functions keep no global state. A call whose result is discarded is therefore not assumed to
    # configure the library.
    is_stateless: bool = False
    # Each of its global states is registered by its integration, or is set only by a function that stores an
    # argument in Python. Its other functions are therefore not assumed to change its state.
    has_no_hidden_state: bool = False
    extended_packages: tuple[str, ...] = ()  # Importing the library changes these packages.
    # It depends on these stateless packages, as pandas does on numpy. If a task refers to the library, the
    # task's `ExecutionTrace` may assume that functions of these packages ran instead of recording them again.
    required_packages: tuple[str, ...] = ()
    is_native_database_driver: bool = False
    is_native_network_client: bool = False
    reads_remote_urls: bool = False  # Its native code reads URLs.
    # Its subprocesses only inspect the machine, or run the library's own code on the arguments of the call.
    # Starting them therefore does not count as an external effect of the task.
    has_internal_subprocesses: bool = False
    # It copies all of `os.environ` only to pass it on, as `subprocess` does for a child process. The copy
    # therefore does not make every environment variable an input of the task.
    copies_environment: bool = False
    # It reads data from worker processes through pipes. Linux adds those bytes to the process's count of
    # bytes read, so a high count is no evidence that the task read an unobserved file.
    reads_worker_pipes: bool = False
    creates_plots: bool = False
    is_plotting_backend: bool = False  # Other libraries' `plot` methods draw with this library.
    environment_prefix: str = ""  # Its native code reads the environment variables with this prefix.
    # The environment variables with these prefixes, such as "POLARS_FMT_", are options that its
    # `SettingGroup` records. They are left out of the digest of the variables that start with
    # `environment_prefix`.
    option_variable_prefixes: tuple[str, ...] = ()
    private_path_fragment: str = ""  # This text occurs in the paths of its caches and temporary files.
    configuration_magics: tuple[str, ...] = ()
    # With this argument, the magic `configuration_magics[0]` only selects what a kernel already has by
    # default, as "inline" does for `%matplotlib`.
    default_magic_line: str | None = None
    # The library may compile a string that refers to the user's variables, such as a formula. This pattern
    # finds the names of those variables in the compiled text.
    variable_pattern: str = ""
    # This pattern matches the start of the names of modules that read the clock only for metadata, progress
    # bars or logs. A clock read in such a module does not prevent reuse of the task's result.
    timestamp_module_pattern: str = ""
    # The following patterns match the start of a qualified function name.
    observed_state_pattern: str = ""  # The function changes only state that an observer records.
    # The function draws no random numbers, so it does not depend on a seed that the library was given.
    deterministic_pattern: str = ""
    timer_pattern: str = ""  # The function's result includes elapsed time.
    clock_pattern: str = ""  # The function always reads the current time.
    system_state_pattern: str = ""  # The function reports machine state, such as free memory.
    date_parser_pattern: str = ""  # The function reads the current time when passed "now" or "today".
    # Some functions read the current time only if an argument is omitted. The qualified name of each maps to
    # the largest argument count with which it reads the time: 1 for `time.strftime`, whose second argument is
    # the time to format.
    clock_argument_limits: Mapping[str, int] = {}


class EventTarget(NamedTuple):
    """A function that is wrapped to raise an audit event while a task runs."""

    module_name: str
    class_name: str  # The name is empty for a module-level function.
    function_name: str
    leading_arguments: tuple[object, ...] = ()  # These precede the call's arguments in the event.


class SettingGroup(Struct, frozen=True):
    """Process-wide options. Each function takes the module `module_name` as its first argument."""

    module_name: str
    # `read_values` returns only the options that differ from their defaults. It thus returns {} for an
    # unconfigured library, which is also the value used for a library that is not imported.
    read_values: Callable[[Any], SettingValues]
    write_value: Callable[[Any, str, Any], object]  # The value may be `DefaultSetting`.
    # This optional function is cheaper than `read_values`. While its result stays equal, no option has
    # changed, and the previous result of `read_values` is reused.
    get_change_token: Callable[[Any], object] | None = None
    # This optional function takes the `ObservationContext` instead of the module. It returns whether the
    # options affect a task that does not itself use the library.
    affects_task: ContextPredicate | None = None
    # This optional function takes the `ObservationContext` instead of the module. It returns a regular
    # expression that matches the names of the options that the task did not read.
    find_unread_options: Callable[[Any], str] | None = None
    # This optional function takes the code object of a library function, and returns True if that function
    # reads options. An `ExecutionTrace` never skips such a function, because `find_unread_options` must know
    # whether the function ran.
    reads_options: Callable[[CodeType], bool] | None = None


class RandomGenerator(Struct, frozen=True):
    """A global random generator. Each function takes the generator's module as its first argument."""

    seed_function_names: tuple[str, ...]
    get_state: Callable[[Any], GeneratorState]
    set_state: Callable[[Any, Any], object]
    reseed: Callable[[Any], object]  # This function seeds the generator from the system's entropy.
    # This function returns whether the generator is seeded. It detects a seed that was set before nbdag
    # wrapped the functions in `seed_function_names`.
    was_seeded: Callable[[Any], bool] | None = None


class FigureManager(Struct, frozen=True):
    """A module that holds the open figures. Each function takes that module as its argument."""

    list_open_figures: Callable[[Any], list[Any]]
    has_backend: Callable[[Any], bool]
    select_backend: Callable[[Any], object]


DRAW_EVENT = "nbdag.draw"  # This event is raised when a library creates or changes a figure.
# The first argument of this event is a predicate. Given the other arguments, the predicate returns whether
# the call reads the current date.
DATE_PARSE_EVENT = "nbdag.date_parse"

LIBRARY_TRAITS = ExtensionPoint[str, LibraryTraits]()  # The keys are top-level packages.
EVENT_TARGETS = ExtensionPoint[EventTarget, str]()  # Each target maps to the event that it raises.
SETTING_GROUPS = ExtensionPoint[str, SettingGroup]()  # The keys are top-level packages.
RANDOM_GENERATORS = ExtensionPoint[str, RandomGenerator]()  # The keys are module names.
FIGURE_MANAGERS = ExtensionPoint[str, FigureManager]()  # The keys are module names.
EXTERNAL_EFFECT_DETECTORS = ExtensionPoint[str, ExternalEffectDetector]()  # The keys are top-level packages.

# These modules hold only data and are loaded on first use. Traits are not in the integration packages,
# because they are needed before a library is imported.
BUILT_IN_TRAIT_MODULES = ("nbdag.observe.stdlib_traits", "nbdag.integrations._library_traits")
_DEFAULT_TRAITS = LibraryTraits()


@cache
def get_loaded_entries[Key, Entry](extension_point: ExtensionPoint[Key, Entry]) -> Mapping[Key, Entry]:
    """Return the entries of `extension_point`. Only the first call loads integrations.

    Listeners read these entries on every event, so the lookup must be cheap. The result is the registry's own
    mapping, and so receives later registrations. `ObservationSession` loads the integrations of newly
    imported libraries at its start, after each import and at its end.
    """
    return extension_point.get_entries()


def get_library_traits(name: str) -> LibraryTraits:
    """Return the traits of the package that the dotted `name` starts with."""
    return get_all_library_traits().get(name.partition(".")[0], _DEFAULT_TRAITS)


@cache
def get_all_library_traits() -> Mapping[str, LibraryTraits]:
    """Return the traits by package. An entry in `LIBRARY_TRAITS` overrides `BUILT_IN_TRAIT_MODULES`."""
    entries = get_loaded_entries(LIBRARY_TRAITS)
    for module_name in BUILT_IN_TRAIT_MODULES:
        for package, traits in import_module(module_name).TRAITS_BY_PACKAGE.items():
            if package not in entries:
                LIBRARY_TRAITS.register(package, traits)
    return entries


@cache
def may_keep_unobserved_state(package: str) -> bool:
    """Return False if `package` keeps no state, or if an observer records its state as settings."""
    traits = get_library_traits(package)
    return bool(package) and not (traits.is_stateless or traits.observed_state_pattern)


def list_imported_figure_managers() -> list[tuple[FigureManager, ModuleType]]:
    return [
        (manager, sys.modules[module_name])
        for module_name, manager in get_loaded_entries(FIGURE_MANAGERS).items()
        if module_name in sys.modules
    ]


def record_integration_failure(module_name: str, error: Exception) -> None:
    """Record that the library of `module_name` cannot be observed, so tasks that use it always run."""
    package = module_name.partition(".")[0]
    if package not in failed_integrations:
        get_logger(__name__).debug("cannot observe %s", module_name, exc_info=error)
        failed_integrations[package] = f"{type(error).__name__}: {error}"
