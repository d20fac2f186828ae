"""Compares the parameters, the scalar results and the code of runs."""

import math
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from nbdag.core.run_history import Run
from nbdag.core.scalars import Scalar
from nbdag.history import reader
from nbdag.observe.observers.loaded_results import LoadedValue, ResultRequest, load_observed
from nbdag.results.loading import compute_history_digest, resolve_scope

if TYPE_CHECKING:
    import pandas

INDEX_NAME = "run"
CHANGE_LABEL = "change"
CODE_COLUMN = "code changed"

type Column = list[object]  # a value for each row, or `MissingValue`


class MissingValue:
    """The sentinel for a value that a run did not record, which differs from a recorded None."""


class RunTable(NamedTuple):
    labels: list[str]  # Each label names one row.
    columns: dict[str, Column]

    def to_frame(self) -> pandas.DataFrame:
        import pandas

        columns = {
            name: [None if value is MissingValue else value for value in column]
            for name, column in self.columns.items()
        }
        return pandas.DataFrame(columns, pandas.Index(self.labels, name=INDEX_NAME))

    def format_rows(self) -> tuple[list[str], list[list[str]]]:
        """Return the heading and the rows as text."""
        rows = [
            [label, *(_format_value(column[index], label) for column in self.columns.values())]
            for index, label in enumerate(self.labels)
        ]
        return [INDEX_NAME, *self.columns], rows


def load_runs(notebook: str | os.PathLike[str]) -> pandas.DataFrame:
    """Return a row for each run, oldest first, with a column for each parameter and scalar result.

    The index is the run's id. The first columns are its `state` and when it `started`.
    """

    def load_table(request: ResultRequest) -> LoadedValue:
        scope = resolve_scope(request.notebook)
        digest = compute_history_digest(scope)
        runs = select_runs(scope)
        started: Column = [datetime.fromtimestamp(run.started).astimezone() for run in runs]
        columns = _build_columns(runs, {"state": [run.state for run in runs], "started": started})
        return LoadedValue(RunTable([run.id for run in runs], columns).to_frame(), digest)

    frame: pandas.DataFrame = load_observed(ResultRequest(os.fspath(notebook), ""), load_table)
    return frame


def select_runs(scope: str, run_ids: Sequence[str] = ()) -> list[Run]:
    """Return the runs with `run_ids`, or all runs, oldest first."""
    selected_ids = {reader.resolve_run_id(scope, run_id) for run_id in run_ids}
    runs = reader.fill_restored_results(reader.list_runs(scope))
    return [run for run in runs if not selected_ids or run.id in selected_ids]


def compare_runs(runs: Sequence[Run]) -> RunTable:
    """Return what differs between `runs`. For two runs, add the numeric changes and the edited tasks."""
    columns = _build_columns(runs, {"state": [run.state for run in runs]})
    if len(runs) > 1:
        has_failure = any(run.state != "success" for run in runs)
        columns = {
            name: column
            for name, column in columns.items()
            if len(set(map(repr, column))) > 1 or (name == "state" and has_failure)
        }
    labels = [run.id for run in runs]
    if len(runs) == 2:
        for column in columns.values():
            column.append(_compute_change(*column))
        if edited_tasks := _list_edited_tasks(*runs):
            columns[CODE_COLUMN] = [MissingValue, MissingValue, ", ".join(edited_tasks)]
        labels.append(CHANGE_LABEL)
    return RunTable(labels, columns)


def serialize_runs(runs: Sequence[Run]) -> list[dict[str, object]]:
    """Return `runs` as JSON data. JSON has no NaN or infinity, so those become None."""

    def convert_values(values: Mapping[str, Scalar]) -> dict[str, Scalar]:
        return {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in values.items()
        }

    return [
        {
            "id": run.id,
            "state": run.state,
            "params": convert_values(run.params),
            "results": convert_values(run.results),
        }
        for run in runs
    ]


def _build_columns(runs: Sequence[Run], leading_columns: dict[str, Column]) -> dict[str, Column]:
    """Return `leading_columns`, and a column for each parameter and each result in `runs`.

    If a column name is already in use, " (parameter)" or " (result)" is appended to it.
    """
    columns = dict(leading_columns)
    for kind, values_by_run in (
        ("parameter", [run.params for run in runs]),
        ("result", [run.results for run in runs]),
    ):
        for name in dict.fromkeys(name for values in values_by_run for name in values):
            column: Column = [values.get(name, MissingValue) for values in values_by_run]
            columns[f"{name} ({kind})" if name in columns else name] = column
    return columns


def _compute_change(old: object, new: object) -> object:
    match old, new:
        case (bool(), _) | (_, bool()):
            return MissingValue
        case (int() | float() as old_number, int() | float() as new_number):
            return new_number - old_number
    return MissingValue


def _list_edited_tasks(old: Run, new: Run) -> list[str]:
    return [
        name
        for name, task in new.tasks.items()
        if name in old.tasks
        and task.code_digest
        and old.tasks[name].code_digest not in ("", task.code_digest)
    ]


def _format_value(value: object, label: str) -> str:
    if value is MissingValue:
        return ""
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)
    if label == CHANGE_LABEL:
        return f"{value:+.6g}" if isinstance(value, float) else f"{value:+}"
    return str(float(f"{value:.10g}") if isinstance(value, float) else value)
