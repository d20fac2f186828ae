"""The dotted names of expressions and calls."""

import ast

AttributePath = tuple[str, ...]


def get_attribute_path(node: ast.expr) -> AttributePath:
    """Return ("a", "b", "d") for `a.b["c"].d()`, or () if `node` does not start with a name."""
    attributes: list[str] = []
    while not isinstance(node, ast.Name):
        if isinstance(node, ast.Attribute):
            attributes.append(node.attr)
        if isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
            node = node.value
        elif isinstance(node, ast.Call):
            node = node.func
        else:
            return ()
    return (node.id, *reversed(attributes))


def get_callee_path(call: ast.Call) -> AttributePath:
    """Return the attribute path of `call.func`, which is never empty.

    If the callee does not start with a name, the first item is "": `(a + b).sum()` gives ("", "sum").
    """
    return get_attribute_path(call.func) or ("", getattr(call.func, "attr", ""))


def get_callee_name(call: ast.Call) -> str:
    """Return "f" for `f()` and for `a.f()`, or "" if the callee is any other expression."""
    return getattr(call.func, "attr", "") or getattr(call.func, "id", "")


def get_argument_nodes(call: ast.Call) -> tuple[ast.expr, ...]:
    """Return the positional arguments of `call`, then the values of its keyword arguments."""
    return *call.args, *(keyword.value for keyword in call.keywords)
