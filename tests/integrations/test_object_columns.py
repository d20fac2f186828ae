"""Random notebooks on frames with costly `object` columns give the results of plain Python.

NBDAG_EXAMPLES sets how many notebooks each test tries.
"""

import os
import random

import pytest

from nbdag.execute import storage_cost
from nbdag.serialization import sampling

EXAMPLE_COUNT = int(os.environ.get("NBDAG_EXAMPLES", "6"))
SETUP_CELLS = [
    "import numpy as np, pandas as pd",
    "%%task make\n"
    "a = pd.DataFrame({'tags': [[i % 3] for i in range(1100)], 'x': 1.0, 'text': 'word'})\n"
    "b, row, total, view = a.iloc[::-1].reset_index(drop=True), [0], 0, np.ones(1)",
]
STATEMENT_TEMPLATES = [
    "{frame}['x'] = {frame}['x'] + {k}",
    "{frame}.loc[{k}, 'x'] += {k}",
    "{frame}.loc[{k}, 'text'] += 's'",
    "{frame}['n'] = {other}['tags'].map(len)",
    "{frame}['tags'][{k}].append({k})",
    "{frame}.at[{k}, 'tags'] = row",
    "{frame} = {other}",
    "{frame} = {other}.assign(x={other}['x'] * 2)",
    "{frame}.attrs['count'] = {frame}.attrs.get('count', 0) + 1",
    "row = {frame}['tags'][{k}]",
    "row.append({k})",
    "view = {frame}['x'].to_numpy().copy()",
    "total += int({frame}['tags'].map(sum).sum() + {frame}['x'].sum())",
]
STATE_EXPRESSION = """(
    [(frame.head(4).to_dict('list'), frame.tail(4).to_dict('list'), frame.attrs) for frame in (a, b)],
    a is b, row, total, float(view.sum()),
)"""


def generate_body(rng):
    return "\n".join(
        template.format(frame=rng.choice("ab"), other=rng.choice("ab"), k=rng.randint(1, 3))
        for template in rng.sample(STATEMENT_TEMPLATES, rng.randint(1, 2))
    )


def evaluate_without_nbdag(bodies):
    namespace = {}
    exec("\n".join([SETUP_CELLS[0], SETUP_CELLS[1].partition("\n")[2], *bodies]), namespace)
    return eval(STATE_EXPRESSION, namespace)


@pytest.mark.parametrize("seed", range(EXAMPLE_COUNT))
def test_run_all_after_edits_and_restarts_matches_plain_python(shell, monkeypatch, seed):
    for name in ("BULK_ITEM_SECONDS", "ITEM_SECONDS"):
        monkeypatch.setattr(sampling, name, 1e-4)
    rng = random.Random(seed)
    bodies = [generate_body(rng) for _ in range(4)]
    headers = [f"%%task t{index}\n" if rng.random() < 0.8 else "" for index in range(4)]
    for _ in range(4):
        # With a limit of 0, every task counts as slow, and its sampled inputs are fingerprinted after it ran.
        for name, seconds in rng.choice([[("SLOW_TASK", 0), ("ALWAYS_CACHED", 0)], [("SLOW_TASK", 60)]]):
            monkeypatch.setattr(storage_cost, f"{name}_SECONDS", seconds)
        shell.write_cells([*SETUP_CELLS, *map(str.__add__, headers, bodies, strict=True)])
        assert not any(output.error_name for output in shell.run_all())
        assert shell.evaluate_literal(STATE_EXPRESSION) == evaluate_without_nbdag(bodies)
        shell.run_cell(len(SETUP_CELLS) + rng.randrange(4))
        bodies[rng.randrange(4)] = generate_body(rng)
        if rng.random() < 0.4:
            shell.restart()
