"""Reads of the clock, and values that are meant to differ on each run.

The reads in user code are inferred from the source, and those in a library are observed. A date parser fills
in the missing fields of a partial date, such as "10:30", from the current date, so a result that depends on
such a parse is valid only on that day.
"""

import ast
import re
import sys
import time
from collections.abc import Iterator
from functools import cached_property

from nbdag.analysis.attribute_paths import AttributePath
from nbdag.analysis.source_facts import CallSite, find_elapsed_time_paths
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import (
    CalledUniqueValueFunction,
    CurrentDateChanged,
    DrewUnseededRandomNumbers,
    ReadCurrentTime,
    ReadSystemState,
    ReadTimer,
)
from nbdag.observe.audit_hooks import EventArguments, EventListeners, iter_caller_frames
from nbdag.observe.clock_calls import CURRENT_DATE_NAMES, ClockRead, classify_clock_read
from nbdag.observe.code_units import get_library_qualified_name
from nbdag.observe.context import ObservationContext
from nbdag.observe.execution_trace import get_library_module_name
from nbdag.observe.extension_points import DATE_PARSE_EVENT, get_library_traits
from nbdag.observe.function_events import WATCHED_CALL_EVENT
from nbdag.observe.protocol import ObservationResult, Observer
from nbdag.observe.task_events import is_called_by_user_code

type Date = tuple[int, ...]  # The items are the year, the month and the day.

# This pattern matches the functions and methods whose result is relative to the current time, such as "3 days
# ago".
RELATIVE_TIME_FUNCTION_PATTERN = compile_lazily(
    r"humanize|diff_for_humans|natural(time|day|date)|(past|future)_date(time)?|date(_time)?_this_\w+|"
    r"date(_time)?_between|date_of_birth|is_(past|future)"
)
# A library's function with such a name, as `today` or `now_in_system_tz`, is assumed to read the clock.
CURRENT_DATE_FUNCTION_PATTERN = compile_lazily(r"(now|today|utcnow)(_\w+)?")
SQL_CURRENT_DATE_PATTERN = compile_lazily(
    r"\b(current_date|current_timestamp|(now|today|getdate|unixepoch)\(\))|'now'", re.IGNORECASE
)
# Each match of `SQL_CURRENT_DATE_PATTERN` contains one of these strings. Each string maps to one of its
# characters that has no case, because the search for a single character is many times faster.
SQL_CURRENT_DATE_HINTS = {"current_": "_", "()": "(", "'now'": "'"}
UNIQUE_VALUE_FUNCTION_PATTERN = compile_lazily(
    r"uuid\.uuid[14678]|secrets\.(?!compare)|(os|posix|nt)\.(urandom|getpid)|random\.SystemR"
)
RANDOM_GENERATOR_CONSTRUCTORS = frozenset({"default_rng", "RandomState", "Random", "SeedSequence", "PCG64"})


class NondeterminismObserver(Observer[Date]):
    """The observation is the date on which the result is valid, if the result depends on the date."""

    observes_external_state = True

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.start_time = time.time()
        self.uses_current_date = False

    def get_listeners(self) -> EventListeners:
        return {DATE_PARSE_EVENT: self._on_date_parse, WATCHED_CALL_EVENT: self._on_watched_call}

    def collect_observation(self) -> Date | None:
        result = self.result
        strings = self.context.known_strings
        has_date_keyword = not CURRENT_DATE_NAMES.isdisjoint(strings)
        casts_date_keyword = has_date_keyword and any(text.startswith("datetime64") for text in strings)
        if casts_date_keyword or any(map(_has_sql_current_date, strings)):
            result.external_effects.append(ReadCurrentTime())
        for name, call in (*self.context.resolved_calls, *self._iter_indirect_calls()):
            name = name or ""
            traits = get_library_traits(name)
            reads_clock = _reads_current_time(name, call)
            if (
                call.measures_elapsed_time
                or _matches_pattern(traits.timer_pattern, name)
                or (reads_clock and call.path in self._elapsed_time_paths)
            ):
                result.nondeterminism_sources.append(ReadTimer())
            elif reads_clock or (
                has_date_keyword
                and _matches_pattern(traits.date_parser_pattern, name)
                and self._may_pass_date_keyword(call)
            ):
                result.external_effects.append(ReadCurrentTime())
            if _matches_pattern(traits.system_state_pattern, name):
                result.external_effects.append(ReadSystemState(".".join(call.path)))
            elif UNIQUE_VALUE_FUNCTION_PATTERN.match(name):
                result.external_effects.append(CalledUniqueValueFunction(".".join(call.path)))
            elif name and call.path[-1] in RANDOM_GENERATOR_CONSTRUCTORS and not call.arguments:
                result.nondeterminism_sources.append(DrewUnseededRandomNumbers())
        return time.localtime(self.start_time)[:3] if self.uses_current_date else None

    @staticmethod
    def find_changes(observation: Date) -> Iterator[Reason]:
        if observation != time.localtime()[:3]:
            yield CurrentDateChanged()

    @staticmethod
    def read_signatures(observation: Date) -> list[object]:
        return [time.localtime()[:3]]

    @cached_property
    def _elapsed_time_paths(self) -> set[AttributePath]:
        """The functions that the task calls only to measure durations, as in the methods of a timer class."""
        trees = [unit.facts.tree for unit in self.context.code_units]
        if not all(trees) or any(self._iter_indirect_calls()):
            return set()
        return find_elapsed_time_paths(filter(None, trees))

    def _on_date_parse(self, arguments: EventArguments) -> None:
        if not self.uses_current_date:
            reads_current_date = arguments[0]
            self.uses_current_date = reads_current_date(arguments[1:])

    def _on_watched_call(self, arguments: EventArguments) -> None:
        filename, callee, first_argument = arguments
        read = classify_clock_read(callee.__name__, first_argument, self.start_time)
        reads_clock = read is ClockRead.DATE_KEYWORD or (read and may_return_clock_value(filename))
        if not reads_clock or ReadCurrentTime() in self.result.external_effects:
            return
        if is_called_by_user_code(filename) and not _is_called_by_plotting_backend(filename):
            self.result.external_effects.append(ReadCurrentTime())

    def _may_pass_date_keyword(self, call: CallSite) -> bool:
        """Return whether an argument of `call` may be "now" or "today", as opposed to a column's name."""
        variables = {**self.context.inputs, **self.context.outputs}
        pending: list[ast.AST] = list(call.arguments)
        while pending:
            match node := pending.pop():
                case ast.Constant(value=str(text)) if text in CURRENT_DATE_NAMES:
                    return True
                case ast.Name(id=name):
                    if name not in variables or isinstance(variables[name].value, str | list | tuple | dict):
                        return True
                case ast.Subscript(value=container):
                    pending.append(container)
                case _:
                    pending += ast.iter_child_nodes(node)
        return False

    def _iter_indirect_calls(self) -> Iterator[tuple[str, CallSite]]:
        """Yield a `CallSite` for each function such as `now` or `uuid4` that other code may call.

        The task passes the function as an argument, as in `default_factory=datetime.now`, or has it inside an
        input, so the source shows no call.
        """
        for name in (*self._iter_passed_function_names(), *self._iter_input_function_names()):
            if not name:
                continue
            path = tuple(name.split("."))
            if (
                get_library_traits(name).clock_argument_limits.get(name) == 0
                or path[-1] in CURRENT_DATE_NAMES
                or UNIQUE_VALUE_FUNCTION_PATTERN.match(name)
            ):
                yield name, CallSite(path[-2:])

    def _iter_passed_function_names(self) -> Iterator[str | None]:
        for unit in self.context.code_units:
            yield from map(unit.resolve_library_name, unit.facts.passed_paths)

    def _iter_input_function_names(self) -> Iterator[str | None]:
        """Yield the qualified names of the library functions that are nested inside the inputs.

        A function that is itself the value of a variable is omitted, because the source shows how it is
        called.
        """
        inputs = self.context.inputs.values()
        functions = [
            function
            for snapshot in inputs
            if not snapshot.user_modules
            for function in snapshot.library_functions
        ]
        if not functions:
            return
        variable_value_ids = {id(snapshot.value) for snapshot in inputs}
        for unit in self.context.code_units:
            variable_value_ids.update(id(unit.namespace.get(name)) for name in unit.global_names or ())
        yield from (
            get_library_qualified_name(function)
            for function in functions
            if id(function) not in variable_value_ids
        )


def may_return_clock_value(filename: str) -> bool:
    """Return whether a clock value that the third-party module `filename` reads may reach a task's result.

    The result is False for a module that matches its library's `timestamp_module_pattern`, because such a
    module reads the clock only for metadata, progress bars or logs. It is also False for standard modules and
    for user code. The clock reads of user code are found in its source, where `time.time() - start` can be
    recognized as a duration.
    """
    module_name = get_library_module_name(filename)
    is_third_party = bool(module_name) and module_name.partition(".")[0] not in sys.stdlib_module_names
    return is_third_party and not _matches_pattern(
        get_library_traits(module_name).timestamp_module_pattern, module_name
    )


def _is_called_by_plotting_backend(filename: str) -> bool:
    """Return whether a plotting backend, such as matplotlib, called the library that contains `filename`.

    To place the ticks of a date axis, matplotlib creates a `dateutil` recurrence rule, which reads the clock
    for its default start. matplotlib then replaces that start, so the clock does not affect the figure.
    """
    package = get_library_module_name(filename).partition(".")[0]
    packages = (
        get_library_module_name(frame.f_code.co_filename).partition(".")[0] for frame in iter_caller_frames()
    )
    caller = next((other for other in packages if other != package), "")
    return bool(package) and get_library_traits(caller).is_plotting_backend


def _matches_pattern(pattern: str, qualified_name: str) -> bool:
    return bool(pattern and re.match(pattern, qualified_name))


def _has_sql_current_date(text: str) -> bool:
    """Return whether `text` matches `SQL_CURRENT_DATE_PATTERN`.

    `text` may be a whole corpus, so the far faster substring search for `SQL_CURRENT_DATE_HINTS` comes first.
    """
    if text.isidentifier():  # A string such as "current_date" is a column's name, and not a statement.
        return False
    hints = [hint for hint, character in SQL_CURRENT_DATE_HINTS.items() if character in text]
    has_hint = bool(hints) and any(map(text.lower().__contains__, hints))
    return has_hint and SQL_CURRENT_DATE_PATTERN.search(text) is not None


def _reads_current_time(qualified_name: str, call: CallSite) -> bool:
    """Return whether `call` reads the clock. `qualified_name` is empty unless a library owns the callee."""
    # `__import__("time").time()` has the name "builtins.__import__.time", which lacks the module. The module
    # is assumed to be `time`.
    qualified_name = qualified_name.replace("builtins.__import__.", "time.")
    traits = get_library_traits(qualified_name)
    if RELATIVE_TIME_FUNCTION_PATTERN.fullmatch(call.path[-1]) or _matches_pattern(
        traits.clock_pattern, qualified_name
    ):
        return True
    if qualified_name in traits.clock_argument_limits:
        argument_count = sum(getattr(argument, "value", argument) is not None for argument in call.arguments)
        return argument_count <= traits.clock_argument_limits[qualified_name]
    if qualified_name:
        return bool(CURRENT_DATE_FUNCTION_PATTERN.fullmatch(qualified_name.rpartition(".")[2]))
    return len(call.path) > 1 and call.path[-1] in CURRENT_DATE_NAMES
