"""The globals that a function, lambda or class uses, according to Python's symbol tables."""

import ast
import symtable

from msgspec import Struct, field

from nbdag.analysis.attribute_paths import get_attribute_path
from nbdag.analysis.syntax_copy import copy_syntax
from nbdag.analysis.syntax_nodes import list_nodes
from nbdag.core.lazy_patterns import compile_lazily

FunctionDefinition = ast.FunctionDef | ast.AsyncFunctionDef
# This pattern matches the decorators that are known not to call the method.
NON_CALLING_DECORATOR_PATTERN = compile_lazily(
    r"\w*(property|method)|setter|getter|deleter|(lru_)?cache|overload|override"
)


class GlobalUsage(Struct):
    # These globals are read when the `def` or `class` statement is executed.
    definition_time_names: set[str] = field(default_factory=set)
    # These globals are read or assigned when the function, or a method of the class, is called.
    call_time_names: set[str] = field(default_factory=set)
    assigned_names: set[str] = field(default_factory=set)  # These are assigned under a `global` statement.
    deleted_names: set[str] = field(default_factory=set)  # These are deleted under a `global` statement.
    # This is True for a class body that may call its own functions, or that assigns a global.
    has_definition_time_effects: bool = False


def analyze_global_usage(definition: FunctionDefinition | ast.ClassDef | ast.Lambda) -> GlobalUsage:
    """Return the globals that `definition` uses.

    Its defaults, decorators and base classes are omitted, because the enclosing scope evaluates them.
    """
    usage = GlobalUsage()
    nodes = list_nodes(definition)
    has_comprehension = any(isinstance(node, ast.comprehension) for node in nodes)
    source = ast.unparse(
        _ComprehensionToGenerator().visit(copy_syntax(definition)) if has_comprehension else definition
    )
    try:
        tables = [(symtable.symtable(source, "<cell>", "exec"), True)]
    except SyntaxError:  # The error is reported later, when the cell is compiled.
        return usage
    augmented_names = {getattr(node.target, "id", "") for node in nodes if isinstance(node, ast.AugAssign)}
    deleted_names = {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del)
    }
    deleted_names |= {node.name for node in nodes if isinstance(node, ast.ExceptHandler) and node.name}
    if isinstance(definition, ast.ClassDef):
        usage.has_definition_time_effects = _may_call_own_functions(_collect_class_level_nodes(definition))
    while tables:
        parent, parent_runs_immediately = tables.pop()
        for table in parent.get_children():
            is_class = table.get_type() == "class"
            is_function = table.get_type() == "function" and table.get_name() != "genexpr"
            runs_immediately = parent_runs_immediately and not is_function
            for symbol in table.get_symbols():
                name = symbol.get_name()
                if symbol.is_declared_global() and (symbol.is_assigned() or symbol.is_imported()):
                    usage.assigned_names.add(name)
                    usage.call_time_names.add(name)
                    usage.deleted_names |= deleted_names & {name}
                    usage.has_definition_time_effects |= runs_immediately
                # Two special cases apply. In a class body, `x = x` reads the global `x` although `symtable`
                # reports the name as local, so every read in a class counts. `symtable` also mistakes a
                # function named `top` for the module and reports its locals as global, which
                # `_is_local_symbol` corrects.
                is_read = symbol.is_referenced() or name in augmented_names
                if is_read and ((symbol.is_global() and not _is_local_symbol(symbol)) or is_class):
                    (usage.definition_time_names if runs_immediately else usage.call_time_names).add(name)
            tables.append((table, runs_immediately))
    return usage


class _ComprehensionToGenerator(ast.NodeTransformer):
    """Rewrites comprehensions as generator expressions, so that each has its own symbol table.

    Python merges the variables of a list, set or dict comprehension into the enclosing symbol table, where
    they would hide globals of the same name.
    """

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> ast.AST:
        # From Python 3.15 `{**d for d in ds}` has no `value`, and `elt` may be starred.
        elements = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        combined_element = ast.Tuple([element for element in elements if element is not None])
        return self.generic_visit(ast.GeneratorExp(combined_element, node.generators))

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp


def _is_local_symbol(symbol: symtable.Symbol) -> bool:
    return symbol.is_local() and not symbol.is_declared_global()


def _collect_class_level_nodes(definition: ast.ClassDef) -> list[ast.AST]:
    """Return the nodes that are evaluated when the class `definition` is executed."""
    nodes: list[ast.AST] = list(definition.body)
    for node in nodes:  # The loop appends to `nodes` while iterating.
        nodes += [node.args] if isinstance(node, FunctionDefinition) else ast.iter_child_nodes(node)
    return nodes


def _may_call_own_functions(nodes: list[ast.AST]) -> bool:
    """Return whether the class body that consists of `nodes` may call a function that it defines."""
    functions = [node for node in nodes if isinstance(node, FunctionDefinition)]
    decorator_names = (
        "".join(get_attribute_path(decorator)[-1:])
        for function in functions
        for decorator in function.decorator_list
    )
    if not all(map(NON_CALLING_DECORATOR_PATTERN.fullmatch, decorator_names)):
        return True
    if any(isinstance(node, ast.Lambda) for node in nodes):
        return True
    return not _find_loaded_names(nodes).isdisjoint(function.name for function in functions)


def _find_loaded_names(nodes: list[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
