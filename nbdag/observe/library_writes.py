"""Observe the arguments of user code that a library stores in its modules, classes and singletons.

When a library's function starts, the module, class and singleton attributes that its code names are recorded.
This module calls them variables. After the cell, a variable counts as configured if it now holds an argument
that user code passed, or a number or string that replaced another one during such a call. A library's cache
or counter does not count. If user code passes a library's object to a user function, any item or attribute
that is then set on that object counts.
"""

import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from importlib import _bootstrap
from itertools import islice
from opcode import opmap
from types import CodeType, FrameType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from msgspec import Struct

from nbdag.core.module_classification import (
    find_singleton_name,
    is_library_file,
    is_library_module_name,
    is_library_namespace,
)
from nbdag.core.object_identity import get_object_id
from nbdag.observe.execution_trace import get_library_module_name
from nbdag.observe.extension_points import may_keep_unobserved_state
from nbdag.observe.library_counters import CounterTable, has_addition, list_counter_names
from nbdag.serialization.snapshot import is_small_scalar

# The id of an argument maps to the argument itself if it is a number or a short string, and otherwise to its
# type. A reference to any other argument would keep it alive, which could delay the closing of a file.
type ArgumentTable = dict[int, object]

CONTAINER_TYPES = (dict, list, set)
SETTING_TYPES = (int, float, str)
MAX_CONTAINER_LENGTH = 2000  # The items of a longer container are neither recorded nor searched.
MAX_ARGUMENT_ITEMS = 100
MAX_STARTS_PER_FUNCTION = 20
STORE_OPCODES = frozenset(opmap[name] for name in ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR"))
STORING_CALL_NAMES = frozenset({"add", "append", "extend", "insert", "setattr", "setdefault", "update"})

# The items are the top-level package of a code object ("" for user code), whether the code may store a value
# in library state that no other observer records, the names of the counters that the code may advance, and
# the code object, which is kept alive so that its id is not reused.
type _CodeFacts = tuple[str, bool, Sequence[str], CodeType]

_facts_by_code_id: dict[int, _CodeFacts] = {}
_is_library_file = lru_cache(maxsize=4096)(is_library_file)


class LibraryWrite(NamedTuple):
    qualified_name: str
    # Each item is a pair of a key and a value that was newly stored. The key is None unless the value was
    # stored in a dictionary.
    values: Sequence[object]


class _RecordedVariable(Struct, frozen=True):
    members: Mapping[str, Any]  # This is the live `__dict__` that has the variable.
    name: str
    initial_value: Any
    initial_items: Any  # This is a shallow copy of a container, and None for any other value.
    # User code passed these values, and one of `functions` received them.
    arguments: ArgumentTable
    # These library functions have `name` in their code, or received it as an argument.
    functions: list[CodeType]


class LibraryWriteWatcher:
    """Finds the library variables that a cell writes.

    Call `record_start` whenever a function starts, and read `writes` after the cell.
    """

    def __init__(
        self, passed_members: dict[str, Callable[[], object]], stores_parameter: Callable[[CodeType], bool]
    ) -> None:
        """Create a watcher for one execution of a cell.

        `passed_members` maps the name of each library member that user code passes as an argument to a
        callable that returns that member.

        `stores_parameter` tells from a function's bytecode whether the function stores a parameter.
        """
        # These members are looked up later, because the task may still have to import their modules.
        self._pending_members = passed_members
        self._stores_parameter = stores_parameter
        self._passed_containers: dict[str, tuple[Any, Any]] = {}  # Each value is a container and its copy.
        self._user_argument_ids: set[int] = set()
        self._called_packages: set[str] = set()  # User code called these packages directly.
        self._start_counts: dict[int, int] = {}  # The key is the object id of a code object.
        # Each key is the qualified name of a module, class or singleton, and the name of its attribute.
        self._variables: dict[tuple[str, str], _RecordedVariable] = {}
        self.counters = CounterTable()

    def record_start(self, code: CodeType, frame: FrameType) -> bool:
        """Save the current values of the library variables that `code`, which starts in `frame`, may write.

        Return False if later starts of `code` need not be reported.
        """
        # private API: importlib._bootstrap:_module_locks
        if _bootstrap._module_locks:  # type: ignore[attr-defined]
            return True
        code_id = get_object_id(code)
        package, may_store, counter_names, _ = _facts_by_code_id.get(code_id) or _inspect_code(code)
        if not may_keep_unobserved_state(package):
            if self._pending_members and not package and code.co_argcount:  # A user function is starting.
                self._record_passed_members()
            return bool(self._pending_members) and not package
        if counter_names and code_id not in self._start_counts:
            self._record_counters(code, frame, counter_names)
        # The caller is identified by its globals, because reading `f_code` would raise an audit event.
        is_user_call = frame.f_back is not None and not _is_library_file(
            frame.f_back.f_globals.get("__file__") or ""
        )
        if not (is_user_call or (may_store and package in self._called_packages)):
            return may_store
        start_count = self._start_counts[code_id] = self._start_counts.get(code_id, 0) + 1
        if start_count > MAX_STARTS_PER_FUNCTION:
            return False
        parameters = dict(frame.f_locals)
        parameters.pop("self", None)
        values = list(_flatten_arguments(parameters.values()))
        if is_user_call:
            self._called_packages.add(package)
            self._user_argument_ids.update(map(get_object_id, values))
        arguments: ArgumentTable = {
            get_object_id(value): value if is_small_scalar(value) else type(value)
            for value in values
            if get_object_id(value) in self._user_argument_ids or _is_user_function(value)
        }
        if is_user_call:
            # A function such as `mock.patch.object` receives the owner and the name of the variable.
            names = [value for value in values if type(value) is str]
            self._record_variables(code, parameters.values(), names, arguments)
        if arguments and may_store:
            self._record_variables(code, _list_owners(code, frame), code.co_names, arguments)
        return True

    def _record_counters(self, code: CodeType, frame: FrameType, counter_names: Sequence[str]) -> None:
        # With this entry, later starts of `code` skip this method.
        self._start_counts[get_object_id(code)] = 0
        # A counter of instances may be an attribute of the receiver's class, or of one of its bases.
        for owner in (*_list_owners(code, frame), *type(frame.f_locals.get("self")).__mro__):
            if owner_name := _get_owner_name(owner):
                members = ChainMap(vars(owner), vars(type(owner)))  # type: ignore[arg-type]
                self.counters.record_counters(owner_name, members, counter_names)

    def _record_passed_members(self) -> None:
        for name, resolve_member in list(self._pending_members.items()):
            if (member := resolve_member()) is not None:
                del self._pending_members[name]
                container: Any = vars(member) if _get_owner_name(member) else member
                if type(container) in (*CONTAINER_TYPES, MappingProxyType):
                    self._passed_containers[name] = container, container.copy()

    def _record_variables(
        self, code: CodeType, owners: Iterable[object], names: Iterable[str], arguments: ArgumentTable
    ) -> None:
        for owner in owners:
            if not (owner_name := _get_owner_name(owner)):
                continue
            members = vars(owner)
            for name in filter(members.__contains__, names):
                if variable := self._variables.get((owner_name, name)):
                    variable.arguments.update(arguments)
                    variable.functions.append(code)
                else:
                    value = members[name]
                    items = value.copy() if _is_small_container(value) else None
                    self._variables[owner_name, name] = _RecordedVariable(
                        members, name, value, items, dict(arguments), [code]
                    )

    @cached_property
    def writes(self) -> list[LibraryWrite]:
        """The library variables that now hold an argument of user code, or a value computed from one.

        The first read of this property discards the saved initial values.
        """
        writes = [
            LibraryWrite(".".join(key), values)
            for key, variable in self._variables.items()
            if (values := _list_stored_arguments(variable))
            and (
                not all(map(_has_interned_value, values))
                or any(map(self._stores_parameter, variable.functions))
            )
        ]
        written_names = {write.qualified_name for write in writes}
        writes += (
            LibraryWrite(name, values)
            for key, variable in self._variables.items()
            if (name := ".".join(key)) not in written_names and (values := _list_computed_settings(variable))
        )
        writes += (
            LibraryWrite(name, values)
            for name, (container, initial_items) in self._passed_containers.items()
            if (
                values := [
                    item for item in _list_new_items(container, initial_items) if not _is_lazy_member(item)
                ]
            )
        )
        self._variables.clear()
        self._passed_containers.clear()
        return writes


def _inspect_code(code: CodeType) -> _CodeFacts:
    package = get_library_module_name(code.co_filename).partition(".")[0]
    may_store = may_keep_unobserved_state(package) and not (
        STORING_CALL_NAMES.isdisjoint(code.co_names) and STORE_OPCODES.isdisjoint(code.co_code[::2])
    )
    facts = package, may_store, list_counter_names(code) if may_keep_unobserved_state(package) else (), code
    if package:  # The facts of user code are not cached, so that the code is released with its cell.
        _facts_by_code_id[get_object_id(code)] = facts
    return facts


def _list_owners(code: CodeType, frame: FrameType) -> list[object]:
    """Return the objects whose attributes `code`, which starts in `frame`, may assign."""
    module_globals = frame.f_globals
    return [
        sys.modules.get(module_globals.get("__name__", "")),
        *map(frame.f_locals.get, ("self", "cls")),
        *map(module_globals.get, code.co_names),
    ]


def _list_stored_arguments(variable: _RecordedVariable) -> list[tuple[object, object]]:
    """Return the key and the value of each argument that `variable` holds now and did not hold before."""
    value: Any = variable.members.get(variable.name)
    initial_items = variable.initial_items
    if value is not variable.initial_value:
        return [(None, value)] if _is_recorded_argument(value, variable.arguments) else []
    if initial_items is None or not _is_small_container(value):
        return []
    return [
        (key, item)
        for key, item in _list_new_items(value, initial_items)
        # An entry such as `table[value] = value` only serves to share equal objects. It is part of a cache,
        # and not configuration.
        if _is_recorded_argument(item, variable.arguments) and item is not key
    ]


def _list_computed_settings(variable: _RecordedVariable) -> list[tuple[object, object]]:
    """Return the key and the value of each number or string in `variable` that has replaced another one.

    Such a value is assumed to be computed from a number or a string that user code passed. A cache adds new
    keys instead, and a flag or a lazily created object has another type. A number that a function has added
    to is a counter.
    """
    if not any(type(argument) in SETTING_TYPES for argument in variable.arguments.values()):
        return []
    value = variable.members.get(variable.name)
    changes = [(None, variable.initial_value, value)]
    if type(value) is dict and type(variable.initial_items) is dict:
        changes = [(key, initial, value.get(key)) for key, initial in variable.initial_items.items()]
    return [
        (key, current)
        for key, initial, current in changes
        if type(initial) in SETTING_TYPES
        and type(current) in SETTING_TYPES
        and initial is not current
        and initial != current
        and (type(current) is str or not any(map(has_addition, variable.functions)))
    ]


def _list_new_items(container: Any, initial_items: Any) -> list[tuple[object, object]]:
    """Return the keys and items that `container` has and its earlier copy `initial_items` lacks.

    For a list or a set, each key is None.
    """
    if type(initial_items) is dict:
        pairs = list(container.items())
        return [(key, item) for key, item in pairs if initial_items.get(key, initial_items) is not item]
    initial_ids = set(map(get_object_id, initial_items))
    return [(None, item) for item in list(container) if get_object_id(item) not in initial_ids]


def _has_interned_value(pair: tuple[object, object]) -> bool:
    """Return whether Python interns the value in `pair`, which is a key and a value.

    A library that computes an equal value then gets the same object, so identity does not prove that the
    library stored the user's argument.
    """
    value = pair[1]
    return (
        type(value) is bool
        or (type(value) is int and -5 <= value <= 256)
        or (type(value) is str and len(value) < 2)
    )


def _is_lazy_member(pair: tuple[object, object]) -> bool:
    """Return whether the name and value in `pair` are a submodule or a private attribute.

    Python or a library may add such a member to a module or a class on first use, so it is not taken for
    configuration.
    """
    key, value = pair
    return isinstance(value, ModuleType) or (type(key) is str and key.startswith("_"))


def _is_recorded_argument(value: object, arguments: ArgumentTable) -> bool:
    entry = arguments.get(get_object_id(value))
    return entry is not None and (entry is value or entry is type(value))


def _flatten_arguments(values: Iterable[Any]) -> Iterator[object]:
    """Yield each of `values` other than None, and the first items of those that are containers."""
    for value in values:
        if type(value) is dict:
            yield from islice(value.values(), MAX_ARGUMENT_ITEMS)
        elif type(value) in (list, tuple):
            yield from value[:MAX_ARGUMENT_ITEMS]
        if value is not None:
            yield value


def _get_owner_name(owner: Any) -> str | None:
    """Return the qualified name of `owner` if it is a module, a class or a singleton of a library."""
    owner_type = type(owner)
    if issubclass(owner_type, ModuleType):
        return owner.__name__ if is_library_namespace(vars(owner)) else None
    if issubclass(owner_type, type):
        return f"{owner.__module__}.{owner.__name__}" if is_library_module_name(owner.__module__) else None
    module_name = owner_type.__module__
    if module_name == "builtins" or not owner_type.__dictoffset__ or not is_library_module_name(module_name):
        return None
    name = find_singleton_name(owner)
    return name and f"{module_name}.{name}"


def _is_small_container(value: Any) -> bool:
    return type(value) in CONTAINER_TYPES and len(value) <= MAX_CONTAINER_LENGTH


def _is_user_function(value: Any) -> bool:
    function = value.__func__ if type(value) is MethodType else value
    return type(function) is FunctionType and not is_library_namespace(function.__globals__)
