"""Find the functions of user modules that a task can reach, so that observers can ignore the rest."""

from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

from nbdag.core.module_classification import is_library_module_name, is_library_namespace
from nbdag.observe.code_units import CodeUnit
from nbdag.serialization.bytecode import iter_code_objects
from nbdag.serialization.code_hash import compute_code_fingerprint
from nbdag.serialization.snapshot_cache import take_snapshot

DYNAMIC_MEMBER_ACCESS_NAMES = frozenset({"getattr", "vars", "getmembers", "__dict__", "attrgetter", "*"})
CONSTRUCTOR_NAMES = frozenset({"__new__", "__init__", "__post_init__"})
# A call or a `with` statement runs these methods although no code names them.
IMPLICIT_METHOD_NAMES = CONSTRUCTOR_NAMES | {"__call__", "__enter__", "__exit__"}


def find_reachable_functions(
    values: Iterable[object], member_names: Iterable[str], in_data: bool = True
) -> list[FunctionType]:
    """Return the user functions that `values` refer to, directly or transitively.

    If `in_data` is true, containers and instances are searched too. Otherwise only the methods of user
    classes and their instances are. A module's member or a method is followed only if its name is in
    `member_names`, or occurs in a function that was already found.
    """
    pending = list(values)
    referenced_names = set(member_names)
    visited: dict[int, object] = {}  # The values keep the objects alive, so that their ids are not reused.
    modules: list[ModuleType] = []
    methods: dict[int, tuple[str, object]] = {}
    functions: list[FunctionType] = []
    while pending:
        for value in [candidate for candidate in pending if id(candidate) not in visited]:
            visited[id(value)] = value
            if isinstance(value, ModuleType):
                if not is_library_namespace(vars(value)):
                    modules.append(value)
            elif isinstance(value, FunctionType) and not is_library_namespace(value.__globals__):
                functions.append(value)
                referenced_names.update(*(code.co_names for code in iter_code_objects([value.__code__])))
                pending += get_referenced_objects(value)
            elif in_data:
                snapshot = take_snapshot(value, None)
                pending += [*snapshot.user_functions, *snapshot.user_modules]
            else:
                methods |= {id(method): (name, method) for name, method in _iter_user_methods(value)}
        pending += [
            method
            for name, method in methods.values()
            if name in referenced_names or name in IMPLICIT_METHOD_NAMES
        ]
        has_dynamic_access = not DYNAMIC_MEMBER_ACCESS_NAMES.isdisjoint(referenced_names)
        members = (item for module in modules for item in list(vars(module).items()))
        pending += [
            member
            for name, member in members
            if name in referenced_names or (has_dynamic_access and name[:2] != "__")
        ]
        pending = [candidate for candidate in pending if id(candidate) not in visited]
    return functions


def find_called_functions(unit: CodeUnit) -> list[FunctionType]:
    """Return the user functions that `unit` calls or passes, transitively, without inspecting data."""
    paths = *(call.path for call in unit.facts.calls), *unit.facts.passed_paths
    callees = (unit.namespace.get(path[0]) for path in paths if path)
    return find_reachable_functions(callees, unit.facts.member_names, in_data=False)


def _iter_user_methods(value: object) -> Iterator[tuple[str, FunctionType]]:
    """Yield the methods that user code defines for `value`, with their names.

    If `value` is an instance and not a class, its constructors have already run and are omitted.
    """
    for base in (value if isinstance(value, type) else type(value)).__mro__:
        if not is_library_module_name(base.__module__):
            for name, member in vars(base).items():
                function = member.__func__ if type(member) in (classmethod, staticmethod) else member
                if type(function) is FunctionType and (
                    isinstance(value, type) or name not in CONSTRUCTOR_NAMES
                ):
                    yield name, function


def get_referenced_objects(function: FunctionType) -> list[object]:
    """Return the closure values, global values and defaults of `function`."""
    closure_values = [cell.cell_contents for cell in function.__closure__ or () if cell != type(cell)()]
    global_values = map(function.__globals__.get, compute_code_fingerprint(function.__code__).global_names)
    return [*closure_values, *global_values, function.__defaults__, function.__kwdefaults__]
