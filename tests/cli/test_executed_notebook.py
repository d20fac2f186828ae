"""The notebook that `nbdag run -o` writes."""

import nbformat

from tests.support.command_line import run_nbdag, write_notebook


def read_cells(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    return notebook.cells


def get_user_outputs(cell):
    return [output for output in cell.outputs if "nbdag" not in output.get("metadata", {})]


def test_cached_tasks_keep_their_outputs():
    write_notebook("""
        %%task show
        from IPython.display import HTML
        print("a")
        print("b")
        display(HTML("<b>bold</b>"))
        42
    """)
    for path in "cold.ipynb", "warm.ipynb":
        run_nbdag("run", "nb.ipynb", "-o", path)
    cold, warm = read_cells("cold.ipynb")[1], read_cells("warm.ipynb")[1]
    stream, display, result = get_user_outputs(cold)
    assert (stream.text, display.data["text/html"], result.data["text/plain"]) == (
        "a\nb\n",
        "<b>bold</b>",
        "42",
    )
    assert get_user_outputs(warm) == get_user_outputs(cold)
    assert "restored" in warm.outputs[-1].data["text/plain"]


def test_notebook_is_written_after_failure():
    write_notebook("%%task bad\nprint('before')\nratio = 1 / 0\n%%task after\nratio")
    run_nbdag("run", "nb.ipynb", "-o", "out.ipynb", status=1)
    _, failed_cell, after = read_cells("out.ipynb")
    stream, error = get_user_outputs(failed_cell)
    assert (stream.text, error.ename, failed_cell.execution_count) == ("before\n", "ZeroDivisionError", 2)
    assert "In[2]" in "".join(error.traceback)
    assert (after.execution_count, get_user_outputs(after)) == (None, [])


def test_injected_parameters_persist_until_overridden():
    write_notebook("# parameters\nlimit = word = 0\n---\nprint(limit, word)")
    run_nbdag("run", "nb.ipynb", "-p", "limit", "inf", "-r", "word", "nan", "-o", "out.ipynb")
    assert run_nbdag("run", "out.ipynb").stdout == "inf nan\n"
    assert run_nbdag("run", "out.ipynb", "-p", "limit", "2", "-o", "out.ipynb").stdout == "2 0\n"
    injected = [
        cell.source for cell in read_cells("out.ipynb") if "injected-parameters" in cell.metadata.tags
    ]
    assert injected == ["# Parameters\nlimit = 2"]
