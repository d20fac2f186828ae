"""User functions that are registered with a library, as an accessor, a patch or a hook.

The library can call them for any task, so they are inputs of every task that uses the library.
"""

import ast
from collections.abc import Iterable, Iterator

from nbdag.core.module_classification import is_library_module_name
from nbdag.observe.code_units import CodeUnit
from nbdag.serialization.snapshot import Namespace
from nbdag.serialization.snapshot_cache import take_snapshot

# Each pair is a namespace and a name in that namespace.
CallbackReferences = tuple[tuple[Namespace, str], ...]


def find_callback_references(unit: CodeUnit, expressions: Iterable[ast.AST]) -> CallbackReferences:
    """Return references to the user callables in `expressions`.

    If an expression is itself a lambda or a definition, the globals that its body reads are included.
    """
    namespace = unit.function_globals or unit.namespace
    names = dict.fromkeys(name for node in expressions for name in _iter_user_code_names(node, unit))
    return tuple((namespace, name) for name in names) if isinstance(namespace, dict) else ()


def compute_callback_digests(references: CallbackReferences) -> list[str | None]:
    return [take_snapshot(namespace.get(name), None).digest for namespace, name in references]


def _iter_user_code_names(tree: ast.AST, unit: CodeUnit) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda | ast.FunctionDef | ast.ClassDef):
            # The import is deferred to reduce start-up time.
            from nbdag.analysis.global_usage import analyze_global_usage

            yield from sorted(analyze_global_usage(node).call_time_names)
            if not isinstance(node, ast.Lambda):
                yield node.name
        elif isinstance(node, ast.Name) and callable(value := unit.namespace.get(node.id)):
            module_name = getattr(value, "__module__", None)
            if not is_library_module_name(module_name):
                yield node.id
