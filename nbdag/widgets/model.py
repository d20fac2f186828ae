"""The widget model of a notebook: its JavaScript, its CSS, and the state that a reloaded page receives."""

import re
import uuid
from pathlib import Path

import anywidget
import traitlets

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.states import TaskState
from nbdag.render.palette import STATE_COLOURS, STATE_ICON_PATHS

FRONTEND_DIRECTORY = Path(__file__).with_name("frontend")
LOCAL_IMPORT_PATTERN = re.compile(r'^import .* from "\./\w+\.js";$', re.MULTILINE)


def _concatenate_assets(pattern: str) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(FRONTEND_DIRECTORY.glob(pattern)))


class NotebookWidget(anywidget.AnyWidget):
    # anywidget loads one ES module, so the files are concatenated. Their top-level names must be unique.
    _esm = LOCAL_IMPORT_PATTERN.sub("", _concatenate_assets("*.js"))
    _css = _concatenate_assets("*.css")

    widget_id = traitlets.Unicode().tag(sync=True)  # the model id, which anywidget hides from JavaScript
    # The rerun buttons in this notebook's status lines have this id as their HTML `name` attribute, by which
    # the widget finds them.
    notebook_id = traitlets.Unicode().tag(sync=True)
    state_styles = traitlets.Dict(
        {state: {"colour": STATE_COLOURS[state], "icon": STATE_ICON_PATHS[state]} for state in TaskState}
    ).tag(sync=True)
    # Each drawing has the keys `width` and `svg`. The widest drawing is first.
    drawings = traitlets.List(traitlets.Dict()).tag(sync=True)
    # Each item describes a failed plain cell: its label, cell id, error message, traceback and related tasks.
    failed_cells = traitlets.List(traitlets.Dict()).tag(sync=True)
    # This maps each task name to the fields that the page displays. The dict is mutated in place, because
    # assigning the trait would resend all entries. `MessageBuffer` sends only the changed entries.
    task_summaries = traitlets.Dict().tag(sync=True)

    def __init__(self, notebook_id: str) -> None:
        widget_id = uuid.uuid4().hex
        super().__init__(model_id=widget_id, widget_id=widget_id, notebook_id=notebook_id)

    def build_display_output(self) -> CellOutput:
        view = {"version_major": 2, "version_minor": 1, "model_id": self.widget_id}
        data = {"text/plain": "", "application/vnd.jupyter.widget-view+json": view}
        return {"output_type": "display_data", "data": data, "metadata": {"nbdag": {"widget": True}}}

    def close(self) -> None:
        if self.comm is not None:
            self.layout.close()
        super().close()
