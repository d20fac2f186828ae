"""The kernel's copy of the outputs that a cell displays. The text of a long stream is truncated."""

from collections.abc import Iterator
from itertools import groupby

from nbdag.core.cell_outputs import CellOutput, apply_clears_and_updates, make_stream_output
from nbdag.widgets.message_buffer import MAX_STREAM_CHARACTERS, truncate_stream

MAX_UNCOMPACTED_OUTPUTS = 1000


class OutputArea:
    """Accepts output messages at constant amortized cost, and discards those that are no longer visible."""

    def __init__(self) -> None:
        self.display_ids: set[str] = set()
        self._outputs: list[CellOutput] = []
        self._compacted_count = 0
        self._added_character_count = 0

    def add_output(self, output: CellOutput) -> None:
        self._outputs.append(output)
        if display_id := get_display_id(output):
            self.display_ids.add(display_id)
        self._added_character_count += len(output.get("text", "")) + sum(
            len(content) for content in output.get("data", {}).values() if isinstance(content, str)
        )
        if (
            len(self._outputs) > 2 * self._compacted_count + MAX_UNCOMPACTED_OUTPUTS
            or self._added_character_count > 4 * MAX_STREAM_CHARACTERS
        ):
            self.get_outputs()

    def get_outputs(self) -> list[CellOutput]:
        """Return the visible outputs, followed by a `clear_output(wait=True)` if one is pending."""
        pending_clears = [output for output in self._outputs[-1:] if output.get("wait")]
        visible_outputs = apply_clears_and_updates(self._outputs, keeps_display_ids=True)
        self._outputs = [*_join_streams(visible_outputs), *pending_clears]
        self._compacted_count = len(self._outputs)
        self._added_character_count = 0
        return list(self._outputs)


def get_display_id(output: CellOutput) -> str | None:
    display_id: str | None = (output.get("transient") or {}).get("display_id")
    return display_id


def _join_streams(outputs: list[CellOutput]) -> Iterator[CellOutput]:
    for name, group in groupby(outputs, lambda output: output.get("name")):
        if name:
            yield truncate_stream(make_stream_output(name, "".join(output["text"] for output in group)))
        else:
            yield from group
