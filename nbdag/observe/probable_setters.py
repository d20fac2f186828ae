"""Find the calls that may set state which a library keeps where nbdag cannot observe it, as in native code.

A call whose result is discarded is found by `configuration_effects`. A probable setter is a call that uses
its result, but takes only settings and gives only a status, such as `previous = library.tune(2)`.
"""

import ast
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from types import ModuleType

from nbdag.analysis.attribute_paths import get_argument_nodes, get_attribute_path
from nbdag.observe.code_units import CodeUnit
from nbdag.observe.extension_points import get_library_traits, may_keep_unobserved_state
from nbdag.observe.library_mutation import resolve_callee
from nbdag.serialization.snapshot import is_small_scalar

# A status passes through these expressions to the `print`, `assert` or `if` that consumes it.
PASS_THROUGH_NODE_TYPES = ast.BoolOp, ast.Compare, ast.FormattedValue, ast.JoinedStr, ast.UnaryOp


def iter_probable_setters(
    code_units: Iterable[CodeUnit], variables: Mapping[str, object], result: object = None
) -> Iterator[tuple[str, ast.Call]]:
    """Yield the qualified name and the node of each probable setter in `code_units`.

    `variables` has the values of the global variables after `code_units` ran. `result` is the value of the
    cell's last expression, if that is known.
    """
    for unit in code_units:
        if not unit.facts.tree or not any(iter_called_packages([unit])):
            continue
        for call in _iter_status_calls(unit.facts.tree, unit, variables, is_small_scalar(result)):
            name = unit.resolve_library_name(get_attribute_path(call.func)) or ""
            is_chained = any(isinstance(node, ast.Call) for node in ast.walk(call.func))
            if not is_chained and _may_set_state(name) and _takes_only_settings(call, unit, variables):
                yield name, call


def iter_called_packages(code_units: Iterable[CodeUnit]) -> Iterator[str]:
    """Yield each package with unobservable state that has a function which `code_units` call."""
    for unit in code_units:
        for call in unit.facts.calls:
            if not call.is_chained and _may_set_state(name := unit.resolve_library_name(call.path) or ""):
                yield name.partition(".")[0]


def _may_set_state(qualified_name: str) -> bool:
    """Return whether `qualified_name` is an impure function of a package with unobservable state.

    The arguments of a class are assumed to affect only the new instance, which is fingerprinted like any
    other value, unless `LibraryWriteWatcher` observes a write.
    """
    if not _has_unobservable_state(qualified_name.partition(".")[0]):
        return False
    from nbdag.observe.pure_functions import is_pure_function  # deferred for start-up time

    callee = resolve_callee(qualified_name)
    # `callee.function` omits a decorator, which may keep state, and so does the receiver of a method.
    members = vars(callee.receiver) if isinstance(callee.receiver, ModuleType) else {}
    is_pure = is_pure_function(members.get(qualified_name.rpartition(".")[2]))
    return not (is_pure or isinstance(callee.function, type))


@cache
def _has_unobservable_state(package: str) -> bool:
    """Return whether `package` is a third-party library whose traits do not cover its global state."""
    traits = get_library_traits(package)
    return (
        package not in sys.stdlib_module_names
        and may_keep_unobserved_state(package)
        and not (traits.has_no_hidden_state or traits.has_observable_io or traits.is_native_database_driver)
    )


def _iter_status_calls(
    tree: ast.AST, unit: CodeUnit, variables: Mapping[str, object], is_result_scalar: bool
) -> Iterator[ast.Call]:
    """Yield the calls in `tree` whose result may be a status instead of data.

    Such a result is printed or tested, is assigned to a local variable that is never read, or is a small
    scalar that the cell assigns or displays.
    """
    nodes = list(ast.walk(tree))
    loaded_names = {node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Load}
    pending: list[ast.AST] = []
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call() as call):
                if unit.global_names is not None:
                    is_status = name not in loaded_names
                else:
                    is_status = name in variables and is_small_scalar(variables[name])
                if is_status:
                    pending.append(call)
            case ast.Assert(test) | ast.If(test):
                pending.append(test)
            case ast.Call(ast.Name("print"), arguments):
                pending += arguments
            case ast.Module([*_, ast.Expr(value)]) if is_result_scalar:
                pending.append(value)
    for node in pending:
        if isinstance(node, ast.Call):
            yield node
        elif isinstance(node, PASS_THROUGH_NODE_TYPES):
            pending += ast.iter_child_nodes(node)


def _takes_only_settings(call: ast.Call, unit: CodeUnit, variables: Mapping[str, object]) -> bool:
    """Return whether `call` has arguments, and each name in them is a small scalar or a library's member."""
    arguments = get_argument_nodes(call)
    names = (node.id for argument in arguments for node in ast.walk(argument) if isinstance(node, ast.Name))
    return bool(arguments) and all(
        unit.resolve_library_name((name,)) or (name in variables and is_small_scalar(variables[name]))
        for name in names
    )
