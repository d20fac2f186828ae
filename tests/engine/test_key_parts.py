"""A cache miss names its cause even if the code and the inputs' values are unchanged."""

import pytest


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_reason"),
    [
        ("second = [1]", "second = first", "which of its inputs share an object changed"),
        ("%%task total", "%%task total outputs=value", "its header changed"),
        ("pass", "%precision 3", "IPython's display settings changed"),
    ],
)
def test_miss_names_the_key_part_that_changed(shell, old_text, new_text, expected_reason):
    source = "pass\n---\nfirst = [1]\nsecond = [1]\n%%task total\nvalue = len(first + second) / 3\nvalue"
    shell.run_all(source)
    shell.restart()
    shell.run_all(source.replace(old_text, new_text))
    assert shell.get_reason("total") == expected_reason


TRANSFORMER_SOURCE = """import ast
class FloatTransformer(ast.NodeTransformer):
    def visit_Constant(self, node):
        return ast.Constant(77.0) if node.value == 77 else node
get_ipython().ast_transformers.append(FloatTransformer())"""


@pytest.mark.parametrize(
    ("setup_source", "task_source", "expected_repr"),
    [
        ("from __future__ import annotations", "def f(x: int): pass\nout = f.__annotations__['x']", "'int'"),
        (TRANSFORMER_SOURCE, "out = 77", "77.0"),
    ],
)
def test_compiler_setting_invalidates_only_affected_tasks(shell, setup_source, task_source, expected_repr):
    tasks = [f"%%task affected\n{task_source}", "%%task other\ncount = 1"]
    shell.run_all(["pass", *tasks])
    shell.restart()
    shell.run_all([setup_source, *tasks])
    assert shell.evaluate_repr("out") == expected_repr
    assert shell.get_states() == {"affected": "ran", "other": "cached"}
    assert "changed how it is compiled" in shell.get_reason("affected")
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"affected": "cached", "other": "cached"}
