"""A large input is fingerprinted again unless the task provably only reads it."""

import pytest

from nbdag.serialization import digest_cache

SETUP = """
    %%task make
    import numpy as np, pandas as pd, polars as pl, operator
    raw = np.zeros((600_000, 2)); raw[9, 1] = np.nan
    df = pd.DataFrame(raw, columns=["price", "sort"], copy=False)
    table = pl.DataFrame({"n": np.arange(1_000_000)})
    rows = [{"n": [i]} for i in range(10_000)]
    def spread(frame):
        return frame.price.max() - frame.price.min()
    def reset(frame):
        frame.iat[0, 0] = 1
    setter, updater = operator.setitem, df.update
    line = np.arange(-1_000_000.0, 0)
    from numpy.random import shuffle
    def mix(values):
        shuffle(values)
    ones = pd.DataFrame({"price": [1.0]})
    %%task use
"""
READ_ONLY_BODIES = [
    "df['price'].iloc[:9].sum() + len(df)",
    "df.groupby('price').agg(n=('sort', 'size')).describe()",
    "print(df.pipe(spread), pd.concat([df.head(), df.tail()]).shape)",
    "sum(row['n'][0] for row in rows)",
    "table.with_columns(m=pl.col('n') * 2).select(pl.col('m').sum()).item()",
    "float(line[::7].sum()) + np.sqrt(-line).mean(axis=0)",
]
MUTATING_BODIES = [
    "df.loc[0, 'price'] = 1",
    "df += 1",
    "df.clip(1, inplace=True);",
    "df.clip(1, **{'inplace': True});",
    "df.update(ones)",
    "reset(df)",
    "(lambda frame: frame.insert(0, 'c', 1))(df)",
    "df.agg('pop', item='sort');",
    "df.isetitem(0, 1.0)",
    "df.index.name = 'i'",
    "del df['sort']",
    "df['sort'].array.fillna(0, copy=False);",
    "raw.fill(len(df))",
    "setter(df.iat, (0, 0), 1)",
    "updater(ones.head(len(df)))",
    "getattr(df, 'up' + 'date')(ones)",
    "from operator import setitem; setitem(df.iat, (0, 0), 1)",
    "table.columns = ['m']",
    "table.extend(table.head());",
    "table.hstack([pl.Series('m', range(len(table)))], in_place=True);",
    "rows[0]['n'].append(1)",
    "rows.sort(key=lambda row: -row['n'][0] - len(df))",
    "np.abs(line, line);",
    "np.abs(*[line] * 2);",
    "line.cumsum(0, None, line);",
    "line.cumsum(out=line);",
    "line[::-1].sort()",
    "np.random.shuffle(line)",
    "shuffle(line)",
    "mix(line)",
]


@pytest.mark.parametrize("body", READ_ONLY_BODIES)
def test_read_only_task_does_not_rehash_inputs(shell, monkeypatch, body):
    shell.write_cells(f"{SETUP}    {body}")
    shell.run_cell("make")
    hashed, compute_digests = [], digest_cache.compute_digests
    monkeypatch.setattr(
        digest_cache, "compute_digests", lambda views: hashed.extend(views) or compute_digests(views)
    )
    monkeypatch.setattr("nbdag.engine.engine.SNAPSHOT_IDLE_EXPIRY_SECONDS", 1000)
    monkeypatch.setattr("nbdag.serialization.snapshot_cache.SLOW_SNAPSHOT_SECONDS", 0)
    assert not shell.run_cell("use").error_name
    assert hashed == []


@pytest.mark.parametrize("body", MUTATING_BODIES)
def test_mutation_is_detected(shell, body):
    assert not shell.run_all(f"{SETUP}    {body}")[-1].error_name
    changed = shell.evaluate_literal("list(__import__('nbdag').current()['use'].outputs)")
    assert next((name for name in ("rows", "table", "line") if name in body), "df") in changed
