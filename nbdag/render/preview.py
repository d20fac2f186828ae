"""Builds previews and summaries of values, at a cost that is independent of their size."""

import dataclasses
import logging
import reprlib
from collections import deque
from collections.abc import Callable, Mapping
from html import escape
from itertools import islice
from typing import Any

from nbdag.core.table_preview import TABLE_HEAD_READERS, TableHead

logger = logging.getLogger(__name__)

MimeBundle = dict[str, Any]  # `data` and `metadata`, as in an output
DisplayFormatter = Callable[[object], tuple[dict[str, Any], dict[str, Any]]]  # IPython's display formatter

MAX_PREVIEW_ROWS = 8
MAX_PREVIEW_COLUMNS = 30
MAX_TABLE_CELL_CHARACTERS = 60
MAX_TEXT_CHARACTERS = 4000
MAX_BUNDLE_CHARACTERS = 5_000_000
SIZED_TYPES = (str, bytes, bytearray, list, tuple, set, frozenset, dict, deque)


class BoundedRepr(reprlib.Repr):
    """A `reprlib.Repr` whose cost is bounded.

    The base class sorts whole sets and dicts, and computes the full repr of bytes and of container
    subclasses.
    """

    def __init__(self, max_length: int) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxstring = self.maxother = max_length
        self.maxlist = self.maxtuple = self.maxset = self.maxdict = 12

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, Mapping):
            return self._repr_mapping(x, level) if level > 0 else "{...}"
        if isinstance(x, set | frozenset):
            return self.repr_set(set(islice(x, self.maxset + 1)), level)
        if isinstance(x, bytes | bytearray):
            return repr(x[: self.maxstring]) + ("..." if len(x) > self.maxstring else "")
        if isinstance(x, list) and type(x) is not list:
            return self.repr_list(x, level)
        fields = _get_field_names(x)
        if fields is not None:
            field_reprs = (f"{name}={self.repr1(getattr(x, name), level - 1)}" for name in fields)
            return f"{type(x).__name__}({', '.join(field_reprs) if level > 0 else '...'})"
        if level < self.maxlevel and _get_array_shape(x):
            return summarize_value(x)
        return super().repr1(x, level)

    def _repr_mapping(self, x: Mapping[Any, Any], level: int) -> str:
        pairs = [
            f"{self.repr1(key, level - 1)}: {self.repr1(value, level - 1)}"
            for key, value in islice(x.items(), self.maxdict)
        ]
        if len(x) > self.maxdict:
            pairs.append("...")
        return "{" + ", ".join(pairs) + "}"


def summarize_value(value: Any) -> str:
    """Return the type and size of `value`, such as "DataFrame 1,000 × 5"."""
    type_name = type(value).__name__
    if shape := _get_array_shape(value):
        dimensions = " × ".join(f"{length:,}" for length in shape)
        return f"{type_name} {dimensions} {getattr(value, 'dtype', '')}".strip()
    return f"{type_name} of {len(value):,}" if isinstance(value, SIZED_TYPES) else type_name


def build_preview(value: Any, display_formatter: DisplayFormatter) -> MimeBundle:
    """Return a size-limited display of `value`.

    Tables, built-in containers, named tuples and dataclasses are abbreviated here. Any other value is
    formatted by `display_formatter`, and that output is truncated.
    """
    for table_type, read_head in TABLE_HEAD_READERS.get_entries().items():
        if isinstance(value, table_type):
            html = _render_table_head(read_head(value, MAX_PREVIEW_ROWS, MAX_PREVIEW_COLUMNS))
            return {"data": {"text/plain": summarize_value(value), "text/html": html}, "metadata": {}}
    is_rich = any(
        hasattr(type(value), f"_repr_{suffix}_")
        for suffix in ("html", "mimebundle", "png", "svg", "markdown")
    )
    if not is_rich and (isinstance(value, (*SIZED_TYPES, Mapping)) or _get_field_names(value) is not None):
        max_length = MAX_TEXT_CHARACTERS if isinstance(value, str) else 80
        return {"data": {"text/plain": BoundedRepr(max_length).repr(value)}, "metadata": {}}
    return truncate_bundle(*display_formatter(value))


def truncate_bundle(data: Mapping[str, Any], metadata: Mapping[str, Any]) -> MimeBundle:
    """Drop the representations in `data` that exceed `MAX_BUNDLE_CHARACTERS`, and truncate its plain text."""
    truncated_data = {
        mime_type: content
        for mime_type, content in data.items()
        if len(str(content)) <= MAX_BUNDLE_CHARACTERS
    }
    truncated_data["text/plain"] = _truncate_end(data.get("text/plain", ""), MAX_TEXT_CHARACTERS)
    return {"data": truncated_data, "metadata": dict(metadata)}


def _get_array_shape(value: object) -> tuple[int, ...]:
    try:
        shape = getattr(value, "shape", ())
    except Exception:  # a user-defined property or `__getattr__` can raise anything
        logger.debug("cannot read the shape of a %s", type(value).__name__, exc_info=True)
        return ()
    return shape if isinstance(shape, tuple) and all(isinstance(length, int) for length in shape) else ()


def _get_field_names(value: Any) -> list[str] | None:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(value._fields)
    if dataclasses.is_dataclass(type(value)):
        return [field.name for field in dataclasses.fields(value) if field.repr]
    return None


def _render_table_head(head: TableHead) -> str:
    """Return `head` as an HTML table, with each column's dtype under its name."""
    header = f"<th>{_format_table_cell(head.index_name)}</th>" + "".join(
        f"<th>{_format_table_cell(column.name)}<small>{_format_table_cell(column.dtype)}</small></th>"
        for column in head.columns
    )
    rows = []
    for label, *values in zip(head.row_labels, *(column.values for column in head.columns), strict=True):
        cells = "".join(f"<td>{_format_table_cell(value)}</td>" for value in values)
        rows.append(f"<tr><th>{_format_table_cell(label)}</th>{cells}</tr>")
    return f'<table class="mathjax_ignore"><thead><tr>{header}</tr></thead>{"".join(rows)}</table>'


def _format_table_cell(value: object) -> str:
    if isinstance(value, float):
        return repr(round(float(value), 6)) if 1 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, str):
        text = value
    elif isinstance(value, SIZED_TYPES):
        text = BoundedRepr(MAX_TABLE_CELL_CHARACTERS).repr(value)
    else:
        text = str(value)
    return escape(_truncate_end(text, MAX_TABLE_CELL_CHARACTERS))


def _truncate_end(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[:max_length]}…"
