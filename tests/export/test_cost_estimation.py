"""The cells of a long notebook that `convert` considers worth caching."""

import ast

import pytest

from nbdag.export.cells.cost_estimation import CostEstimator

SETUP_SOURCE = """
import numpy as np, pandas as pd, shop
sales = pd.read_csv("sales.csv")
sizes = np.arange(5)
def double(number):
    return 2 * number
def refresh_all(rows):
    return [shop.refresh(row) for row in rows]
def count_paths(length):
    return count_paths(length - 1) + count_paths(length - 2)
"""


@pytest.mark.parametrize(
    ("source", "is_slow"),
    [
        ("sales.head()", False),
        ("print(sales.shape, sales.price.mean())", False),
        ("doubled = double(np.sort(sizes))", False),
        ("np.random.seed(12345)\nnoise = np.random.rand(3)", False),
        ("noise = np.random.rand(3)", True),
        ("totals = sales.groupby('shop').sum()", True),
        ("double(sales)", False),
        ("doubled = double(sales)", True),
        ("refresh_all(sales)", True),
        ("with open('notes.txt') as file:\n    notes = file.read()", False),
        ("count_paths(30)", True),
        ("sum(range(10**9))", True),
        ("size = 5_000_000\ngrid = np.sort(np.ones(size))", True),
        ("shop.refresh()", True),
        ("model = shop.Model()\nmodel.generate(1)", True),
    ],
)
def test_find_slow_statements(source, is_slow):
    estimator = CostEstimator()
    estimator.find_slow_statements(ast.parse(SETUP_SOURCE).body)
    assert bool(estimator.find_slow_statements(ast.parse(source).body)) == is_slow
