"""Record which Python code a cell or a task really runs, through `sys.monitoring`.

The callback runs whenever a function starts. After `function_events.CALL_BUDGET` callbacks in total, it
disables itself for each code object that starts, until the next trace begins. A long task thus pays nothing
for repeated calls. Native functions are not reported.

Enabling the disabled events again is costly, because Python then instruments every function anew. A trace may
therefore allow the functions of some packages to be "skipped": the event of such a function stays disabled
after its first start, and each later trace whose `SkipPolicy` includes the function's package assumes that
the function ran.
"""

import gc
import os
import sys
from collections.abc import Callable, Collection, Container
from functools import cache, cached_property, lru_cache, partial
from importlib import _bootstrap
from itertools import repeat
from sys import monitoring
from types import CodeType, FrameType

from msgspec import Struct

from nbdag.core.module_classification import (
    NBDAG_PATH_PREFIX,
    SITE_PACKAGES_PATH_SEGMENTS,
    STDLIB_PATH_PREFIX,
)
from nbdag.core.object_identity import get_object_id
from nbdag.observe import function_events

# The items are the filename of a code object, and those of its `co_names` that are names of standard modules.
type _CodeFacts = tuple[str, frozenset[str]]

# `inspect.CO_OPTIMIZED` is set for functions, but not for modules and class bodies.
FUNCTION_CODE_FLAG = 0x01
# A kernel makes thousands of calls into these packages for each cell, to exchange its messages. A trace
# assumes that they ran instead of recording them, unless its `records_messaging_code` is set.
MESSAGING_PACKAGES = frozenset({"enum", "ipykernel", "jupyter_client", "tornado", "traitlets", "zmq"})
# If a task exhausts its budget of callbacks, the events must be restarted before the next task. Each skipped
# function is then recorded again, which takes about as long as this many callbacks. The budget therefore
# grows by this count for each skipped function, up to `MAX_CALL_BUDGET`.
CALLS_PER_SKIPPED_FUNCTION = 10
MAX_CALL_BUDGET = 30_000

_active_traces: list[ExecutionTrace] = []
# `_record_start` returns early for the code objects with these ids. If exactly one trace is active, they are
# that trace's `ignored_code_ids` if it has a `start_listener`, and otherwise the keys of its `code_by_id`.
# With no active trace, they are `_unskipped_code_ids`. With several, the container is empty.
_recorded_code_ids: Container[int] = ()
# A library's function is inspected once for each process. `_inspected_code` keeps each code object alive, so
# that its id, which is the key here, is not reused.
_facts_by_code_id: dict[int, _CodeFacts] = {}
_inspected_code: list[CodeType] = []
_skippability_by_code_id: dict[int, bool] = {}  # The values are results of `SkipPolicy.accepts_function`.
# These are the ids of the library functions that have started outside any trace and were not skipped, as most
# of the functions that a kernel calls between cells.
_unskipped_code_ids: set[int] = set()
# `args[0]` is "start" while the garbage collector runs, and otherwise "stop". The finalizers that the
# collector calls belong to objects of earlier cells, such as a database connection, so no trace records them.
# `_collector_phase` is an `Exception` only because `Exception.__init__`, which stores its arguments in
# `args`, can serve as a native callback in `gc.callbacks`.
_collector_phase = Exception("stop")


class SkippedFunctions:
    """The functions whose events have stayed disabled since the events were last restarted."""

    def __init__(self) -> None:
        self.count = 0
        self.packages: set[str] = set()
        self.filenames: set[str] = set()
        self.module_names: set[str] = set()  # The code of the functions names these standard modules.


class SkipPolicy(Struct, frozen=True):
    """The functions that may be skipped: those of `packages` for which `accepts_function` is true."""

    packages: frozenset[str] = frozenset()
    # The arguments are the function's code, its package, and the standard modules that the code names.
    accepts_function: Callable[[CodeType, str, frozenset[str]], bool] = lambda *_: False


class LibraryFiles(Struct, frozen=True, eq=False):
    """Source files of libraries. An instance is hashed by identity, so it is a cheap cache key."""

    filenames: frozenset[str]
    module_names: frozenset[str]  # These are the dotted names of the modules that the files define.
    packages: frozenset[str]  # These are the top-level packages of `module_names`.


_skipped_functions = SkippedFunctions()
# This is the policy of the trace that started last. It stays in force after that trace stops.
_skip_policy = SkipPolicy()


class ExecutionTrace:
    """The code that any thread starts between `start` and `stop`. Read the properties after `stop`."""

    def __init__(self) -> None:
        self.code_by_id: dict[int, CodeType] = {}
        self.code_facts: set[_CodeFacts] = set()
        # The optional function `start_listener` is called with the code object and the stack frame of each
        # function that starts. It returns False if it need not see that code object again, and the object's
        # id is then added to `ignored_code_ids`.
        self.start_listener: Callable[[CodeType, FrameType], bool] | None = None
        self.ignored_code_ids: set[int] = set()
        self.records_messaging_code = False
        self.skip_policy = SkipPolicy()
        # The trace assumes that the skipped functions ran. These are their files, and the standard modules
        # that they name.
        self._assumed_filenames: frozenset[str] = frozenset()
        self._assumed_module_names: set[str] = set()

    def start(self) -> None:
        global _skipped_functions, _skip_policy
        _enable_monitoring()
        # Another active trace may need the functions that the policy of this trace would skip.
        _skip_policy = SkipPolicy() if _active_traces else self.skip_policy
        _active_traces.append(self)
        _update_recorded_code_ids()
        function_events.enable_events()
        if self.records_messaging_code or not _skipped_functions.packages <= _skip_policy.packages:
            _skipped_functions = SkippedFunctions()
            monitoring.restart_events()
        self._assumed_filenames = frozenset(_skipped_functions.filenames)
        self._assumed_module_names = _skipped_functions.module_names.copy()
        call_budget = function_events.CALL_BUDGET + CALLS_PER_SKIPPED_FUNCTION * _skipped_functions.count
        function_events.callback_results = repeat(None, min(call_budget, MAX_CALL_BUDGET))

    def stop(self) -> None:
        if self in _active_traces:
            _active_traces.remove(self)
            _update_recorded_code_ids()

    @property
    def code_objects(self) -> Collection[CodeType]:
        return self.code_by_id.values()

    @cached_property
    def recorded_filenames(self) -> set[str]:
        return {filename for filename, _ in self.code_facts}

    @cached_property
    def unreported_modules(self) -> frozenset[str]:
        """The modules whose functions may have run without an event.

        These are `MESSAGING_PACKAGES`, and the standard modules that the recorded code or a skipped function
        refers to, whose functions may be native.
        """
        recorded_names = (module_names for _, module_names in self.code_facts)
        return MESSAGING_PACKAGES.union(self._assumed_module_names, *recorded_names)

    @cached_property
    def library_files(self) -> LibraryFiles:
        """The files of installed and standard modules that have recorded code or skipped functions."""
        return _describe_library_files(
            self._assumed_filenames.union(filter(_get_package, self.recorded_filenames))
        )

    @property
    def library_modules(self) -> frozenset[str]:
        return self.library_files.module_names

    @property
    def packages(self) -> frozenset[str]:
        return self.library_files.packages


@lru_cache(maxsize=64)  # Consecutive tasks often run the same hundreds of files.
def _describe_library_files(filenames: frozenset[str]) -> LibraryFiles:
    packages = frozenset(filter(None, map(_get_package, filenames)))
    return LibraryFiles(filenames, frozenset(map(get_library_module_name, filenames)), packages)


@lru_cache(maxsize=16384)
def get_library_module_name(filename: str) -> str:
    """Return the module that `filename` defines, or an empty string for the user's code and for nbdag's."""
    if filename.startswith(NBDAG_PATH_PREFIX):
        return ""
    if filename.startswith("<frozen "):
        return filename.removeprefix("<frozen ").removesuffix(">")
    rooted_path = os.sep + filename
    segment = next(filter(rooted_path.__contains__, SITE_PACKAGES_PATH_SEGMENTS), None)
    if not (segment or filename.startswith(STDLIB_PATH_PREFIX)):
        return ""
    relative_path = rooted_path.rpartition(segment or STDLIB_PATH_PREFIX)[2]
    return relative_path.removesuffix(".py").replace(os.sep, ".").removesuffix(".__init__")


@cache
def _enable_monitoring() -> None:
    """Enable `PY_START` permanently, since changing global events re-instruments all code."""
    tool_id = function_events.acquire_tool_id()
    monitoring.register_callback(tool_id, monitoring.events.PY_START, _record_start)
    monitoring.set_events(tool_id, monitoring.events.PY_START)
    # The collector passes its phase to each callback. The callback must be native: Python code would receive
    # an interrupt that arrived during the collection, and the collector ignores a callback's exceptions.
    gc.callbacks.append(partial(Exception.__init__, _collector_phase))


@lru_cache(maxsize=16384)
def _get_package(filename: str) -> str | None:
    """Return the top-level package of `filename`, an empty string for user code, or None for nbdag's."""
    if filename.startswith(NBDAG_PATH_PREFIX):
        return None
    return get_library_module_name(filename).partition(".")[0]


def _update_recorded_code_ids() -> None:
    global _recorded_code_ids
    match _active_traces:
        case [trace]:
            _recorded_code_ids = trace.ignored_code_ids if trace.start_listener else trace.code_by_id
        case []:
            _recorded_code_ids = _unskipped_code_ids
        case _:
            _recorded_code_ids = ()


def _record_start(code: CodeType, _offset: int) -> object:
    if (code_id := get_object_id(code)) in _recorded_code_ids:
        return next(function_events.callback_results, monitoring.DISABLE)
    if (package := _get_package(code.co_filename)) is None or (
        package in MESSAGING_PACKAGES and not any(trace.records_messaging_code for trace in _active_traces)
    ):
        return monitoring.DISABLE
    if _collector_phase.args[0] == "start":
        return None
    # private API: importlib._bootstrap:_module_locks
    if package and _bootstrap._module_locks and not code.co_flags & FUNCTION_CODE_FLAG:  # type: ignore[attr-defined]
        # The body of a library's module or class runs only once, during its import. A task cannot depend on
        # what that body calls, because the module may as well have been imported before the task.
        for trace in _active_traces:
            trace.code_facts.add((code.co_filename, frozenset()))
        return monitoring.DISABLE
    for trace in _active_traces:
        if code_id not in trace.code_by_id:
            trace.code_by_id[code_id] = code
            trace.code_facts.add(_facts_by_code_id.get(code_id) or _inspect_code(code))
        if trace.start_listener and not trace.start_listener(code, sys._getframe(1)):
            trace.ignored_code_ids.add(code_id)
    if package in _skip_policy.packages and _is_skippable(code, code_id, package):
        filename, module_names = _facts_by_code_id[code_id]
        _skipped_functions.count += 1
        _skipped_functions.packages.add(package)
        _skipped_functions.filenames.add(filename)
        _skipped_functions.module_names |= module_names
        return monitoring.DISABLE
    if package and not _active_traces:
        # The id may be reused by another code object. That is harmless, because no trace reads this set.
        _unskipped_code_ids.add(code_id)
    return next(function_events.callback_results, monitoring.DISABLE)


def _is_skippable(code: CodeType, code_id: int, package: str) -> bool:
    """Return whether `_skip_policy` accepts `code`. If so, `_facts_by_code_id` has the facts about `code`."""
    if (is_skippable := _skippability_by_code_id.get(code_id)) is None:
        if not code.co_flags & FUNCTION_CODE_FLAG:
            return False
        _, module_names = _facts_by_code_id.get(code_id) or _inspect_code(code)
        is_skippable = _skippability_by_code_id[code_id] = _skip_policy.accepts_function(
            code, package, module_names
        )
    return is_skippable


def _inspect_code(code: CodeType) -> _CodeFacts:
    """Return the facts about `code`, and make its calls to `WATCHED_NATIVE_CALLEE` names raise events."""
    function_events.watch_native_calls(code)
    facts = code.co_filename, sys.stdlib_module_names.intersection(code.co_names)
    if code.co_flags & FUNCTION_CODE_FLAG and get_library_module_name(code.co_filename):
        _facts_by_code_id[get_object_id(code)] = facts
        _inspected_code.append(code)
    return facts
