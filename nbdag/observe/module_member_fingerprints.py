"""Fingerprint only those members of a user module that a task can reach, so that other edits are ignored."""

import ast
from collections.abc import Collection, Sequence
from types import ModuleType

from nbdag.core.module_classification import is_library_namespace
from nbdag.observe.code_units import CodeUnit
from nbdag.observe.reachable_functions import DYNAMIC_MEMBER_ACCESS_NAMES
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.fingerprints import compute_snapshot

LITERAL_NODE_TYPES = ast.Constant, ast.Dict, ast.List, ast.Set, ast.Tuple, ast.UnaryOp, ast.USub, ast.Load


def find_member_names(code_units: Sequence[CodeUnit], module_names: Collection[str]) -> set[str] | None:
    """Return the member names of user modules that `code_units` may use, or None if any may be used.

    `module_names` are the variables and attributes that hold a user module. If one of them is passed as an
    argument, the callee may use any member.
    """
    names: set[str] = set()
    for unit in code_units:
        facts = unit.facts
        if facts.analysis_error or any(path and path[-1] in module_names for path in facts.passed_paths):
            return None
        names |= facts.member_names
    is_dynamic = not (DYNAMIC_MEMBER_ACCESS_NAMES.isdisjoint(names) and names.isdisjoint(("eval", "exec")))
    return None if is_dynamic else names


def compute_members_digest(
    module: ModuleType, names: Collection[str], include_lru_cache_entries: bool = True
) -> str | None:
    """Return a digest of the members `names` of `module` and of its submodules.

    The digest also covers the functions and values that those members refer to.
    """
    members = []
    modules = [module]
    for current in modules:  # The loop appends to `modules` while iterating.
        namespace = vars(current)
        if "__getattr__" in namespace:
            members.append((current.__name__, "", current))
        for name in sorted(namespace.keys() & names):
            member = namespace[name]
            if isinstance(member, ModuleType) and not is_library_namespace(vars(member)):
                modules += [] if member in modules else [member]
                member = member.__name__
            members.append((current.__name__, name, member))
    content = module.__name__, members
    return compute_snapshot(content, None, include_lru_cache_entries=include_lru_cache_entries).digest


def compute_source_digest(path: str, names: Collection[str]) -> str | None:
    """Return a digest of the Python file `path`, without the definitions that a task cannot use.

    A top-level statement that only defines a name is included if that name is in `names`, or if other
    included code refers to the name. All other top-level statements are included.
    """
    try:
        with open(path, "rb") as file:
            statements = ast.parse(file.read()).body
    except OSError, SyntaxError, ValueError:
        return None
    definitions = {node: name for node in statements if (name := _get_defined_name(node))}
    reached = [node for node in statements if node not in definitions or definitions[node] in names]
    for statement in reached:  # The loop appends to `reached` while iterating.
        loaded_names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        reached += [
            node for node, name in definitions.items() if name in loaded_names and node not in reached
        ]
    return compute_repr_digest([ast.dump(node) for node in statements if node in reached])


def _get_defined_name(statement: ast.stmt) -> str | None:
    """Return the name that `statement` binds, if the statement has no other effect.

    The statement is then an undecorated function, an assignment of a literal, or a class with no decorator
    and no base whose body has only such statements.
    """
    match statement:
        case ast.FunctionDef(name, decorator_list=[]) | ast.AsyncFunctionDef(name, decorator_list=[]):
            return name
        case ast.Assign([ast.Name(name)], value) if all(
            isinstance(node, LITERAL_NODE_TYPES) for node in ast.walk(value)
        ):
            return name
        case ast.ClassDef(name, bases=[], keywords=[], decorator_list=[], body=body) if all(
            _get_defined_name(member) or _is_placeholder(member) for member in body
        ):
            return name
    return None


def _is_placeholder(statement: ast.stmt) -> bool:
    """Return whether `statement` is `pass`, `...` or a docstring."""
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )
