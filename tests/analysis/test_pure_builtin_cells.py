"""A cell that only applies pure builtins to scalars is not observed, and its result stays correct."""

import ast
from pathlib import Path

import pytest

from nbdag.analysis.def_use import analyze_def_use
from nbdag.analysis.pure_builtins import is_arithmetic_cell


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("total = a + 1", True),
        ("total = sum([a, b]) or round(max(a, 2))", True),
        ("max([a], key=open)", False),
        ("len(open(a))", False),
        ("sum = open\nsum(a)", False),
        ("len(a.columns)", False),
        ("sum(item for item in a)", False),
    ],
)
def test_only_positional_calls_of_pure_builtins_are_arithmetic(source, expected):
    tree = ast.parse(source)
    assert is_arithmetic_cell(tree, analyze_def_use(tree)) is expected


def test_cell_is_observed_if_another_cell_shadows_the_builtin(kernel):
    notebook = "def len(path):\n    return open(path).read()\n%%task size\ncontent = len('data.txt')"
    for text in ("first", "second!"):
        Path("data.txt").write_text(text)
        kernel.run_all(notebook)
        assert kernel.evaluate_literal("content") == text
