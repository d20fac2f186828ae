"""Builds the content of the task panel: the task's changes, error, values and outputs."""

import re
from functools import reduce
from typing import Any

from nbdag.core.cell_outputs import CellOutput, apply_clears_and_updates
from nbdag.core.states import TaskState
from nbdag.execute.body import RESULT_NAME
from nbdag.kernel.session import Session
from nbdag.render.preview import MAX_TEXT_CHARACTERS, MimeBundle, build_preview, truncate_bundle
from nbdag.render.reasons import format_reason
from nbdag.widgets.panel_values import PanelValue, get_panel_values

MAX_ROWS = 100  # This limit applies to each list: inputs, outputs, files and changes.
MAX_DISPLAYED_OUTPUTS = 12
RESULT_HEADING = "Result"
STDERR_MIME_TYPE = "application/vnd.jupyter.stderr"  # JupyterLab renders ANSI colours and links in this type
# This matches the first two lines of an IPython traceback, which are wider than the panel.
TRACEBACK_BANNER_PATTERN = re.compile(r"\A.*-{20}.*\n.*Traceback.*\n")


def build_task_details(session: Session, task: str, output_name: str | None = None) -> dict[str, Any]:
    """Return the panel's content for `task`. `output_name` is previewed instead of the result."""
    explanation = session.engine.explain_task(task)
    is_user_selection = output_name is not None
    values = get_panel_values(session.engine, task, always_load=is_user_selection)
    output_names = [name for name in values if name != RESULT_NAME]
    heading = RESULT_HEADING
    previewed = values.get(RESULT_NAME, PanelValue(None, ""))
    has_only_one_output = previewed.value is None and len(output_names) == 1
    if not is_user_selection and has_only_one_output and not session.engine.get_error(task):
        [output_name] = output_names
    if output_name and output_name in values:
        heading = output_name
        previewed = values[output_name]
    changes = [change for change in explanation.changes[:MAX_ROWS] if change != explanation.status.reason]
    return {
        "changes": [format_reason(change).replace("`", "") for change in changes],
        "diff": explanation.diff.splitlines(),
        "sections": _build_sections(session, task, heading, previewed, is_user_selection),
        "inputs": [{"name": name, "source": source} for name, source in explanation.inputs[:MAX_ROWS]],
        "outputs": [{"name": name, "summary": values[name].summary} for name in output_names[:MAX_ROWS]],
        "files": explanation.files[:MAX_ROWS],
    }


def _build_sections(
    session: Session, task: str, heading: str, value: PanelValue, is_user_selection: bool
) -> list[dict[str, Any]]:
    """Return the sections for the error, the previewed `value` and the cell's outputs.

    The error comes first. `value` comes next if the user selected it, or if it is the task's result and the
    cell's outputs have no rich display. Otherwise the cell's outputs precede `value`: for `plt.plot(...)`,
    the figure matters more than the returned list of lines.
    """
    sections: list[dict[str, Any]] = []
    cell_outputs = apply_clears_and_updates(session.engine.get_cell_outputs(task))
    if value.value is not None:
        bundle = build_preview(value.value, session.shell.display_formatter.format)
        sections.append({"heading": heading, "note": value.summary, "bundles": [bundle]})
        cell_outputs = [output for output in cell_outputs if output["output_type"] != "execute_result"]
    if cell_outputs:
        comes_first = not is_user_selection and (
            heading != RESULT_HEADING or any("data" in output for output in cell_outputs)
        )
        section = {
            "heading": "Shown",
            "bundles": list(map(_build_output_bundle, cell_outputs[-MAX_DISPLAYED_OUTPUTS:])),
        }
        sections.insert(0 if comes_first else len(sections), section)
    for key in _list_error_sources(session, task):
        if error := session.get_error_output(key):
            label = session.engine.graph.nodes[key].label.replace("`", "")
            error_heading = "Error" if key == task else f"Error in {label}"
            sections.insert(0, {"heading": error_heading, "bundles": [build_error_bundle(error)]})
    return sections


def build_error_bundle(error: CellOutput) -> MimeBundle:
    text = TRACEBACK_BANNER_PATTERN.sub("", "\n".join(error["traceback"]))
    return truncate_bundle({STDERR_MIME_TYPE: text, "text/plain": text}, {})


def _list_error_sources(session: Session, task: str) -> list[str]:
    """Return the failed plain cells that `task` depends on, and `task`. A plain cell has no panel."""
    engine = session.engine
    failed_cells = [
        key
        for key in engine.graph.sort_keys(engine.graph.find_ancestors([task]))
        if not engine.graph.nodes[key].is_task and engine.get_status(key).state is TaskState.FAILED
    ]
    return [*failed_cells, task]


def _apply_carriage_returns(text: str) -> str:
    """Return `text` as a terminal displays it: what follows a carriage return overwrites its line."""

    def overwrite(line: str, update: str) -> str:
        return update + line[len(update) :]

    return "\n".join(reduce(overwrite, line.split("\r")) for line in text.split("\n"))


def _build_output_bundle(output: CellOutput) -> MimeBundle:
    if output["output_type"] == "stream":
        text = _apply_carriage_returns(output["text"])
        if len(text) > MAX_TEXT_CHARACTERS:
            text = "…" + text[1 - MAX_TEXT_CHARACTERS :]
        return truncate_bundle({"text/plain": text}, {})
    return truncate_bundle(output["data"], output["metadata"])
