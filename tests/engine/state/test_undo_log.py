"""Rolling back a task's mutation must not discard a preceding plain cell's newer changes."""

import random
import sys
from pathlib import Path

import pytest

SETTINGS = """
import random, pandas as pd
step, options, draws, table = 0, {}, random.Random(), pd.DataFrame({'a': [0]})
def start(value):
    global step
    step = value
"""


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    Path("settings.py").write_text(SETTINGS)
    monkeypatch.syspath_prepend(".")
    yield
    sys.modules.pop("settings", None)


@pytest.mark.parametrize(
    ("plain_source", "task", "get_expected"),
    [
        ("import settings\n---\nsettings.step = {}", "settings.rows = 5; out = settings.step", int),
        ("import settings\n---\nsettings.step = {}", "settings.step += 1; out = settings.step - 1", int),
        ("import settings as s\ns.start(10 * {})", "s.step += 1; out = s.step // 10", int),
        ("from settings import options\n---\noptions['a'] = {}", "options['b'] = 5; out = options['a']", int),
        ("from settings import table\n---\ntable['a'] = {}", "table['b'] = 5; out = table.a.item()", int),
        (
            "from settings import draws\ndraws.seed({})",
            "out = draws.random()",
            lambda n: random.Random(n).random(),
        ),
    ],
)
def test_rollback_keeps_plain_cell_change_to_module_object(shell, plain_source, task, get_expected):
    for number in (1, 1, 2, 3):
        shell.run_all(f"{plain_source.format(number)}\n%%task t\n{task}")
        assert shell.evaluate_literal("out") == get_expected(number)


def test_rollback_restores_value_for_reader_before_mutator(shell):
    for number in (1, 2, 3):
        shell.run_all(f"""
            import settings
            settings.start({number})
            %%task read
            out = settings.step
            %%task change
            settings.step = 9
        """)
        assert shell.evaluate_literal("out, settings.step") == (number, 9)


def test_rollback_keeps_assignment_equal_to_later_mutation(shell):
    shell.run_all("""
        options = {}
        ---
        options['n'] = 10
        %%task t
        options['n'] += 1
    """)
    shell.run_cell(shell.edit_cell("= 10", "= 11"))
    shell.run_cell("t")
    assert shell.evaluate_literal("options") == {"n": 12}


@pytest.mark.parametrize(
    ("creation", "plain_statement", "task_statement", "expected"),
    [
        ("values = [1]", "values.append(2)", "values.append(sum(values))", [1, 3, 4]),
        ("import numpy; values = numpy.ones(1, int)", "values *= 2", "values += 1", [4]),
    ],
)
def test_rollback_removes_every_execution_of_a_plain_cell(
    shell, creation, plain_statement, task_statement, expected
):
    shell.run_all([f"%%task create\n{creation}", plain_statement, f"%%task extend\n{task_statement}"])
    shell.run_cell(shell.edit_cell(plain_statement, plain_statement.replace("2", "3")))
    shell.run_cell("extend")
    assert shell.evaluate_literal("list(map(int, values))") == expected
