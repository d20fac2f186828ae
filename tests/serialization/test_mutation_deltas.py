"""A mutation is replayed on the original objects, and reverted before its task runs again."""

import pytest

SETUP = """
%%task make
import collections, random
import numpy as np, pandas as pd, polars as pl
from scipy import sparse
from sklearn.linear_model import LinearRegression
class Box:
    def __repr__(self):
        return repr(vars(self))
value = {}
holder = [value]
"""
MUTATIONS = [
    ("[1, 2]", "value.append(len(value))"),
    ("{'a': [1], 'b': 2}", "value['a'] = value.pop('a') + [2]"),
    ("[{'n': i} for i in range(99)]", "value[7]['n'] += 1"),
    ("{'a'}", "value.add(f'a{len(value)}'); value.remove('a')"),
    ("collections.Counter('aab')", "value.update('b')"),
    ("collections.OrderedDict(a=1, b=2, c=3)", "value.move_to_end(next(iter(value)))"),
    ("collections.deque([1, 2], 2)", "value.append(sum(value))"),
    ("Box()", "value.n = getattr(value, 'n', 0) + 1"),
    ("np.arange(20_000.0)", "value[::2] += 1"),
    ("np.ma.masked_less(np.arange(5), 1)", "value[value.count() - 1] = np.ma.masked"),
    ("pd.DataFrame({'a': range(20_000), 'b': 'x'})", "value.loc[0, 'a'] += 1"),
    ("pd.DataFrame({'a': [1, 2]})", "value[f'c{value.shape[1]}'] = 1.5; value.index.name = 'i'"),
    (
        "pd.DataFrame({'a': [1, 2, 3]})",
        "value.drop(value.index[0], inplace=True); value.attrs['n'] = len(value)",
    ),
    ("pd.Index([1, 2])", "value.name = f'{value.name}!'"),
    ("pd.Series(['a', 'b'], dtype='category')", "value.index += 1"),
    ("pl.DataFrame({'a': [1]})", "value.extend(value.clone());"),
    ("sparse.csr_array(np.eye(2))", "value.data *= 2"),
    ("LinearRegression()", "value.fit([[0], [1]], [0, 2 + hasattr(value, 'coef_')]);"),
]


@pytest.mark.parametrize(("initial_value", "mutation"), MUTATIONS)
def test_mutation_applies_once_on_rerun_and_restore(shell, initial_value, mutation):
    text = f"{SETUP.format(initial_value)}%%task change\n{mutation}"
    plain_namespace = {}
    exec(text.replace("%%task", "#"), plain_namespace)
    state_expression = (
        "repr([getattr(item, 'coef_', item) for item in (value, holder[0])]) + str(value is holder[0])"
    )
    state_expression += (
        " + str(getattr(value, 'attrs', '')) + str(value.toarray() if sparse.issparse(value) else '')"
    )
    expected = eval(state_expression, plain_namespace)
    shell.run_all(text)
    shell.execute("%dag run --from change")
    assert shell.evaluate_literal(state_expression) == expected
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"make": "cached", "change": "cached"}, shell.get_reason("change")
    assert shell.evaluate_literal(state_expression) == expected
    shell.execute("%dag run --from change")
    assert shell.evaluate_literal(state_expression) == expected
