"""Renders past runs as a table whose rows expand to a timeline of their tasks, without JavaScript."""

from collections.abc import Sequence
from datetime import datetime

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.run_history import Run, TaskRun
from nbdag.core.states import TaskState
from nbdag.render.palette import STATE_COLOURS
from nbdag.render.status_line import escape_html, render_inline_code
from nbdag.render.styles import load_style_sheet
from nbdag.render.tables import format_text_table
from nbdag.render.text import STATE_SYMBOLS, format_duration, format_state_counts

COLUMN_HEADINGS = ("Started", "Outcome", "By", "Took", "Tasks")
TASK_STATE_BY_RUN_STATE = {
    "success": TaskState.RAN,
    "failed": TaskState.FAILED,
    "running": TaskState.RUNNING,
    "interrupted": TaskState.CANCELLED,
}
MAX_TIMELINE_BARS = 200


def build_history_output(runs: Sequence[Run]) -> CellOutput:
    """Return `runs` as a display output, newest first. The newest run with several tasks is expanded."""
    data = {"text/plain": "No runs yet."}
    if runs:
        newest_first = runs[::-1]
        expanded_run = next((run for run in newest_first if len(run.tasks) > 1), newest_first[0])
        headings = "".join(f"<span>{heading}</span>" for heading in COLUMN_HEADINGS)
        rows = "".join(_render_run_row(run, run is expanded_run) for run in newest_first)
        data = {
            "text/plain": format_text_table(COLUMN_HEADINGS, list(map(_format_run_columns, newest_first))),
            "text/html": f'<div class="nbdag-history"><style>{load_style_sheet("history")}</style>'
            f'<div class="nbdag-run">{headings}</div>{rows}</div>',
        }
    return {"output_type": "display_data", "data": data, "metadata": {"nbdag": {"history": True}}}


def _format_run_columns(run: Run) -> tuple[str, ...]:
    date_suffix = f" for {run.logical_date:%Y-%m-%d %H:%M}" if run.logical_date else ""
    states = [task.state for task in run.tasks.values()]
    return (
        f"{datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M:%S}",
        run.state,
        run.origin + date_suffix,
        format_duration(run.finished - run.started) if run.finished else "",
        f"{next(iter(run.tasks))} {states[0]}" if len(states) == 1 else format_state_counts(states),
    )


def _render_state_symbol(state: TaskState) -> str:
    return f'<span style="color:{STATE_COLOURS[state]}">{STATE_SYMBOLS[state]}</span> '


def _render_run_row(run: Run, is_open: bool) -> str:
    cells = [escape_html(cell) for cell in _format_run_columns(run)]
    cells[1] = _render_state_symbol(TASK_STATE_BY_RUN_STATE[run.state]) + cells[1]
    summary = f'<summary class="nbdag-run"><span>{"</span> <span>".join(cells)}</span></summary>'
    opening_tag = "<details open>" if is_open else "<details>"
    return f"{opening_tag}{summary}{_render_timeline(run)}</details>"


def _render_timeline(run: Run) -> str:
    end_times = [task.started + task.seconds for task in run.tasks.values()]
    run_seconds = max([run.finished or 0, *end_times, run.started + 1e-6]) - run.started
    longest_tasks = set(sorted(run.tasks, key=lambda name: -run.tasks[name].seconds)[:MAX_TIMELINE_BARS])
    bars = "".join(
        _render_timeline_bar(name, task, run.started, run_seconds)
        for name, task in run.tasks.items()
        if name in longest_tasks
    )
    omitted_count = len(run.tasks) - len(longest_tasks)
    omitted_note = f"<p>and {omitted_count:,} shorter tasks</p>" if omitted_count else ""
    return f'<div class="nbdag-timeline">{bars}{omitted_note}</div>'


def _render_timeline_bar(name: str, task: TaskRun, run_start_time: float, run_seconds: float) -> str:
    offset_fraction = max(0, task.started - run_start_time) / run_seconds
    position_style = f"margin-left:{offset_fraction:.1%};width:{task.seconds / run_seconds:.1%}"
    bar = f'<i style="{position_style};background:{STATE_COLOURS[task.state]}"></i>' if task.started else ""
    clauses = [task.state, format_duration(task.seconds) if task.started else "", task.reason]
    return (
        f"<div><span>{_render_state_symbol(task.state)}{escape_html(name)}</span> <span>{bar}</span>"
        f" <span>{render_inline_code(' · '.join(filter(None, clauses)))}</span></div>"
    )
