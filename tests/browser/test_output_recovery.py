"""Each cell ends up with the outputs that the kernel produced, whenever the page is saved or left."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.jupyterlab import NOTEBOOK_PANEL_JS

SETUP_CELL = (
    "print('loading')\n%load_ext nbdag\nimport os, time\n"
    "def wait_for(name):\n    while not os.path.exists(name):\n        time.sleep(0.02)"
)
SLOW_CELL = "%%task slow cache=off\nprint('early')\nwait_for('go')\nprint('late')\nx = 1\nx + 41"


def expect_output(notebook, index, pattern):
    expect(notebook.locate_output(index)).to_have_text(re.compile(rf"^\s*{pattern}\s*$", re.DOTALL))


def reload_page_and_unblock_task(notebook):
    """Leave the page, and let the task that waits for the file `go` finish once the new page is displayed."""
    notebook.page.goto(notebook.url)
    expect(notebook.locate_cell(0)).to_be_visible()
    notebook.path.with_name("go").touch()


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_reload_after_save_during_task_restores_results_errors_and_later_cells(lab, app):
    cells = (
        SETUP_CELL,
        "%dag",
        SLOW_CELL,
        "handle = display('old', display_id=True)\nprint('plain', x)",
        "import ipywidgets\ndisplay(box := ipywidgets.Output())\n"
        "with box:\n    print('boxed')\nhandle.update('new')\nprint('out')",
        "%%task broken\nprint('before')\nx / 0",
    )
    with lab.open_notebook(*cells, app=app) as notebook:
        notebook.run_all(wait=False)
        expect(notebook.locate_output(2)).to_contain_text("early")
        notebook.save()
        reload_page_and_unblock_task(notebook)
        expect_output(notebook, 2, r"early\s*late\s*\[3\]:\s*42\s*✓ slow · ran[^✓]*")
        expect_output(notebook, 3, r"'new'\s*plain 1")
        expect_output(notebook, 4, r"boxed\s*out")
        expect_output(notebook, 5, r"before.*ZeroDivisionError: division by zero\s*✗ broken[^✗]*")
        expect_output(notebook, 0, "loading")
        notebook.expect_states(slow="ran", broken="failed")
        saved_notebook = notebook.save()
        nbformat.validate(saved_notebook)
        assert [cell.execution_count for cell in saved_notebook.cells] == [1, 2, 3, 4, 5, 6]


def test_reload_during_first_run_all_restores_cells_that_have_no_saved_ids(lab):
    with lab.open_notebook(SETUP_CELL, SLOW_CELL, "print('plain', x)") as notebook:
        old_notebook = nbformat.read(notebook.path, as_version=4)
        old_notebook.nbformat_minor = 4
        for cell in old_notebook.cells:
            del cell["id"]
        nbformat.write(old_notebook, notebook.path)
        notebook.load_page()
        notebook.run_all(wait=False)
        expect(notebook.locate_output(1)).to_contain_text("early")
        reload_page_and_unblock_task(notebook)
        expect_output(notebook, 0, "loading")
        expect_output(notebook, 1, r"early\s*late.*42\s*✓ slow · ran[^✓]*")
        expect_output(notebook, 2, "plain 1")


def test_reopened_tab_gets_unsaved_and_background_outputs_and_keeps_cleared_cells_empty(lab):
    cells = (
        SETUP_CELL,
        "%%task base\nx = 1",
        "print('plain', x)",
        "print('private')",
        "%%task far parallel\nprint('early')\nwait_for('go')\nprint('late')",
    )
    with lab.open_notebook(*cells) as notebook:
        page_errors = []
        notebook.page.on("pageerror", lambda error: page_errors.append(error.message))
        for index in range(4):
            notebook.run_cell(index)
        notebook.execute_command("notebook:clear-cell-output")
        notebook.edit_cell(1, "%%task base\nx = 2")
        expect(notebook.locate_output(2)).to_contain_text("this cell · stale")
        notebook.save()
        notebook.run_cell(1)
        notebook.run_cell(2)
        notebook.edit_cell(1, "%%task base\nx = 3")
        notebook.run_cell(1)
        notebook.run_cell(4)
        expect(notebook.locate_output(4)).to_contain_text("early")

        notebook.edit_cell(3, "print('edited just before closing')")
        notebook.page.evaluate(
            f"async () => {{ const panel = {NOTEBOOK_PANEL_JS}; const {{ path }} = panel.context;"
            " panel.dispose(); await new Promise((resolve) => setTimeout(resolve, 600));"
            " await jupyterapp.commands.execute('docmanager:open', { path }) }"
        )
        expect_output(notebook, 2, r"plain 2\s*△ this cell · stale.*")
        expect(notebook.locate_output(2).locator(".jp-OutputArea-child").first).to_have_css("opacity", "0.5")
        expect_output(notebook, 4, r"early\s*● far · running[^●]*")
        notebook.path.with_name("go").touch()
        expect_output(notebook, 4, r"early\s*late\s*✓ far · ran[^✓●]*")
        expect_output(notebook, 3, "")
        assert [message for message in page_errors if "cells" in message] == []


def test_button_run_keeps_the_output_of_subprocesses_in_their_cells_across_a_reload(lab):
    cells = (
        "%load_ext nbdag\n%dag\nimport multiprocessing, os, subprocess",
        *(f"%%task echo{index}\n_ = subprocess.run(['echo', 'echo{index}.'])" for index in range(4)),
        "%%task forked\nchild = multiprocessing.get_context('fork').Process(target=print, args=['child'])\n"
        "child.start()\nchild.join()\ndel child",
        "%%task late\n_ = os.system('(while [ ! -e go ]; do sleep 0.05; done; echo afterwards) &')",
    )
    with lab.open_notebook(*cells) as notebook:
        notebook.run_cell(0)
        notebook.locate_button("Run all").click()
        expect(notebook.locate_output(6)).to_contain_text("late · ran")
        reload_page_and_unblock_task(notebook)
        expect(notebook.locate_output(6)).to_contain_text("afterwards")
        for index in range(4):
            expect_output(notebook, index + 1, rf"echo{index}\.\s*✓ echo{index} · ran[^✓]*")
        expect_output(notebook, 5, r"child\s*✓ forked · ran[^✓]*")
