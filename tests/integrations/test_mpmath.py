"""mpmath's global context is stored by reference, and its precision is an option."""

import mpmath
import pytest

NOTEBOOK = """
    %%task setup
    from mpmath import matrix, mp, pi, sqrt
    %%task precision
    mp.dps = 30
    %%task compute
    roots = matrix([sqrt(2), +pi])
    """


@pytest.fixture(autouse=True)
def default_precision():
    yield
    mpmath.mp.prec = 53


def restart_and_run(shell):
    shell.restart()
    mpmath.mp.prec = 53
    shell.run_all()


def test_precision_constants_and_matrices_are_restored(shell):
    shell.run_all(NOTEBOOK)
    expression = "mp.dps, str(roots[0]), str(pi), type(roots) is __import__('mpmath').matrix"
    expected_values = shell.evaluate_literal(expression)
    restart_and_run(shell)
    assert set(shell.get_states().values()) == {"cached"}
    assert shell.evaluate_literal(expression) == expected_values
    assert len(shell.evaluate_literal("mp.nstr(mp.workdps(60)(lambda: +pi)(), 60)")) > 55


def test_other_precision_reruns_task(shell):
    shell.run_all(NOTEBOOK)
    shell.edit_cell("30", "40")
    restart_and_run(shell)
    assert shell.evaluate_literal("str(roots[0])") == "1.41421356237309504880168872420969807857"
