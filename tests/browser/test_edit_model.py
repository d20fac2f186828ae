"""After random edits made with the editor's own commands, Run All gives plain Python's outputs."""

import random

import pytest
from playwright.sync_api import expect

from tests.support.jupyterlab import NOTEBOOK_PANEL_JS
from tests.support.random_edits import ALREADY_LOADED_NOTICE, SourceGenerator, run_in_plain_python

ACTIONS = (
    *("type", "insert", "move", "cut_and_paste", "delete", "delete_and_undo", "duplicate", "rename_task"),
    *("rename_file", "save", "restart", "restart", "reload", "interrupt"),
)
ACTIONS_PER_ROUND = 3
CELLS_JS = f"[...{NOTEBOOK_PANEL_JS}.model.cells].map((cell) => cell.toJSON())"
INTERRUPT_SOURCE = "%%task interrupted\nimport signal\na += 100\nsignal.raise_signal(signal.SIGINT)"


class IndependentSourceGenerator(SourceGenerator):
    """Generates cells that read only what the first cell binds, so that every order is valid."""

    def make_body(self):
        while "u " in (body := super().make_body()) or "f(" in body:
            pass
        return body


def read_cells(notebook):
    """Return the sources on the page, and each cell's stdout and results, without nbdag's own outputs."""
    cells = notebook.page.evaluate(CELLS_JS)
    outputs = [
        (
            "".join("".join(output.get("text", "")) for output in cell["outputs"]).replace(
                ALREADY_LOADED_NOTICE, ""
            ),
            [
                output.get("ename") or output["data"]["text/plain"]
                for output in cell["outputs"]
                if output["output_type"] in ("execute_result", "error")
            ],
        )
        for cell in cells
    ]
    return [cell["source"] for cell in cells], outputs


def apply_action(notebook, action, generator, source_generator):
    sources = read_cells(notebook)[0]
    index = generator.randrange(1, len(sources) - 2)
    body = sources[index].split("\n", 1)[1] if sources[index].startswith("%%task") else sources[index]

    def execute_commands(*names):
        for name in names:
            notebook.execute_command(f"notebook:{name}")

    notebook.select_cell(index)
    match action:
        case "type":
            notebook.edit_cell(index, sources[index].removesuffix(body) + source_generator.make_body())
        case "insert":
            execute_commands("insert-cell-below")
            notebook.edit_cell(index + 1, source_generator.make_source())
        case "move":
            execute_commands("move-cell-down")
        case "cut_and_paste":
            execute_commands("cut-cell", "paste-cell-below")
        case "delete":
            execute_commands("delete-cell")
        case "delete_and_undo":
            notebook.page.evaluate(f"{NOTEBOOK_PANEL_JS}.model.sharedModel.undoManager.stopCapturing()")
            execute_commands("delete-cell", "undo-cell-action")
        case "duplicate":
            execute_commands("duplicate-below")
            notebook.edit_cell(index + 1, source_generator.make_header() + body)
        case "rename_task":
            notebook.edit_cell(index, source_generator.make_header() + body)
        case "rename_file":
            notebook.page.evaluate(f"{NOTEBOOK_PANEL_JS}.context.rename('renamed.ipynb')")
            notebook.url = notebook.url.replace(notebook.path.name, "renamed.ipynb")
            notebook.path = notebook.path.with_name("renamed.ipynb")
        case "interrupt":
            notebook.edit_cell(index, INTERRUPT_SOURCE)
            notebook.run_all()
            notebook.edit_cell(index, sources[index])
        case "save":
            notebook.save()
        case "restart":
            notebook.restart_kernel()
        case "reload":
            notebook.load_page()


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_run_all_after_random_edits_matches_plain_python(lab, app):
    generator = random.Random(app)
    source_generator = IndependentSourceGenerator(generator)
    actions = generator.sample(ACTIONS, len(ACTIONS))
    with lab.open_notebook(*source_generator.make_notebook(), app=app) as notebook:
        for start in range(0, len(actions), ACTIONS_PER_ROUND):
            for action in actions[start : start + ACTIONS_PER_ROUND]:
                apply_action(notebook, action, generator, source_generator)
            notebook.run_all()
            sources, outputs = read_cells(notebook)
            assert outputs == run_in_plain_python(sources), (actions[: start + ACTIONS_PER_ROUND], sources)


def test_buttons_work_with_placeholder_notebook_of_vscode(lab):
    """The widget manager's context loses its path, and the REST API fails, as in VS Code's webview."""
    cells = ("%load_ext nbdag", "%dag", "%%task wait\nimport time\ntime.sleep(0)")
    with lab.open_notebook(*cells) as notebook:
        notebook.edit_cell(2, cells[2].replace("(0)", "(600)"))
        notebook.save()
        notebook.page.evaluate(
            f"""() => {{
              const {{ context, sessionContext }} = {NOTEBOOK_PANEL_JS};
              Object.defineProperty(context, "path", {{ value: undefined }});
              sessionContext.session.kernel.interrupt = () => Promise.reject(new Error("no server"));
            }}"""
        )
        notebook.run_cell(0)
        notebook.run_cell(1)
        expect(notebook.graph).to_contain_text("Buttons run the saved file")
        notebook.locate_button("Run all").click()
        notebook.expect_states(wait="running")
        notebook.locate_button("Cancel").click()
        notebook.expect_states(wait="cancelled")
