"""Recognizes setup statements, which are fast, deterministic and not worth storing."""

import ast
from collections.abc import Collection, Sequence

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_attribute_path, get_callee_path
from nbdag.analysis.extension_points import NamePattern
from nbdag.analysis.mutation_heuristics import sets_library_state
from nbdag.export.cells.block import collect_names
from nbdag.export.cells.kernel_rewrites import walk_top_level
from nbdag.export.cells.purity import is_constant

# The exporter itself generates calls of these functions, such as `connect_database` for `%sql URL`. Every
# process can repeat such a call with the same result.
REPEATABLE_GENERATED_CALLS = ("connect_database", "find_dotenv")
DECLARATION_NODE_TYPES = (
    ast.Import,
    ast.ImportFrom,
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.ClassDef,
    ast.Pass,
)
# These calls return a handle to a service or a logger, which is not worth storing and may hold a credential.
HANDLE_FACTORY = NamePattern(
    r"connect\w* create_(async_)?engine cursor client resource \w*Client Session sessionmaker getOrCreate "
    r"getLogger filterwarnings simplefilter"
)


def is_setup_statement(statement: ast.stmt, module_names: Collection[str]) -> bool:
    """Return whether `statement` is an import, definition, constant, credential, connection or setting."""
    match statement:
        case ast.Try() | ast.If():
            nested = (
                child
                for node in (statement, *getattr(statement, "handlers", ()))
                for child in ast.iter_child_nodes(node)
            )
            return all(
                is_setup_statement(child, module_names) for child in nested if isinstance(child, ast.stmt)
            )
        case ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(value=ast.expr() as value):
            return _is_setup_value(value)
        case ast.Expr(value=ast.Constant()):
            return True
        case ast.Expr(value=ast.Call(func=ast.Name(id="print")) | ast.Attribute() as value):
            return "__version__" in ast.unparse(value) and collect_names(value) <= {"print", *module_names}
        case ast.Expr(value=ast.Call() as call) if HANDLE_FACTORY.matches(get_callee_path(call)[-1]):
            return True
    return isinstance(statement, DECLARATION_NODE_TYPES) or is_library_configuration(statement, module_names)


def _is_setup_value(value: ast.expr) -> bool:
    if isinstance(value, ast.Call) and HANDLE_FACTORY.matches(get_callee_path(value)[-1]):
        return True
    is_literal = is_constant(value) and not collect_names(value)
    is_text = isinstance(value, ast.JoinedStr) and is_constant(value) and "://" in ast.unparse(value)
    return (
        is_literal or is_text or any(map(name_patterns.SETTING_READ.matches, get_attribute_path(value)[:2]))
    )


def is_library_configuration(statement: ast.stmt, module_names: Collection[str]) -> bool:
    """Return whether `statement` calls a setter of one of `module_names`, or assigns to its member."""
    match statement:
        case ast.Expr(value=ast.Call() as call):
            path = get_attribute_path(call)
            return (sets_library_state(call) or path[-1:] == ("load_dotenv",)) and path[0] in module_names
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript() as target]):
            return any(name in module_names for name in get_attribute_path(target)[:1])
    return False


def is_mostly_configuration(statements: Sequence[ast.stmt], module_names: Collection[str]) -> bool:
    """Return whether most of `statements` configure one of `module_names`."""
    return sum(is_library_configuration(node, module_names) for node in statements) > len(statements) / 2


def is_repeatable(statement: ast.stmt, module_names: Collection[str]) -> bool:
    """Return whether `statement` gives the same result in every process that runs it."""
    is_setter_call = isinstance(statement, ast.Expr) and is_library_configuration(statement, module_names)
    setter_call = getattr(statement, "value", None) if is_setter_call else None
    for node in walk_top_level(statement):
        if isinstance(node, ast.Call) and node is not setter_call and not _is_repeatable_call(node):
            return False
        # In an Airflow export, every later task runs a cell of repeatable statements again in its own
        # process. A failing `assert` or a `raise` in that cell would fail all of those tasks instead of one.
        if isinstance(node, ast.Assert | ast.Raise | ast.Await):
            return False
        if isinstance(node, ast.keyword) and ast.unparse(node) == "filemode='w'":
            return False  # Each repetition of `logging.basicConfig` would truncate the log file.
    return True


def _is_repeatable_call(call: ast.Call) -> bool:
    path = get_callee_path(call)
    return (
        name_patterns.REPEATABLE_CALL.matches(path[-1])
        or path[-1] in REPEATABLE_GENERATED_CALLS
        or path[-2:] == ("environ", "get")
    )
