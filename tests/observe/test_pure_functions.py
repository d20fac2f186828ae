"""Only a function that can reach no global state is pure."""

import pytest

from nbdag.observe.pure_functions import is_pure_function

HELPERS = """
import ctypes, math, numpy as np
LIMIT, table = 9, {}
def square(value): return value if value < 2 else square(value - 1) + 2 * value - 1
def store(value): table[0] = value
"""


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def function(value): return min(square(value), LIMIT) + math.log(np.abs(value))", True),
        ("def function(value): return [store(item) for item in value]", False),
        ("def function(value): return (lambda: table.pop(value))()", False),
        ("def function(value): return ctypes.pythonapi.Py_SetRecursionLimit(value)", False),
        ("def function(value, history=[]): history.append(value)", False),
        ("def function(value): global LIMIT; LIMIT = value", False),
        ("def function(value): globals().update(LIMIT=value)", False),
        ("def function(value): np.limit = value", False),
        ("def function(value): import sys; sys.setrecursionlimit(value)", False),
        ("function = (lambda items: lambda value: items.append(value))([])", False),
        ("function = table.pop", False),
        ("def function(value): function.values.append(value)\nfunction.values = []", False),
    ],
)
def test_function_is_pure_only_if_it_reaches_no_state(source, expected):
    namespace = {}
    exec(HELPERS + source, namespace)
    assert is_pure_function(namespace["function"]) is expected
