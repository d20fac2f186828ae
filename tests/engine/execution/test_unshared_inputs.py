"""Random tasks on a costly value give the values of a plain run, after edits and restarts."""

import os
import random

import pytest

from nbdag.execute import storage_cost
from nbdag.serialization import sampling

CREATION = """from collections import defaultdict
rows = [{"id": index} for index in range(500)]
rows[1] = defaultdict(int)"""
STATEMENTS = (
    "count = len(rows) + {number}",
    "total = sum(row['id'] for row in rows) + {number}",
    "missing = rows[1][{number}] if type(rows[1]) is not dict else 0",
    "for row in rows:\n    row['id'] += {number}",
    "for row in rows:\n    row['id'] *= {number}\ndel row",
    "rows.append({{'id': {number}}})",
    "alias = rows[1 + 0 * {number}]",
    "alias = {{'id': {number}}}",
    "rows[2] = alias",
    "alias['id'] = {number}",
)
STATE = "dict(alias), [dict(item) for item in (*rows[:3], rows[-1])]"


@pytest.mark.parametrize("seed", range(int(os.environ.get("NBDAG_EXAMPLES", "12"))))
def test_random_tasks_on_costly_value_match_plain_run(shell, monkeypatch, seed):
    monkeypatch.setattr(sampling, "CONTAINER_SECONDS", 1e-3)
    monkeypatch.setattr(storage_cost, "TYPE_CHECK_SECONDS", 1)
    rng = random.Random(seed)
    templates = rng.choices(STATEMENTS, k=4)
    bodies = [template.format(number=10 + index) for index, template in enumerate(templates)]
    setup = ["alias = {'id': 0}", CREATION]
    shell.run_all([f"%%task task{index}\n{body}" for index, body in enumerate(setup + bodies)])
    for number in range(20, 23):
        if rng.random() < 0.5:
            shell.restart()
        if rng.random() < 0.5:
            index = rng.randrange(len(bodies))
            previous, bodies[index] = bodies[index], templates[index].format(number=number)
            header = f"%%task task{len(setup) + index}\n"
            shell.edit_cell(header + previous, header + bodies[index])
        shell.run_all()
    namespace = {}
    exec("\n".join(setup + bodies), namespace)
    for expression in rng.sample(["dict(alias)", STATE, *sorted(namespace.keys() & {"count", "total"})], 2):
        assert shell.evaluate_literal(expression) == eval(expression, namespace), bodies
