"""Finds the statements of a cell that may change the process, such as `os.chdir(path)` or `%env`.

Such a change is called a setup effect. Until the cell has run, the graph does not know which tasks depend on
the effect, so nbdag runs the cell to be safe. `NON_SETUP_MAGIC` and `NON_SETUP_CALL` name the calls that are
not setup effects. Such a call only prints, as `%ls` does, or makes a change that a new kernel need not
repeat, as `%pip install` does. If an entry is missing from either pattern, nbdag only runs a cell needlessly.
"""

import ast
from collections.abc import Callable, Iterable, Iterator

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_argument_nodes, get_attribute_path
from nbdag.analysis.extension_points import NamePattern
from nbdag.analysis.magic_calls import parse_magic_call
from nbdag.analysis.mutation_heuristics import sets_library_state

NON_SETUP_MAGIC = NamePattern(
    r"""
    ! dag pip conda mamba micromamba uv system sx sc ls ll cat cp mv rm rmdir mkdir pwd who\w*
    p(info|doc|def)\w* psource history lsmagic load save edit debug tb reset\w* xdel
    """
)
NON_SETUP_CALL = NamePattern(
    "sleep collect debug warning error",
    name_patterns.READ_ONLY_FUNCTION,
    name_patterns.READ_ONLY_METHOD,
    name_patterns.FILE_WRITE,
    name_patterns.FILE_SYSTEM_CHANGE,
    name_patterns.NETWORK_TRANSFER,
)

# A `DefinitionFinder` takes a variable's name. It returns the import statement or the function definition
# that binds the name, or None if neither does.
type DefinitionFinder = Callable[[str], ast.stmt | None]


def has_setup_effect(tree: ast.Module, find_definition: DefinitionFinder) -> bool:
    """Return whether `tree`, or a function that it calls, may change the state of a module or the shell."""
    visited_functions: set[ast.stmt] = set()
    displayed_statement = tree.body[-1] if tree.body else None

    def has_effect(statements: Iterable[ast.AST]) -> bool:
        nodes = list(_iter_executed_nodes(statements))
        local_imports = {name: node for node in nodes for name in _list_imported_names(node)}
        library_aliases: set[str] = set()

        def is_imported(expression: ast.expr) -> bool:
            root = next(iter(get_attribute_path(expression)), "")
            return (
                root in local_imports
                or root in library_aliases
                or isinstance(find_definition(root), ast.Import | ast.ImportFrom)
            )

        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) if _may_be_library_state(value) and is_imported(
                    value
                ):
                    library_aliases.add(name)

        for node in nodes:
            match node:
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    if is_imported(node):
                        return True
                case ast.Expr(ast.Call() as call) if is_imported(call.func):
                    if _may_configure_module(call, node is displayed_statement):
                        return True
                case ast.Assign([ast.Name("_")], ast.Call() as call) if is_imported(call.func):
                    if _may_configure_module(call, is_displayed=False):
                        return True
                case ast.Call() if _is_value_returning_setter(node) and is_imported(node.func):
                    return True
                case ast.Call() if magic := parse_magic_call(node):
                    if wrapped_code := magic.parse_wrapped_code():
                        if has_effect(wrapped_code.body):
                            return True
                    elif not (magic.cell_body or NON_SETUP_MAGIC.matches(magic.name)):
                        return True
                case ast.Call(ast.Name(name)):
                    function = find_definition(name)
                    if isinstance(function, ast.FunctionDef) and function not in visited_functions:
                        visited_functions.add(function)
                        if has_effect(function.body):
                            return True
        return False

    return has_effect(tree.body)


def draws_figure(tree: ast.Module) -> bool:
    return any(isinstance(node, ast.Call) and _is_plotting_call(node) for node in ast.walk(tree))


def find_definition_in_cell(tree: ast.Module, name: str) -> ast.stmt | None:
    """Return the import or function definition that binds `name` in `tree`."""
    for node in _iter_executed_nodes(tree.body):
        if (isinstance(node, ast.FunctionDef) and node.name == name) or name in _list_imported_names(node):
            assert isinstance(node, ast.stmt)
            return node
    return None


def _may_configure_module(call: ast.Call, is_displayed: bool) -> bool:
    path = get_attribute_path(call.func)
    is_setter = sets_library_state(call)
    # `plt.style.use(...)` configures the module, but `plt.gca().set_title(...)` does not.
    if _is_plotting_call(call):
        return is_setter and not any(isinstance(node, ast.Call) for node in ast.walk(call.func))
    if is_setter:
        return True
    if NON_SETUP_CALL.matches(path[-1]) or name_patterns.OPAQUE_IO.matches(".".join(path)):
        return False
    # If the cell's last statement is a call with a variable among its arguments, such as `np.mean(values)`,
    # the call is assumed to be made only to display its result.
    arguments = (node for argument in get_argument_nodes(call) for node in ast.walk(argument))
    return not (is_displayed and any(isinstance(node, ast.Name) for node in arguments))


def _is_value_returning_setter(call: ast.Call) -> bool:
    """Return whether `call` may configure a module even though its result is used.

    A setter on the result of another call, as in `plt.gca().set_title(...)`, configures only that result.
    """
    name = "".join(get_attribute_path(call.func)[-1:])
    return (
        name[:1].islower()  # A class, such as `AutoConfig`, is not a setter.
        and name_patterns.VALUE_RETURNING_SETTER.matches(name)
        and not any(isinstance(node, ast.Call) for node in ast.walk(call.func))
    )


def _may_be_library_state(value: ast.expr) -> bool:
    """Return True for an expression such as `os.environ` or `decimal.getcontext()`."""
    if isinstance(value, ast.Call):
        name = "".join(get_attribute_path(value.func)[-1:])
        return name_patterns.STATE_GETTER.matches(name) and all(
            isinstance(argument, ast.Constant) or get_attribute_path(argument) == ("__name__",)
            for argument in get_argument_nodes(value)
        )
    return isinstance(value, ast.Attribute | ast.Subscript)


def _is_plotting_call(call: ast.Call) -> bool:
    return name_patterns.PLOTTING.matches(".".join(get_attribute_path(call.func)))


def _list_imported_names(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    return [alias.asname or alias.name.partition(".")[0] for alias in node.names]


def _iter_executed_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but without the bodies of functions."""
    pending = list(roots)
    for node in pending:  # The loop appends to `pending` while iterating.
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)
