"""The option `version=`."""

from pathlib import Path

import pytest

import nbdag

NOTEBOOK = """
    import subprocess
    from pathlib import Path
    marker = Path("version.txt")
    %%task fetch version="marker.read_text()" {option}
    text = subprocess.check_output(["date", "+%N"])
    %%task measure
    size = len(text)
"""


@pytest.mark.parametrize("option", ["", "parallel"])
def test_task_is_reused_until_version_changes(shell, option):
    Path("version.txt").write_text("1")
    shell.run_all(NOTEBOOK.format(option=option))
    shell.evaluate_repr("size")
    shell.restart()
    shell.run_all()
    assert shell.get_states()["fetch"] == "cached"
    Path("version.txt").write_text("2")
    shell.run_cell("measure")
    assert shell.get_states()["fetch"] == "ran"
    assert "`version=` changed" in shell.get_reason("fetch")


@pytest.mark.parametrize(
    ("expression", "message"), [("1 / 0", "division by zero"), ("(x for x in [1])", "plain data")]
)
def test_unusable_version_fails_task(shell, expression, message):
    (output,) = shell.run_all([f'%%task fetch version="{expression}"\nvalue = 1'])
    assert message in output.error_message
    assert "in `version=`" in shell.get_reason("fetch")


def test_decorator_accepts_version():
    def run_dag():
        dag = nbdag.Dag()

        @dag.task(version="Path('version.txt').read_text()")
        def fetch():
            return 1

        dag.run(fetch)
        return dag["fetch"].state

    Path("version.txt").write_text("1")
    assert [run_dag(), run_dag()] == ["ran", "cached"]
    Path("version.txt").write_text("2")
    assert run_dag() == "ran"
