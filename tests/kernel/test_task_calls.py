"""The call that a task cell is transformed into behaves like the source that it stands for."""

import ast

import pytest

from nbdag.kernel.task_calls import TaskCallSource


@pytest.mark.parametrize("body", ["x = 1", "header", "'\\n\"\n"])
def test_prebuilt_tree_equals_parsed_source(shell, body):
    source = TaskCallSource.build("body", body)
    tree = shell.ipython.compile.ast_parse(source)
    assert ast.unparse(tree.body[0].value) == ast.unparse(ast.parse(source))
    assert body in compile(tree, "", "exec").co_consts


def test_task_named_like_template_constant_runs(shell):
    shell.run_all(["header = 3", "%%task body\nheader"])
    assert shell.ipython.user_ns["body"] == 3


def test_ast_transformer_does_not_change_later_calls(shell):
    class ConstantUppercaser(ast.NodeTransformer):
        def visit_Constant(self, node):
            node.value = str(node.value).upper()
            return node

    ipython = shell.ipython
    ipython.ast_transformers.append(ConstantUppercaser())
    ipython.transform_ast(ipython.compile.ast_parse(TaskCallSource.build("first", "1")))
    ipython.ast_transformers.pop()
    assert "'task'" in ast.unparse(
        ipython.compile.ast_parse(TaskCallSource.build("first", "1")).body[0].value
    )
