"""Infers whether Jupyter shows each printed result as its `repr`, as for DataFrames, arrays and numbers.

If that holds for all results, a `plain` export embeds a `print_result` that does not look for IPython. A
wrong inference changes only the line breaks or the order of a printed container, and never a value.
"""

import ast

from nbdag.analysis.attribute_paths import get_callee_name, get_callee_path
from nbdag.export.cells.kernel_rewrites import walk_top_level
from nbdag.export.plan.plan import ExportPlan
from nbdag.integrations import _export_names as library_names

NUMERIC_BUILTINS = ("abs", "bool", "float", "int", "len", "round", "str", "sum")


def are_results_shown_as_repr(plan: ExportPlan) -> bool:
    """Return whether every result that `plan` prints appears to be a value that Jupyter shows by `repr`.

    DataFrames, arrays and numbers are such values, but built-in containers, classes and functions are not.
    """
    inference = _ReprInference(plan)
    for step in plan.steps:
        result = step.block.tree.body[-1] if step.prints_result else None
        if result and step.options.map:
            return False
        for node in walk_top_level(step.block.tree):
            match node:
                case ast.Assign(targets=[ast.Name() | ast.Tuple() as target], value=value):
                    inference.record_assignment(target, value)
                case ast.For(target=target):
                    inference.record_assignment(target, target)
                case ast.Call(func=ast.Name(id="print_result"), args=[value]) if (
                    not inference.is_shown_as_repr(value)
                ):
                    return False
                case ast.Expr(value=value) if node is result and not inference.is_shown_as_repr(value):
                    return False
    return True


class _ReprInference:
    def __init__(self, plan: ExportPlan) -> None:
        self.plan = plan
        self.repr_variables: set[str] = set()

    def record_assignment(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for element, element_value in zip(target.elts, value.elts, strict=False):
                self.record_assignment(element, element_value)
            return
        names = {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}
        if self.is_shown_as_repr(value):
            self.repr_variables |= names
        else:
            self.repr_variables -= names

    def is_shown_as_repr(self, value: ast.expr) -> bool:
        match value:
            case ast.Constant() | ast.JoinedStr() | ast.Compare():
                return True
            case ast.Attribute(attr=name) | ast.Call(func=ast.Attribute(attr=name)) if (
                library_names.CONTAINER_MEMBER.matches(name)
            ):
                return False
            case ast.Name(id=name):
                return name in self.repr_variables
            case ast.Subscript(value=owner) | ast.UnaryOp(operand=owner):
                return self.is_shown_as_repr(owner)
            case ast.BinOp(left=left, right=right):
                return self.is_shown_as_repr(left) and self.is_shown_as_repr(right)
            case ast.Attribute(value=owner, attr=name):
                return name == "shape" or self.is_shown_as_repr(owner)
            case ast.Call(func=function):
                name, root = get_callee_name(value), get_callee_path(value)[0]
                if (
                    library_names.CONTAINER_MEMBER.matches(name)
                    or name in self.plan.user_definitions.definitions
                ):
                    return False
                if library_names.ARRAY_METHOD.matches(name) or name in NUMERIC_BUILTINS:
                    return True
                package = self.plan.import_paths.get(root, "").partition(".")[0]
                is_library_value = library_names.ARRAY_PACKAGE.matches(
                    package
                ) or library_names.ESTIMATOR_PACKAGE.matches(package)
                return is_library_value or (
                    isinstance(function, ast.Attribute) and self.is_shown_as_repr(function)
                )
        return False
