"""The graph, the task panel and the buttons in a real JupyterLab and Notebook 7."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.jupyterlab import (
    LOAD_CELL_INDEX,
    OTHER_CELL_INDEX,
    PIPELINE_CELLS,
    REPORT_CELL_INDEX,
    TOTAL_CELL_INDEX,
)


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_run_all_edit_rerun_and_reload(lab, app):
    with lab.open_notebook(*PIPELINE_CELLS, "summed", app=app) as notebook:
        notebook.run_all()
        notebook.expect_states(load="ran", total="ran", report="ran", other="ran")
        expect(notebook.graph.locator('[data-from="total"][data-to="report"] text')).to_have_text("summed")
        expect(notebook.page.locator(".nbdag-static-graph")).to_be_hidden()
        notebook.save()

        notebook.edit_cell(
            TOTAL_CELL_INDEX, PIPELINE_CELLS[TOTAL_CELL_INDEX].replace("sum(rows)", "sum(rows) * 10")
        )
        notebook.expect_states(load="ran", total="stale", report="stale", other="ran")
        expect(notebook.locate_output(TOTAL_CELL_INDEX)).to_contain_text("total · stale · code changed")
        expect(notebook.locate_output(REPORT_CELL_INDEX)).to_contain_text("report · stale")

        notebook.locate_node("total").click()
        expect(notebook.panel.locator(".nbdag-added").last).to_have_text("+summed = sum(rows) * 10")
        notebook.locate_button("Rerun from here").click()
        expect(notebook.locate_output(REPORT_CELL_INDEX)).to_have_text(
            re.compile(r"report of 60'\s*✓ report · ran .* rerun from")
        )
        expect(notebook.locate_output(TOTAL_CELL_INDEX)).to_have_text(re.compile(r"^sum 60\s*✓ total · ran"))
        for unaffected_index in (LOAD_CELL_INDEX, OTHER_CELL_INDEX):
            expect(notebook.locate_output(unaffected_index)).to_contain_text("first run")
        expect(notebook.locate_output(6)).to_have_text(re.compile(r"6\s*△ this cell · stale"))
        notebook.run_cell(6)
        expect(notebook.locate_output(6)).to_have_text(re.compile(r"60\s*$"))

        notebook.load_page()  # The page now shows the version that was saved before the edit.
        notebook.expect_states(load="ran", total="stale", report="stale", other="ran")
        expect(notebook.locate_output(TOTAL_CELL_INDEX)).to_have_text(
            re.compile(r"^sum 60\s*△ total · stale · code changed")
        )
        notebook.edit_cell(LOAD_CELL_INDEX, "%%task load\nrows = [5]")
        notebook.locate_output(LOAD_CELL_INDEX).get_by_role("button", name="Rerun from here").click()
        expect(notebook.locate_output(REPORT_CELL_INDEX)).to_contain_text("report of 5'")
        expect(notebook.locate_output(OTHER_CELL_INDEX)).to_contain_text("rerun from load")
        assert [
            url for url in notebook.requested_urls if url.startswith("http") and not url.startswith(lab.url)
        ] == []


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_cancel_stops_a_long_task(lab, app):
    slow_cell = "%%task slow\nimport time\nprint('started')\ntime.sleep(3600)\nx = 1"
    with lab.open_notebook("%load_ext nbdag\n%dag", slow_cell, "%%task after\nx", app=app) as notebook:
        notebook.run_cell(0)
        expect(notebook.locate_button("Cancel")).to_be_disabled()
        notebook.locate_button("Run all").click()
        notebook.expect_states(slow="running")
        expect(notebook.locate_output(1)).to_contain_text("started")
        assert notebook.get_kernel_status() == "busy"
        notebook.locate_node("slow").click()
        expect(notebook.panel).to_contain_text("started")
        notebook.locate_button("Cancel").click()
        notebook.expect_states(slow="cancelled", after="pending")
        expect(notebook.locate_cell(1).locator(".jp-InputPrompt")).not_to_contain_text("*")

        notebook.edit_cell(1, "%%task slow\nx = 2")
        notebook.locate_button("Run all").click()
        notebook.expect_states(slow="ran", after="ran")


def test_panel_buttons_run_tasks_and_panel_escapes_values_and_errors(lab):
    cells = (
        "%load_ext nbdag\n%dag",
        "%%task table\nimport pandas\ndf = pandas.DataFrame({'tag': ['<img src=x>'] * 1000})\ndf",
        "%%task plot\nimport matplotlib.pyplot as plt\nplt.plot([len(df)]);",
        "%%task broken\nraise ValueError('<img src=y>' + str(len(df)))",
    )
    with lab.open_notebook(*cells) as notebook:
        panel = notebook.panel
        notebook.run_cell(0)
        notebook.locate_node("plot").click()
        notebook.locate_button("Run up to here").click()
        notebook.expect_states(table="ran", plot="ran", broken="pending")
        expect(panel.locator("img")).to_be_visible()
        expect(notebook.locate_output(2).locator("img")).to_be_visible()
        expect(notebook.locate_node("broken")).not_to_have_class(re.compile("nbdag-related"))

        panel.get_by_role("button", name="table").click()
        expect(panel).to_contain_text("DataFrame 1,000 × 1")
        expect(panel.locator("td").first).to_have_text("<img src=x>")
        notebook.locate_button("Pin").click()
        expect(notebook.locate_output(1)).to_contain_text("pinned")
        notebook.locate_button("Unpin").click()
        expect(notebook.locate_output(1)).not_to_contain_text("pinned")

        notebook.locate_node("broken").click()
        notebook.locate_button("Rerun only this").click()
        notebook.expect_states(broken="failed")
        expect(panel).to_contain_text("ValueError: <img src=y>1000")
        expect(notebook.locate_output(3)).to_contain_text("ValueError: <img src=y>1000")
        expect(notebook.page.locator("img[src=x], img[src=y]")).to_have_count(0)
        notebook.locate_button("Go to cell").click()
        expect(notebook.locate_cell(3)).to_have_class(re.compile("jp-mod-active"))

        notebook.edit_cell(3, "%%task broken deps=tabel\n1")
        notebook.locate_button("Run all").click()
        expect(notebook.graph.get_by_role("alert")).to_contain_text("Did you mean 'table'?")
        notebook.edit_cell(3, "%%task broken retries=<b>\n1")
        notebook.locate_button("Run all").click()
        expect(notebook.graph.get_by_role("alert")).to_have_text(re.compile("^code cell 4: .*<b>"))


def test_graph_supports_keyboard_navigation_and_dragging(lab):
    with lab.open_notebook(*PIPELINE_CELLS[:5]) as notebook:
        keyboard, svg = notebook.page.keyboard, notebook.graph.locator(".nbdag-svg")
        notebook.run_all()
        notebook.expect_states(report="ran")
        notebook.locate_button("Fit").focus()
        for key in ("Tab", "ArrowRight", "d", "d", "Enter"):  # "d d" would delete a cell
            keyboard.press(key)
        expect(notebook.panel).to_have_attribute("aria-label", "Task total")
        expect(notebook.page.locator(".jp-Notebook .jp-Cell")).to_have_count(5)

        keyboard.press("0")
        fitted_view_box = svg.get_attribute("viewBox")
        keyboard.press("+")
        expect(svg).not_to_have_attribute("viewBox", fitted_view_box)
        keyboard.press("0")
        expect(svg).to_have_attribute("viewBox", fitted_view_box)
        notebook.locate_node("load").drag_to(notebook.locate_node("report"))
        expect(svg).not_to_have_attribute("viewBox", fitted_view_box)
        expect(notebook.panel).to_have_attribute("aria-label", "Task total")
        keyboard.press("Escape")
        expect(notebook.panel).to_be_hidden()


def test_button_run_prompts_for_input_and_applies_clears_and_updates(lab):
    cells = (
        "%load_ext nbdag\n%dag",
        "import asyncio, getpass\nfrom IPython.display import clear_output\nword = getpass.getpass('Word?')",
        "%%task frames\nfor letter in word:\n    display(letter)\n    clear_output(wait=True)",
        "%%task update\nawait asyncio.sleep(0)\ndisplay('old', display_id=True).update(word)",
    )
    with lab.open_notebook(*cells) as notebook:
        notebook.run_cell(0)
        notebook.locate_button("Run all").click()
        notebook.page.get_by_label("Word?").fill("xyz")
        notebook.page.keyboard.press("Enter")
        expect(notebook.locate_output(3)).to_contain_text("update · ran")
        assert [outputs[:-1] for outputs in notebook.save_and_get_outputs()[2:]] == [["'z'"], ["'xyz'"]]


def test_button_run_autoreloads_modules_and_shows_interactive_figures(lab):
    cells = (
        "%load_ext nbdag\n%load_ext autoreload\n%autoreload 2\n%matplotlib widget\n%dag",
        "import matplotlib.pyplot as plt\nfrom tools import answer",
        "%%task ask\nresult = answer()",
        "%%task draw\nplt.subplots()[1].plot([result])\nprint('answer', result)",
    )
    with lab.open_notebook(*cells) as notebook:
        module_path = notebook.path.with_name("tools.py")
        module_path.write_text("def answer(): return 1\n")
        notebook.run_all()
        module_path.write_text("def answer(): return 1000\n")
        notebook.locate_button("Run all").click()
        expect(notebook.locate_output(3)).to_contain_text("Figure 2")
        expect(notebook.locate_output(3)).to_contain_text("answer 1000")


def test_parallel_tasks_run_concurrently_and_write_to_their_cells(lab):
    cells = (
        "%load_ext nbdag\n%dag",
        "import os, time\ndef wait_for(name):\n    while not os.path.exists(name):\n        time.sleep(0.05)",
        "%%task left parallel\nprint('left began')\nwait_for('go')\n"
        "display({'text/html': '<i>done</i>'}, raw=True)",
        "%%task right parallel\nprint('right began')\nwait_for('go')\n1 / 0",
        "gates = ['.', 'never']",
        "%%task each parallel map=gate:gates\nwait_for(gate)",
    )
    with lab.open_notebook(*cells) as notebook:
        for index in range(4):
            notebook.run_cell(index)
        expect(notebook.locate_output(2)).to_contain_text("left began")
        expect(notebook.locate_output(3)).to_contain_text("right began")
        notebook.expect_states(left="running", right="running")
        (notebook.path.parent / "go").touch()
        notebook.expect_states(left="ran", right="failed")
        button_pattern = r"[^✓✗●]*Rerun from here\s*$"
        expect(notebook.locate_output(2)).to_have_text(
            re.compile(rf"^left began\s*done\s*✓ left · ran{button_pattern}")
        )
        expect(notebook.locate_output(3)).to_have_text(
            re.compile(rf"^right began[^●✗]*Division[^●✗]*✗ right{button_pattern}")
        )

        notebook.run_cell(5)
        expect(notebook.locate_node("each")).to_contain_text("1 of 2")
        expect(notebook.locate_output(5)).to_contain_text("running, 1 of 2 done")
        notebook.locate_button("Cancel").click()
        notebook.expect_states(each="cancelled")
        expect(notebook.locate_output(5).locator(".nbdag-line")).to_have_text(
            [re.compile("each · cancelled")]
        )
