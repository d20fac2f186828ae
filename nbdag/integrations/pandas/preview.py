"""Reads the first rows of a DataFrame or Series for the task panel's preview."""

from typing import Any

import pandas

from nbdag.core.table_preview import TABLE_HEAD_READERS, TableColumn, TableHead


def read_frame_head(frame: Any, max_rows: int, max_columns: int) -> TableHead:
    head = frame.iloc[:max_rows, :max_columns]
    return TableHead(
        index_name=", ".join(str(name) for name in head.index.names if name is not None),
        row_labels=_list_display_values(head.index),
        columns=[
            TableColumn(name, column.dtype, _list_display_values(column)) for name, column in head.items()
        ],
    )


def read_series_head(series: Any, max_rows: int, max_columns: int) -> TableHead:
    return read_frame_head(series.iloc[:max_rows].to_frame(), max_rows, max_columns)


def _list_display_values(column: Any) -> list[object]:
    """Return the values of `column`, with datetimes as strings.

    pandas omits the time of day from those strings if every datetime in `column` is at midnight.
    """
    return list(column.astype(str).fillna("NaT") if column.dtype.kind == "M" else column)


TABLE_HEAD_READERS.register(pandas.DataFrame, read_frame_head)
TABLE_HEAD_READERS.register(pandas.Series, read_series_head)
