import ast

from nbdag.analysis.syntax_copy import copy_syntax


def test_copy_equals_tree_and_omits_added_attributes():
    tree = ast.parse("def scale(x=1):\n    return [x * item for item in values]")
    tree.body[0].parent = tree
    copied = copy_syntax(tree)
    assert ast.compare(copied, tree, compare_attributes=True)
    assert copied.body[0] is not tree.body[0]
    assert not hasattr(copied.body[0], "parent")
