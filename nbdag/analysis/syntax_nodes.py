"""A fast replacement for `ast.walk`, for the analyses that every task needs."""

import ast


def list_nodes(tree: ast.AST) -> list[ast.AST]:
    """Return `list(ast.walk(tree))`, in a third of the time."""
    nodes = [tree]
    for node in nodes:  # The loop appends to `nodes`.
        for field_name in node._fields:
            child = getattr(node, field_name, None)
            if type(child) is list:
                nodes += [item for item in child if isinstance(item, ast.AST)]
            elif isinstance(child, ast.AST):
                nodes.append(child)
    return nodes
