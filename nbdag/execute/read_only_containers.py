"""Prove that a cell cannot mutate built-in containers, or instances of the notebook's classes.

The cell and the functions that it can reach may write only to containers that they create, and may use only
the builtins in `READ_ONLY_BUILTINS` and the packages in `READ_ONLY_PACKAGES`. Any other builtin or package
makes the proof fail, and the inputs are then checked for mutations. The exception is a call such as
`pd.DataFrame(rows)`, which uses only the `constructor_attributes` that an integration has listed.
"""

import ast
import builtins
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import replace
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from nbdag.analysis.read_only_api import READ_ONLY_APIS
from nbdag.core.garbage_collection import disable_garbage_collection
from nbdag.core.module_classification import is_library_module_name
from nbdag.execute.cell_body import CellBody
from nbdag.execute.job import Job
from nbdag.observe.code_units import parse_code_body
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.builtin_containers import LEAF_TYPES
from nbdag.serialization.code_hash import NAMED_TUPLE_FIELD_TYPE, compute_code_fingerprint
from nbdag.serialization.reduction import is_mutable_type
from nbdag.serialization.snapshot import Namespace, Snapshot
from nbdag.serialization.snapshot_cache import find_cached_snapshot, take_snapshot

CONTAINER_TYPES = (list, dict, set, deque, Counter, OrderedDict, bytearray)
# A type is passive if no operator or iteration mutates its instances. `defaultdict` and iterators, for
# example, are not passive.
PASSIVE_TYPES = frozenset(
    {
        *CONTAINER_TYPES,
        tuple,
        frozenset,
        object,
        type,
        FunctionType,
        CellType,
        property,
        NAMED_TUPLE_FIELD_TYPE,
    }
)
PASSIVE_PACKAGES = frozenset({"abc", "dataclasses", "datetime", "decimal", "enum", "fractions", "numbers"})
READ_ONLY_PACKAGES = PASSIVE_PACKAGES | frozenset(
    "builtins collections _collections itertools math statistics string time types typing reprlib".split()  # noqa: SIM905
)
READ_ONLY_BUILTINS = frozenset(
    """abs all any bin bool bytes chr classmethod complex dict divmod enumerate filter float format frozenset
    hash hex id int isinstance issubclass iter len list map max min next oct ord pow print property range repr
    reversed round set slice sorted staticmethod str sum super tuple type zip NotImplemented""".split()  # noqa: SIM905
)
READ_ONLY_METHODS = frozenset(
    """copy count difference elements fromkeys get index intersection isdisjoint issubset issuperset items
    keys most_common symmetric_difference total union values""".split()  # noqa: SIM905
).union(dir(str), dir(bytes))
MUTATING_METHODS = frozenset().union(*map(dir, CONTAINER_TYPES)) - READ_ONLY_METHODS
SHELL_NAMES = frozenset({"get_ipython", "open", "In", "Out"})
CONSTRUCTOR_NAMES = frozenset({"__init__", "__post_init__"})
GENERATED_MEMBER_NAMES = frozenset({"__annotate_func__", "__replace__"})
NEW_CONTAINER_FUNCTIONS = (*CONTAINER_TYPES, sorted)
NEW_VALUE_NODES = (ast.Constant, ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)


def is_read_only_cell(job: Job, writable_names: Collection[str] = ()) -> bool:
    """Return whether `job` provably mutates none of the `mutable_objects` of its input snapshots.

    The cell itself may add, remove and reorder the items of the built-in containers in `writable_names`.
    """
    if type(job.body) is not CellBody or not job.body.tree or job.reads_any_name:
        return False
    constructor_attributes: set[str] = set()
    for name, snapshot in job.inputs.items():
        if module_attributes := _get_constructor_attributes(snapshot.value):
            constructor_attributes |= module_attributes
        elif not is_passive_input(_omit_writable_container(snapshot) if name in writable_names else snapshot):
            return False
    # A call such as `pd.DataFrame(rows)` may call methods such as `keys` on instances of the notebook's
    # classes. Adding those names to `attributes` makes the loop below check the user's methods of that name.
    attributes = set(READ_ONLY_METHODS if constructor_attributes else ())
    outer_names = job.inputs.keys() - writable_names
    if not _is_read_only_code(
        job.body.tree.body, outer_names, job.namespace, attributes, writable_names=writable_names
    ):
        return False
    checked: set[FunctionType] = set()
    while functions := _find_reachable_functions(job, attributes) - checked:
        if not all(_is_read_only_function(function, job, attributes) for function in functions):
            return False
        checked |= functions
    return not constructor_attributes or attributes <= constructor_attributes | READ_ONLY_METHODS


def can_be_writable(value: Any) -> bool:
    """Return whether `value` is a container that `is_read_only_cell` accepts in `writable_names`.

    Reading a `defaultdict` may add an item, but runs no other code if its factory is a built-in type.
    """
    if type(value) is defaultdict:
        return any(value.default_factory is cls for cls in (*CONTAINER_TYPES, int, float, str))
    return type(value) in (list, dict, set)


def _omit_writable_container(snapshot: Snapshot) -> Snapshot:
    if not can_be_writable(snapshot.value):
        return snapshot
    members = [member for member in snapshot.mutable_objects if member is not snapshot.value]
    return replace(snapshot, mutable_objects=members)


def _get_constructor_attributes(value: object) -> frozenset[str]:
    """Return the `constructor_attributes` of the library if `value` is its top-level module."""
    api = READ_ONLY_APIS.get_entries().get(value.__name__) if type(value) is ModuleType else None
    return api.constructor_attributes if api else frozenset()


def is_passive_input(snapshot: Snapshot) -> bool:
    if not (snapshot.digest or snapshot.is_sampled) or snapshot.user_modules:
        return False
    for function in snapshot.library_functions:
        owner = getattr(function, "__self__", None)
        if owner is builtins and function.__name__ not in READ_ONLY_BUILTINS:
            return False
        if not isinstance(owner, ModuleType | type | None):
            return False
    object_types = set(map(type, snapshot.mutable_objects))
    return READ_ONLY_PACKAGES.issuperset(snapshot.packages) and all(map(_is_passive_type, object_types))


def is_read_only_definition(snapshot: Snapshot, job: Job) -> bool:
    """Return whether `job` can mutate nothing through the class, function or module of `snapshot`.

    A function that is also in an input of `job` is skipped, because `is_read_only_cell` checks that function.
    """
    if not (snapshot.user_functions or snapshot.mutable_objects):
        return True
    functions = set(snapshot.user_functions).difference(
        *(other.user_functions for other in job.inputs.values())
    )
    return is_passive_input(snapshot) and all(
        _is_read_only_function(function, job, set()) for function in functions
    )


def does_sample_cover_value(sampled: Snapshot, complete: Snapshot) -> bool:
    """Return whether a proof for `sampled` also holds for `complete`, the snapshot of the whole value."""
    return (
        set(map(type, complete.mutable_objects)) <= set(map(type, sampled.mutable_objects))
        and set(complete.user_functions) <= set(sampled.user_functions)
        and is_passive_input(complete)
    )


def has_representative_sample(snapshot: Snapshot, user_namespace: Namespace | None) -> bool:
    """Return whether a proof by `is_read_only_cell` for the sampled `snapshot` holds for its whole value.

    The sample may have missed an object that reading mutates, such as a `defaultdict` or an iterator, so the
    types of all objects in the value are checked.
    """
    complete = find_cached_snapshot(snapshot.value, user_namespace)
    if complete and complete.digest and does_sample_cover_value(snapshot, complete):
        return True
    with disable_garbage_collection():
        return next(_iter_unproven_objects(snapshot), None) is None


def may_change_when_read(sampled: Snapshot) -> bool:
    """Return whether `sampled.value` holds a stateful object that `is_read_only_cell` has not considered."""
    with disable_garbage_collection():
        return not all(map(_is_stateless, _iter_unproven_objects(sampled, _has_only_attributes)))


def _iter_unproven_objects(
    sampled: Snapshot, is_exempt: Callable[[type], bool] = lambda _cls: False
) -> Iterator[object]:
    """Yield the objects in `sampled.value` whose type is not passive, or whose methods the sample lacks."""
    from nbdag.serialization.traversal import TypeTraversal  # deferred for start-up time

    checked_classes = {member for member in sampled.mutable_objects if isinstance(member, type)}
    checked_classes.update(CONTAINER_TYPES, (tuple, frozenset, object))

    def is_proven(cls: type) -> bool:
        is_checked = cls in checked_classes and _is_passive_type(cls)
        return is_checked or cls.__module__ in PASSIVE_PACKAGES or is_exempt(cls)

    for cls, objects in TypeTraversal(sampled.value).iter_objects_by_type(is_proven):
        if not is_proven(cls):
            yield from objects


def _has_only_attributes(cls: type) -> bool:
    """Return whether `cls` is a `SimpleNamespace`, or a user's class that defines at most a constructor."""
    if is_library_module_name(cls.__module__):
        return cls is SimpleNamespace
    return _is_passive_type(cls) and all(
        name in CONSTRUCTOR_NAMES or name in GENERATED_MEMBER_NAMES or _is_generated_method(base, member)
        for base in cls.__mro__
        if not is_library_module_name(base.__module__)
        for name, member in vars(base).items()
        if _is_method_or_property(member)
    )


def _is_stateless(value: Any) -> bool:
    """Return whether reading or calling `value` can change no object that `value` holds."""
    cls: Any = type(value)
    if cls is FunctionType:
        defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
        return not value.__closure__ and LEAF_TYPES.issuperset(map(type, defaults))
    if callable(value) or issubclass(cls, Iterator) or not is_library_module_name(cls.__module__):
        return False
    return not value.dtype.hasobject if is_array(value) else not is_mutable_type(cls)


def _is_passive_type(cls: type) -> bool:
    return cls in (staticmethod, classmethod) or all(
        base in PASSIVE_TYPES
        or base.__module__ in PASSIVE_PACKAGES
        or not is_library_module_name(base.__module__)
        for base in cls.__mro__
    )


def _find_reachable_functions(job: Job, attributes: Collection[str]) -> set[FunctionType]:
    """Return the user's functions in the inputs of `job` that the cell may call.

    `attributes` are the attribute names that the code accesses. A method is included only if its name is in
    `attributes`, or if Python may call the method implicitly, as with `__len__`.
    """
    snapshots = [snapshot for snapshot in job.inputs.values() if snapshot.user_functions]
    reached: set[FunctionType] = set()
    methods: set[FunctionType] = set()
    for snapshot in snapshots:
        classes = {member for member in snapshot.mutable_objects if isinstance(member, type)}
        if not classes or callable(snapshot.value) != isinstance(snapshot.value, type):
            reached.update(snapshot.user_functions)
        for cls in classes:
            for name, member in vars(cls).items():
                functions = (
                    take_snapshot(member, job.user_namespace).user_functions
                    if _is_method_or_property(member)
                    else ()
                )
                methods.update(functions)
                is_implicit = name.startswith("_") and name.endswith("_")
                if (is_implicit or name in attributes) and not _is_generated_method(cls, member):
                    reached.update(functions)
    return reached | ({function for snapshot in snapshots for function in snapshot.user_functions} - methods)


def _is_method_or_property(member: object) -> bool:
    return isinstance(member, FunctionType | property | staticmethod | classmethod)


def _is_generated_method(cls: type, member: Any) -> bool:
    """Return whether `dataclass` or `namedtuple` compiled `member`, which writes only to a new object."""
    code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
    is_generated_class = "__dataclass_fields__" in vars(cls) or "_fields" in vars(cls)
    return is_generated_class and code is not None and code.co_filename == "<string>"


def _is_read_only_function(function: FunctionType, job: Job, attributes: set[str]) -> bool:
    code = function.__code__
    if function.__globals__ is not job.user_namespace or not (statements := parse_code_body(code)):
        return False
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 2]
    outer_names = {
        *parameters[: len(parameters) if code.co_flags & 0x0C else code.co_argcount + code.co_kwonlyargcount]
    }
    outer_names.update(code.co_freevars, compute_code_fingerprint(code).global_names)
    instance_name = (
        parameters[0] if code.co_name in CONSTRUCTOR_NAMES and "." in code.co_qualname and parameters else ""
    )
    return _is_read_only_code(statements, outer_names, job.namespace, attributes, instance_name)


def _is_read_only_code(
    statements: Iterable[ast.stmt],
    outer_names: Collection[str],
    namespace: Mapping[str, object],
    attributes: set[str],
    instance_name: str = "",
    writable_names: Collection[str] = (),
) -> bool:
    """Return whether `statements` provably mutate only objects that they create, or `writable_names`.

    The names of the attributes that `statements` access are added to `attributes`. `outer_names` are the
    variables that may hold objects which existed beforehand. If `statements` are the body of a constructor,
    `instance_name` is its `self` parameter, whose attributes may be assigned.
    """
    nodes = [node for statement in statements for node in ast.walk(statement)]
    bindings = list(_iter_bindings(nodes))
    bound_names = {name for name, _ in bindings}
    new_names = bound_names.union(writable_names).difference(
        outer_names, (name for name, value in bindings if not _is_new_value(value, namespace, bound_names))
    )

    def is_new_name(node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in new_names

    for node in nodes:
        match node:
            case ast.Global() | ast.Nonlocal() | ast.Import() | ast.ImportFrom() | ast.ClassDef():
                return False
            case ast.Name(name) if name in SHELL_NAMES or (
                name in vars(builtins) and name not in READ_ONLY_BUILTINS
            ):
                if not name.endswith(("Error", "Exception")):
                    return False
            case ast.Attribute(ast.Call(ast.Name("super"), []), "__init__", ast.Load()) if instance_name:
                pass
            case ast.Attribute(owner, name, ast.Load()):
                attributes.add(name)
                if name.startswith("__") or (name in MUTATING_METHODS and not is_new_name(owner)):
                    return False
            case ast.Attribute(owner, name):
                attributes.add(name)
                if (
                    not isinstance(owner, ast.Name)
                    or owner.id != instance_name
                    or instance_name in bound_names
                ):
                    return False
            case ast.Subscript(owner, _, ast.Store() | ast.Del()) if not is_new_name(owner):
                return False
            case ast.AugAssign(ast.Subscript(), ast.Add() | ast.Sub(), ast.Constant(int() | float())):
                # In `counts[key] += 1`, the item is not mutated in place, because no container supports
                # adding a number.
                pass
            case ast.AugAssign(target) if not is_new_name(target):
                return False
            case ast.MatchClass(kwd_attrs=names) if names:
                return False
    return True


def _iter_bindings(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, ast.expr | None]]:
    """Yield each name that `nodes` bind, with the assigned expression for a simple assignment, or else None.

    `nodes` must list every parent before its children, as `ast.walk` does.
    """
    assigned: set[ast.AST] = set()
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name) as target], value):
                assigned.add(target)
                yield name, value
            case ast.AugAssign(target):
                assigned.add(target)
            case ast.Name(name, ast.Store()) if node not in assigned:
                yield name, None
            case ast.arg(name) | ast.MatchMapping(rest=str(name)):
                yield name, None
            case _ if isinstance(bound_name := getattr(node, "name", None), str):
                yield bound_name, None


def _is_new_value(
    node: ast.expr | None, namespace: Mapping[str, object], bound_names: Collection[str]
) -> bool:
    match node:
        case ast.Call(ast.Name(name)) if name not in bound_names:
            function = namespace.get(name, vars(builtins).get(name))
            return any(function is known for known in NEW_CONTAINER_FUNCTIONS)
    return isinstance(node, NEW_VALUE_NODES)
