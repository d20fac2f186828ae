"""What the buttons, the notices and the panel show while a run is queued, cancelled or has failed."""

import re

from playwright.sync_api import expect

SETUP_CELL = "%load_ext nbdag\n%dag"


def test_rerun_is_queued_behind_a_run_and_cancel_shows_progress_and_empties_the_queue(lab):
    cells = (
        SETUP_CELL,
        "import os, signal, time",
        "%%task quick\nprint('quick')",
        # The task ignores the interrupt, as native code does.
        "%%task slow\nhandler = signal.signal(signal.SIGINT, signal.SIG_IGN)\nprint('started')\n"
        "while not os.path.exists('go'):\n    time.sleep(0.02)\n"
        "os.remove('go')\nsignal.signal(signal.SIGINT, handler)\ndel handler",
    )
    with lab.open_notebook(*cells) as notebook:
        gate_path = notebook.path.with_name("go")
        rerun_button = notebook.locate_output(2).get_by_role("button")
        notebook.run_all(wait=False)
        expect(notebook.locate_output(3)).to_contain_text("started")
        rerun_button.click()
        expect(rerun_button).to_have_text("Rerun queued")
        expect(notebook.graph.get_by_role("status")).to_have_text("Queued: rerun from quick")
        gate_path.touch()
        expect(notebook.locate_output(2)).to_contain_text("rerun from quick")
        expect(rerun_button).to_have_text("Rerun from here")

        notebook.run_cell(2)
        notebook.locate_output(3).get_by_role("button").click()
        notebook.expect_states(slow="running")
        expect(notebook.locate_output(3)).to_contain_text(re.compile("running.*started", re.DOTALL))
        rerun_button.click()
        expect(rerun_button).to_have_text("Rerun queued")
        notebook.locate_button("Cancel").click()
        expect(notebook.locate_button("Cancelling…")).to_be_visible()
        expect(notebook.locate_node("slow")).to_contain_text("cancelling")
        expect(rerun_button).to_have_text("Rerun from here")
        gate_path.touch()
        expect(notebook.locate_button("Cancel")).to_be_disabled()
        expect(notebook.locate_output(2)).not_to_contain_text("rerun from quick")


def test_failed_plain_cell_is_reported_and_notices_clear_when_cause_is_fixed(lab):
    cells = (
        SETUP_CELL,
        "%%task first\nx = 1\nfor percent in (10, 100):\n    print(f'\\r{percent}% done', end='')",
        "y = 1 / (x - 2)",
        "%%task last\nprint(y)",
    )
    with lab.open_notebook(*cells) as notebook:
        failure_notice = notebook.graph.locator(".nbdag-failed-cell")
        notebook.run_all()
        notebook.edit_cell(1, cells[1].replace("x = 1", "x = 2"))
        notebook.locate_button("Run all").click()
        expect(failure_notice).to_contain_text("failed · ZeroDivisionError: division by zero")
        expect(notebook.graph.locator('[data-to="last"]')).to_have_css("color", "rgb(229, 72, 77)")
        expect(notebook.locate_output(2)).to_contain_text("Cell In[3], line 1")
        notebook.locate_node("first").click()
        expect(notebook.panel.locator("pre").last).to_have_text("100% done")
        notebook.locate_node("last").click()
        expect(notebook.panel).to_contain_text(re.compile("Error in cell y.*division by zero", re.DOTALL))
        notebook.locate_button("Go to failed cell").click()
        expect(notebook.locate_cell(2)).to_have_class(re.compile("jp-mod-active"))

        notebook.edit_cell(3, "%%task last retries=many\nprint(y)")
        notebook.locate_button("Run all").click()
        expect(notebook.graph.get_by_role("alert")).to_contain_text("many")
        notebook.edit_cell(3, "%%task last retries=few\nprint(y)")
        notebook.locate_output(1).get_by_role("button").click()
        expect(notebook.locate_output(1).get_by_role("alert")).to_contain_text("few")
        notebook.edit_cell(3, "%%task last\nprint(y)\n[][0]")
        expect(notebook.locate_output(1).get_by_role("alert")).to_have_count(0)
        expect(notebook.graph.get_by_role("alert", include_hidden=True)).to_be_empty()
        notebook.edit_cell(2, "y = x")
        expect(failure_notice).to_have_count(0)
        notebook.locate_button("Run all").click()
        expect(notebook.locate_output(3)).to_contain_text("Cell In[last], line")
        expect(notebook.locate_output(3)).to_contain_text("----> 3 [][0]")

        notebook.select_cell(0)
        notebook.execute_command("notebook:create-output-view")
        detached_view = notebook.page.locator(".jp-LinkedOutputView")
        detached_view.get_by_role("button", name="last, failed").click()
        detached_view.get_by_role("button", name="Go to cell").click()
        expect(notebook.locate_cell(3)).to_have_class(re.compile("jp-mod-active"))

        notebook.restart_kernel()
        expect(notebook.locate_output(0).locator("figcaption")).to_contain_text(
            "Snapshot of an earlier state"
        )
        expect(notebook.locate_output(0).locator("figcaption")).to_be_visible()
