"""A function that only applies pure builtins to scalars is not observed, and its result stays correct."""

import builtins

import pytest

import nbdag
from nbdag.core.options import TaskOptions
from nbdag.execute.function_body import FunctionBody


def define_function(body):
    namespace = {}
    exec(f"def total(first):\n    {body}", namespace)
    return namespace["total"]


def create_dag(function):
    dag = nbdag.Dag()

    @dag.task()
    def first():
        return int("3")

    dag.task()(function)
    return dag


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return sum([first, abs(-2)])", True),
        ("return first.sum()", False),
        ("import sum", False),
        ("global sum; sum = first", False),
        ("while abs(first): first -= 1", False),
        ("return print(first)", False),
    ],
)
def test_only_formulas_are_arithmetic(body, expected):
    assert FunctionBody(define_function(body), TaskOptions()).is_arithmetic is expected


def test_result_is_reused_when_input_is_restored():
    states = []
    for _ in range(2):
        dag = create_dag(define_function("return max(first, 4)"))
        assert dag.run("total") == 4
        states.append(dag["total"].state)
    assert states == ["ran", "cached"]


def test_global_that_shadows_builtin_changes_result():
    function = define_function("return max(first, 4)")
    dag = create_dag(function)
    assert dag.run("total") == 4
    function.__globals__["max"] = min
    assert dag.run("total") == 3
    del function.__globals__["max"]
    assert dag.run("total") == 4


def test_replaced_builtin_is_not_arithmetic(monkeypatch):
    body = FunctionBody(define_function("return divmod(first, 2)"), TaskOptions())
    monkeypatch.setattr(builtins, "divmod", lambda *arguments: 0)
    assert not body.is_arithmetic
