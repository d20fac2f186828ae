"""A cell's outputs, as nbformat output dictionaries.

Two types of the messaging protocol are also allowed: `clear_output` (with `wait`) and
`update_display_data`. A display output may have the key `transient`.
"""

from collections.abc import Iterable
from typing import Any

CellOutput = dict[str, Any]


def make_stream_output(name: str, text: str) -> CellOutput:
    return {"output_type": "stream", "name": name, "text": text}


def apply_clears_and_updates(
    outputs: Iterable[CellOutput], keeps_display_ids: bool = False
) -> list[CellOutput]:
    """Return the `outputs` that remain after clears and display updates.

    The returned outputs are valid nbformat, unless `keeps_display_ids` is true. They then keep the key
    `transient`, which holds the display id.
    """
    visible_outputs: list[CellOutput] = []
    is_clear_pending = False
    for output in outputs:
        output_type = output["output_type"]
        if output_type == "update_display_data":
            for visible_output in visible_outputs:
                if visible_output.get("transient") == output["transient"]:
                    visible_output.update(data=output["data"], metadata=output["metadata"])
            continue
        if is_clear_pending or (output_type == "clear_output" and not output["wait"]):
            visible_outputs.clear()
        is_clear_pending = output_type == "clear_output" and output["wait"]
        if output_type != "clear_output":
            visible_outputs.append(dict(output))
    if not keeps_display_ids:
        for output in visible_outputs:
            output.pop("transient", None)
    return visible_outputs
