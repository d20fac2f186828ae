"""Identify a cell's calls to the functions of libraries whose state nbdag cannot observe.

Such a function may change state in native code, or in a table that is too large to compare, whatever the
function's name and result. The digests of the calls are therefore inputs of the later tasks that use the
library. A call does not prove that the state changed, so its digest is an input only of the tasks below its
cell, and is replaced when the cell is executed again. Every such call of a plain cell counts. Of a task, only
the probable setters count, because a restored task must run before other code can use the state that they
set.
"""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from types import FunctionType

from nbdag.analysis.dynamic_names import iter_string_literals
from nbdag.analysis.source_facts import collect_source_facts
from nbdag.core.secrets import is_secret, redact_literals
from nbdag.observe.code_units import CodeUnit, iter_function_code_units
from nbdag.observe.configuration_log import LibraryCalls
from nbdag.observe.context import ObservationContext
from nbdag.observe.probable_setters import iter_called_packages, iter_probable_setters
from nbdag.observe.reachable_functions import find_called_functions
from nbdag.serialization.array_predicates import is_array_or_frame
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.object_graph import is_builtin_data
from nbdag.serialization.sampling import take_affordable_snapshot
from nbdag.serialization.snapshot import is_small_scalar


def describe_plain_cell_calls(
    tree: ast.Module, code_units: Sequence[CodeUnit], namespace: Mapping[str, object]
) -> LibraryCalls:
    """Describe the calls of the cell `tree`, which has just run in `namespace` and can reach `code_units`."""
    if not any(iter_called_packages(code_units)):
        return {}
    setters = _group_setters(code_units, namespace)
    return {
        package: (digest, sorted({name for name, _ in setters.get(package, ())}))
        for package, digest in _compute_call_digests(tree, namespace).items()
    }


def describe_task_calls(context: ObservationContext, result: object, is_slow: bool) -> LibraryCalls:
    """Describe the probable setters of the task that ran in `context` and returned `result`.

    If the task `is_slow` and makes no other call to a third-party library, the probable setters must have
    taken the time. They are then assumed to compute their results instead of setting state.
    """
    variables = {name: snapshot.value for name, snapshot in {**context.inputs, **context.outputs}.items()}
    setters = _group_setters(context.code_units, variables, result)
    setter_names = {name for calls in setters.values() for name, _ in calls}
    if is_slow and all(
        name in setter_names or name.partition(".")[0] in sys.stdlib_module_names
        for name, _ in context.resolved_calls
        if name
    ):
        return {}
    return {
        package: (
            compute_repr_digest([_describe_call(call, variables) for _, call in calls]),
            sorted({name for name, _ in calls}),
        )
        for package, calls in setters.items()
    }


def _group_setters(
    code_units: Iterable[CodeUnit], variables: Mapping[str, object], result: object = None
) -> dict[str, list[tuple[str, ast.Call]]]:
    setters: dict[str, list[tuple[str, ast.Call]]] = {}
    for name, call in iter_probable_setters(code_units, variables, result):
        setters.setdefault(name.partition(".")[0], []).append((name, call))
    return setters


def _describe_call(call: ast.Call, variables: Mapping[str, object]) -> list[object]:
    """Return the source of `call`, and the values of its variables and environment variables."""
    values = [(node.id, variables.get(node.id)) for node in ast.walk(call) if isinstance(node, ast.Name)]
    values += _iter_environment_variables(iter_string_literals(call))
    return [
        redact_literals(ast.unparse(call)),
        *(value for name, value in values if is_small_scalar(value) and not is_secret(name, value)),
    ]


def _compute_call_digests(tree: ast.Module, namespace: Mapping[str, object]) -> dict[str, str]:
    """Map each package with unobservable state to a digest of the statements of `tree` that call it.

    `tree` is a cell that has just run in `namespace`. A statement that assigns into the result of such a call
    counts too, as `config.size = 2` does after `config = library.get_config()`, because the result may be a
    part of the library's state.
    """
    statements_by_package: dict[str, list[object]] = {}
    packages_by_result: dict[str, set[str]] = {}
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue
        cell_unit = CodeUnit(collect_source_facts(ast.Interactive([statement])), namespace)
        code_units = [cell_unit, *iter_function_code_units(find_called_functions(cell_unit))]
        packages = set(iter_called_packages(code_units))
        packages.update(
            *(packages_by_result.get(path[0], ()) for path in cell_unit.facts.member_assignments if path)
        )
        if not packages:
            continue
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        bound_names = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        packages_by_result |= dict.fromkeys(bound_names, packages)
        variables = [(node.id, namespace.get(node.id)) for node in names if node.id not in bound_names]
        for unit in code_units:
            variables += [(name, unit.namespace.get(name)) for name in unit.global_names or ()]
            variables += _iter_environment_variables(unit.facts.string_literals)
        digests = [
            take_affordable_snapshot(value, namespace).digest
            for name, value in variables
            if _has_stable_fingerprint(value) and not is_secret(name, value)
        ]
        for package in packages:
            statements_by_package.setdefault(package, []).append(
                (redact_literals(ast.unparse(statement)), digests)
            )
    return {package: compute_repr_digest(statements) for package, statements in statements_by_package.items()}


def _iter_environment_variables(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each environment variable that one of `texts` names."""
    for text in texts:
        if text.isidentifier() and text in os.environ:
            yield text, os.environ[text]


def _has_stable_fingerprint(value: object) -> bool:
    """Return whether `value` has the same fingerprint whether its task was executed or restored."""
    return isinstance(value, FunctionType | PurePath) or is_array_or_frame(value) or is_builtin_data(value)
