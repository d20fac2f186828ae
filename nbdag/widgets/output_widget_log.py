"""Keeps what is printed into ipywidgets' `Output` widgets, so that a reloaded page can display it.

The browser, and not the kernel, adds captured outputs to such a widget. Anything printed while no page is
connected would therefore be lost.
"""

from typing import Any

from nbdag.core.cell_outputs import CellOutput, apply_clears_and_updates
from nbdag.core.widget_extension_points import widget_libraries
from nbdag.widgets.output_area import OutputArea


class OutputWidgetLog:
    """The outputs that each `Output` widget has captured. This class is not thread-safe."""

    def __init__(self) -> None:
        # This maps each widget's comm id to the id of the request whose outputs the widget captures.
        self._request_ids: dict[str, str] = {}
        self._outputs: dict[str, OutputArea] = {}  # The keys are comm ids.

    def track_comm_message(self, content: dict[str, Any]) -> None:
        """Track a widget's state update.

        A widget captures the outputs of the request that its `msg_id` names.
        """
        match content:
            case {"comm_id": comm_id, "data": {"method": "update", "state": {"msg_id": request_id}}}:
                self._request_ids.pop(comm_id, None)
                if request_id:
                    self._request_ids[comm_id] = request_id
            case {"comm_id": comm_id, "data": {"method": "update", "state": {"outputs": _}}}:
                # Python code has set the widget's `outputs`, which replaces the outputs that were logged.
                self.discard_widget(comm_id)

    def discard_widget(self, comm_id: str) -> None:
        self._outputs.pop(comm_id, None)

    def capture_output(self, request_id: str | None, output: CellOutput) -> bool:
        """Add `output` to the innermost widget that captures `request_id`. Return whether there is one."""
        for comm_id, captured_request_id in reversed(self._request_ids.items()):
            if captured_request_id == request_id:
                self._outputs.setdefault(comm_id, OutputArea()).add_output(output)
                return True
        return False

    def restore_outputs(self) -> None:
        """Append the missing outputs to each widget whose content is incomplete."""
        for comm_id, output_area in list(self._outputs.items()):
            outputs = apply_clears_and_updates(output_area.get_outputs())
            for library in widget_libraries.get_entries().values():
                widget: Any = library.get_widget({"model_id": comm_id})
                if widget and _is_prefix(widget.outputs, outputs):
                    widget.outputs = outputs


def _is_prefix(displayed: list[CellOutput], outputs: list[CellOutput]) -> bool:
    return len(displayed) <= len(outputs) and all(
        first.get("data") == second.get("data") and second.get("text", "").startswith(first.get("text", ""))
        for first, second in zip(displayed, outputs, strict=False)
    )
