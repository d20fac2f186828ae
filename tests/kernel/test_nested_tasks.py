"""`%run other.ipynb` inside a task."""

from tests.support.command_line import run_nbdag, write_notebook

OTHER = "base = offset + 1\n%%task doubled\nbase * 2\n%%task final\ntotal = doubled + 1"
NOTEBOOK = "offset = 1\n%%task outer\n%run other.ipynb\n%%task last\nprint(total)"


def test_tasks_of_other_notebook_run_as_plain_cells(kernel):
    write_notebook(OTHER, "other.ipynb")
    outputs = kernel.run_all(NOTEBOOK)
    assert [output.traceback for output in outputs] == ["", "", ""]
    assert outputs[2].stdout == "5\n"
    assert kernel.get_states() == {"outer": "ran", "last": "ran"}
    assert kernel.run_all(NOTEBOOK.replace("offset = 1", "offset = 2"))[-1].stdout == "7\n"
    write_notebook("1 / 0", "other.ipynb")
    assert kernel.run_cell("outer").error_name == "ZeroDivisionError"


def test_command_line_sees_edit_to_other_notebook():
    write_notebook(NOTEBOOK)
    for source, expected_total in (OTHER, "5"), ("total = 0", "0"):
        write_notebook(source, "other.ipynb")
        assert run_nbdag("run", "nb.ipynb").stdout.splitlines()[-1] == expected_total


def test_option_that_changes_the_body_is_an_error():
    write_notebook(NOTEBOOK)
    write_notebook("%%task each map=item:items\nitem", "other.ipynb")
    assert "task 'each' has the option `map`" in run_nbdag("run", "nb.ipynb", status=1).stderr
