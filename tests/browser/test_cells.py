"""The graph and the outputs after cells move, the kernel restarts or the page reloads."""

import re

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.support.jupyterlab import (
    LOAD_CELL_INDEX,
    OTHER_CELL_INDEX,
    PIPELINE_CELLS,
    REPORT_CELL_INDEX,
    TOTAL_CELL_INDEX,
)


def test_graph_updates_on_cell_insert_move_rename_and_delete(lab):
    with lab.open_notebook(*PIPELINE_CELLS) as notebook:
        notebook.run_all()
        edge_to_total = notebook.graph.locator('[data-to="total"]')

        notebook.select_cell(LOAD_CELL_INDEX)
        notebook.execute_command("notebook:insert-cell-below")
        notebook.edit_cell(LOAD_CELL_INDEX + 1, "%%task double\nrows = rows * 2")
        expect(edge_to_total).to_have_attribute("data-from", "double")
        notebook.locate_button("Run all").click()
        expect(notebook.locate_output(REPORT_CELL_INDEX + 1)).to_contain_text("report of 12")

        notebook.select_cell(LOAD_CELL_INDEX + 1)
        notebook.execute_command("notebook:move-cell-down")
        expect(edge_to_total).to_have_attribute("data-from", "load")
        notebook.expect_states(total="stale")

        notebook.edit_cell(LOAD_CELL_INDEX + 2, "%%task twice\nrows = rows * 2")
        notebook.expect_states(twice="pending")
        expect(notebook.locate_node("double")).to_have_count(0)
        expect(notebook.locate_output(LOAD_CELL_INDEX + 2)).to_contain_text("twice · not run yet")

        notebook.execute_command("notebook:delete-cell")
        expect(notebook.graph.locator("[data-task]")).to_have_count(4)


def test_task_after_restart_restores_ancestor_outputs_into_their_cells(lab):
    cells = (*PIPELINE_CELLS, "unit = 'kg'", "unneeded = 1 / len(rows)", "%%task last\nprint(report, unit)")
    with lab.open_notebook(*cells) as notebook:
        notebook.run_all()
        notebook.save()
        notebook.restart_kernel()
        expect(notebook.graph).to_have_count(0)
        notebook.run_cell(0)
        notebook.run_cell(1)
        notebook.expect_states(load="pending", report="pending")
        notebook.run_cell(len(cells) - 1)
        expect(notebook.locate_output(-1)).to_contain_text("report of 6 kg")
        expect(notebook.locate_output(-1)).to_contain_text(re.compile("first ran cell unit…(?!,)"))
        notebook.expect_states(load="cached", total="cached", report="cached", other="pending")
        expect(notebook.locate_output(TOTAL_CELL_INDEX)).to_have_text(
            re.compile(r"^sum 6\s*✓ total · restored[^✓]*$")
        )
        expect(notebook.locate_output(OTHER_CELL_INDEX)).to_contain_text("not run yet")


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_saved_notebook_shows_static_graph_without_kernel(lab, app):
    with lab.open_notebook(*PIPELINE_CELLS, app=app) as notebook:
        page = notebook.page
        notebook.run_all()
        notebook.expect_states(other="ran")
        saved_notebook = notebook.save_until_contains('data-task="other" data-state="ran"')
        nbformat.validate(saved_notebook)
        lab.stop_kernels()

        def expect_static_graph():
            expect(page.locator('[data-task="report"][data-state="ran"]')).to_be_visible()
            expect(page.locator(".nbdag-line").last).to_contain_text("other · ran")
            expect(page.locator(".nbdag-rerun:visible")).to_have_count(0)
            expect(page.get_by_text(re.compile("model not found|Loading widget"))).to_be_hidden()

        notebook.load_page()
        expect_static_graph()
        page.route("**", lambda route: route.abort())  # nbconvert's template requests MathJax
        page.goto("about:blank")
        page.set_content(HTMLExporter().from_notebook_node(saved_notebook)[0])
        expect_static_graph()


def test_untrusted_notebook_shows_statuses_as_text(lab):
    with lab.open_notebook(*PIPELINE_CELLS) as notebook:
        notebook.run_all()
        notebook.expect_states(other="ran")
        saved_notebook = notebook.save()
        lab.stop_kernels()
        saved_notebook.metadata.title = "an external edit invalidates the signature"
        nbformat.write(saved_notebook, notebook.path)
        notebook.load_page()
        expect(notebook.page.locator(".nbdag-static-graph pre")).to_be_visible()
        expect(notebook.page.locator(".nbdag-static-graph pre")).to_contain_text("other · ")
        expect(notebook.page.locator(".nbdag-static-graph figure")).to_be_hidden()
        expect(notebook.page.locator(".nbdag-rerun:visible")).to_have_count(0)


def test_run_all_in_new_kernel_uses_unsaved_cell_order(lab):
    cells = ("%load_ext nbdag", "%%task one\nx = 1", "%%task two\nx = 2", "%%task show\nprint('x is', x)")
    with lab.open_notebook(*cells) as notebook:
        notebook.select_cell(2)
        notebook.execute_command("notebook:move-cell-down")
        notebook.run_all()
        expect(notebook.locate_output(2)).to_have_text(re.compile(r"^x is 1\s*✓ show · ran"))
