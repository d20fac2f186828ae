"""The notebook's own functions and classes, and the effects that code has through them."""

import ast
from collections.abc import Iterable, Sequence

from nbdag.analysis.attribute_paths import get_argument_nodes, get_attribute_path
from nbdag.analysis.def_use import analyze_def_use
from nbdag.analysis.syntax_copy import copy_syntax
from nbdag.export import runtime
from nbdag.export.cells.block import CellBlock, collect_names
from nbdag.export.cells.figures import has_plotting_call
from nbdag.export.cells.purity import DefinitionNode


class UserDefinitions:
    def __init__(self, blocks: Iterable[CellBlock]) -> None:
        self.definitions: dict[str, list[DefinitionNode]] = {}
        self.mutating_functions: set[str] = set()  # These functions mutate one of their arguments.
        self.plotting_methods: set[str] = set()
        for node in (
            node for block in blocks for node in block.tree.body if isinstance(node, DefinitionNode)
        ):
            self.definitions.setdefault(node.name, []).append(node)
            if isinstance(node, ast.ClassDef):
                methods = (member for member in node.body if isinstance(member, ast.FunctionDef))
                self.plotting_methods.update(method.name for method in methods if has_plotting_call(method))
            else:
                parameter_names = {child.arg for child in ast.walk(node.args) if isinstance(child, ast.arg)}
                # The `pass` keeps the body's last statement from being treated as a cell's displayed result.
                if parameter_names & self.find_mutated_variables([*node.body, ast.Pass()]):
                    self.mutating_functions.add(node.name)

    def find_reachable_definitions(self, tree: ast.AST) -> list[ast.AST]:
        """Return `tree` and each definition that it references, directly or transitively."""
        reachable = [tree]
        for node in reachable:
            referenced = (
                definition
                for name in sorted(collect_names(node))
                for definition in self.definitions.get(name, ())
            )
            reachable += [definition for definition in referenced if definition not in reachable]
        return reachable

    def may_draw(self, tree: ast.AST) -> bool:
        """Return whether `tree` appears to draw a figure, directly or through the notebook's definitions."""
        attributes = (node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute))
        return not self.plotting_methods.isdisjoint(attributes) or any(
            map(has_plotting_call, self.find_reachable_definitions(tree))
        )

    def find_mutated_variables(self, statements: Sequence[ast.stmt]) -> set[str]:
        """Return the free variables that `statements` appear to mutate.

        `analyze_def_use` presumes that a call whose result is discarded, such as `report(data)`, mutates its
        arguments. The kernel corrects that presumption once the cell has run, but an export runs nothing.
        This method therefore drops the presumption for the last statement, whose result a cell displays,
        for the export runtime's functions, and for the notebook's functions that are not in
        `mutating_functions`.
        """
        tree = ast.Module(copy_syntax(list(statements)), [])
        passed_names: set[str] = set()
        for node in ast.walk(tree):
            match node:
                case ast.Expr(value=ast.Call(func=ast.Name(id=name))) if (
                    name in self.definitions or name in runtime.MODULES_BY_NAME or node is tree.body[-1]
                ):
                    # Wrapping the call in a tuple makes `analyze_def_use` treat the call's result as used, so
                    # that it presumes no mutation.
                    node.value = ast.Tuple([node.value], ast.Load())
                case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Attribute(attr="plot")))):
                    # A call such as `frame.plot.box()` does not mutate `frame`.
                    node.value = ast.Tuple([node.value], ast.Load())
                case ast.Call(func=ast.Name(id=name)) if name in self.mutating_functions:
                    for argument in get_argument_nodes(node):
                        passed_names.update(get_attribute_path(argument)[:1])
        def_use = analyze_def_use(tree)
        return {*def_use.mutated_names, *(passed_names & def_use.reads.keys())}
