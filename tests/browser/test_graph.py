"""The graph's layout, sections, search and toolbar."""

import re

import pytest
from nbformat.v4 import new_markdown_cell
from playwright.sync_api import expect

from tests.support.jupyterlab import PIPELINE_CELLS

SPECIAL_TITLE = "<img src=x onerror=alert(1)> & co"
VISIBLE_NAME_SIZES_JS = """(frame) => {
  const { top, bottom, left, right } = frame.getBoundingClientRect();
  return [...frame.querySelectorAll(".nbdag-name")]
    .filter((name) => {
      const box = name.getBoundingClientRect();
      return box.width && box.top >= top && box.bottom <= bottom && box.left >= left && box.right <= right;
    })
    .map((name) => [name.textContent, parseFloat(getComputedStyle(name).fontSize) * name.getScreenCTM().a]);
}"""
OVERFLOWING_ELEMENTS_JS = """(root) => [...root.querySelectorAll("button, input, span")]
  .filter((element) => element.getBoundingClientRect().right > root.getBoundingClientRect().right)
  .map((element) => element.outerHTML)"""


def build_cells(task_count, section_size=None):
    cells = ["%load_ext nbdag", "%dag"]
    for index in range(task_count):
        if section_size and index % section_size == 0:
            cells.append(new_markdown_cell(f"## Part {index // section_size}"))
        cells.append(f"%%task step_{index}\nv{index} = " + (f"v{max(0, index - 2)} + 1" if index else "0"))
    return cells


def show_graph(notebook):
    notebook.run_cell(0)
    notebook.run_cell(1)
    expect(notebook.locate_node("step_0")).to_be_visible()


def resize_window(notebook, width):
    previous_width = notebook.graph.bounding_box()["width"]
    notebook.page.set_viewport_size({"width": width, "height": 900})
    notebook.page.wait_for_function(
        "(width) => Math.abs(document.querySelector('.nbdag-live').offsetWidth - width) > 50",
        arg=previous_width,
    )
    notebook.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def measure_visible_names(notebook):
    """Return the displayed font size of each task name that is in view."""
    return dict(notebook.graph.locator(".nbdag-viewport").evaluate(VISIBLE_NAME_SIZES_JS))


@pytest.mark.parametrize(("task_count", "section_size"), [(6, None), (60, 10), (150, None)])
def test_first_view_has_legible_names_and_controls_at_any_width(lab, task_count, section_size):
    cells = build_cells(task_count, section_size)
    with lab.open_notebook(*cells, viewport={"width": 1300, "height": 900}) as notebook:
        show_graph(notebook)
        for width in (1300, 800):
            if width != 1300:
                resize_window(notebook, width)
            font_sizes = measure_visible_names(notebook)
            assert len(font_sizes) >= min(task_count, 15) and min(font_sizes.values()) >= 10
            assert notebook.graph.locator(".nbdag-minimap").is_visible() == (len(font_sizes) < task_count)
            assert notebook.graph.evaluate(OVERFLOWING_ELEMENTS_JS) == []


def test_sections_collapse_and_search_reveals_each_match(lab):
    with lab.open_notebook(*build_cells(60, 5), viewport={"width": 1300, "height": 800}) as notebook:
        show_graph(notebook)
        notebook.edit_cell(2, f"## `{SPECIAL_TITLE}`")
        expect(notebook.graph.locator(".nbdag-section-title").first).to_have_text(SPECIAL_TITLE)
        assert notebook.graph.locator("img").count() == 0

        notebook.locate_button(SPECIAL_TITLE).click()
        expect(notebook.locate_node("step_0")).to_be_hidden()
        notebook.locate_button("Collapse or expand all sections").click()
        expect(notebook.locate_node("step_0")).to_be_visible()
        minimap = notebook.graph.locator(".nbdag-minimap")
        minimap.click(position={"x": 10, "y": minimap.bounding_box()["height"] - 5})
        assert measure_visible_names(notebook).keys() & {"step_0", "step_59"} == {"step_59"}
        notebook.locate_button("Collapse or expand all sections").click()
        assert measure_visible_names(notebook) == {}

        search = notebook.graph.get_by_label("Find a task")
        matches = notebook.graph.locator(".nbdag-matches")
        search.fill("9")
        expect(matches.get_by_role("status")).to_have_text("6 matches")
        expect(matches.locator("div > button")).to_have_text([f"step_{index}" for index in range(9, 60, 10)])
        for key, count, task in [
            ("Enter", "1 of 6", "step_9"),
            ("Shift+Enter", "6 of 6", "step_59"),
            ("ArrowUp", "5 of 6", "step_49"),
        ]:
            notebook.locate_button("Zoom out").click(click_count=3)
            search.press(key)
            expect(matches.get_by_role("status")).to_have_text(count)
            expect(notebook.locate_node(task)).to_have_attribute("aria-pressed", "true")
            assert measure_visible_names(notebook)[task] >= 10
        search.fill("absent")
        expect(matches.get_by_role("status")).to_have_text("No task matches")

        node = notebook.locate_node("step_49").element_handle()
        notebook.locate_button("Run all").click()
        expect(notebook.locate_button("60 ran")).to_be_visible()
        # The run restyles the SVG node without replacing it.
        assert node.evaluate("(node) => node.isConnected && node.dataset.state") == "ran"
        notebook.locate_button("60 ran").click()
        expect(matches.get_by_role("status")).to_have_text("60 matches")


def test_toolbar_shows_times_and_critical_path_and_history_wraps(lab):
    slow_cell = "%%task slow\nimport time\ntime.sleep(1)\nsize = len(rows)"
    with lab.open_notebook(
        *PIPELINE_CELLS, slow_cell, "%%task last\nsize + summed", "%dag history"
    ) as notebook:
        notebook.run_all()
        totals = notebook.graph.locator(".nbdag-time-totals")
        expect(totals).to_have_text(re.compile(r"^spent [\d.]+ s$"))
        notebook.locate_button("Critical path").click()
        expect(notebook.graph.locator(".nbdag-critical-path button").first).to_contain_text("slow")
        expect(notebook.graph.locator(".nbdag-critical .nbdag-name")).to_have_text(["load", "slow", "last"])
        expect(notebook.graph.locator(".nbdag-edge.nbdag-critical")).to_have_count(2)
        notebook.locate_button("Critical path").click()
        expect(notebook.graph.locator(".nbdag-critical")).to_have_count(0)

        notebook.restart_kernel()
        notebook.run_all()
        expect(totals).to_have_text(re.compile(r"^spent .* · saved [\d.]+ m?s$"))

        resize_window(notebook, 600)
        history = notebook.page.locator(".nbdag-history")
        notebook.select_cell(len(PIPELINE_CELLS) + 2)
        expect(history).to_be_visible()
        assert history.evaluate(OVERFLOWING_ELEMENTS_JS) == []
