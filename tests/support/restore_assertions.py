"""Compares a restored notebook with the same notebook without headers."""

from tests.support.notebook_driver import split_cells, strip_headers


def assert_restored_exactly(shell, notebook, expression):
    """Assert that a restart restores every task, and that `expression` has the value of a plain run."""
    shell.run_all(strip_headers(split_cells(notebook)))
    expected = shell.evaluate_repr(expression)
    for _ in range(2):
        shell.cells = ()
        shell.restart()
        assert not shell.run_all(notebook)[-1].error_name
    states = shell.get_states()
    assert set(states.values()) == {"cached"}, {task: shell.get_reason(task) for task in states}
    assert shell.evaluate_repr(expression) == expected
