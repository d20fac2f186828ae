"""Looks up the values that the task panel displays. Large values are loaded only if the user selects one."""

from typing import NamedTuple

from nbdag.core.errors import NbdagError
from nbdag.engine.engine import Engine, LiveValue
from nbdag.execute.body import RESULT_NAME
from nbdag.render.preview import summarize_value

LARGE_VALUE_BYTES = 200_000_000  # above this size, loading a task's stored outputs causes a noticeable delay


class PanelValue(NamedTuple):
    value: object  # None if the value is unavailable
    summary: str


def get_panel_values(engine: Engine, task: str, always_load: bool) -> dict[str, PanelValue]:
    """Return the outputs of `task` by name, and its result under `RESULT_NAME`.

    The values are normally those at the end of the task, which may have to be loaded from the store. If their
    total size exceeds `LARGE_VALUE_BYTES` and `always_load` is false, the objects now in memory are returned
    instead, although later cells may have mutated them.
    """
    live_values = engine.get_live_values(task)
    if not live_values:
        return {}
    size_bytes = max(
        engine.get_status(task).size_bytes, sum(live.size_bytes for live in live_values.values())
    )
    if size_bytes > LARGE_VALUE_BYTES and not always_load:
        return {name: _describe_live_value(live_value) for name, live_value in live_values.items()}
    try:
        values = {RESULT_NAME: engine.get_result(task), **engine.get_output_values(task)}
    except NbdagError:
        return dict.fromkeys(live_values, PanelValue(None, "no longer available"))
    return {name: PanelValue(value, summarize_value(value)) for name, value in values.items()}


def _describe_live_value(live_value: LiveValue) -> PanelValue:
    if not live_value.is_in_memory:
        return PanelValue(None, "not in memory")
    summary = summarize_value(live_value.value)
    if live_value.mutator_label:
        summary += f", since mutated by {live_value.mutator_label}"
    return PanelValue(live_value.value, summary)
