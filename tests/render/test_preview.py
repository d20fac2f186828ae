import tracemalloc
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from IPython.display import HTML

from nbdag.render.preview import build_preview, summarize_value

DISPLAY_FORMATTER = DisplayFormatter().format
LARGE_LENGTH = 2_000_000


@dataclass
class Container:
    items: list


def test_dataframe_preview_has_escaped_first_rows_and_dtypes():
    frame = pd.DataFrame({"<i>": ["<script>"] * 1000, "x": np.arange(1000) / 4})
    html = build_preview(frame, DISPLAY_FORMATTER)["data"]["text/html"]
    assert "<th>x<small>float64</small>" in html and "<td>0.25</td>" in html
    assert html.count("&lt;script&gt;") == 8 and "<i>" not in html
    assert summarize_value(frame) == "DataFrame 1,000 × 2"


def test_series_preview_omits_time_when_all_values_are_midnight():
    series = pd.Series(pd.to_datetime(["2025-01-02", None]), name="day").rename_axis("row")
    html = build_preview(series, DISPLAY_FORMATTER)["data"]["text/html"]
    assert "<th>row</th><th>day<small>" in html
    assert "<td>2025-01-02</td>" in html and "<td>NaT</td>" in html


@pytest.mark.parametrize(
    "make_value",
    [
        lambda: np.broadcast_to(1.0, (50_000, 25_000)),  # 10 GB, if it were materialised
        lambda: pd.DataFrame(np.zeros((LARGE_LENGTH, 2))),
        lambda: pd.Series([[0] * LARGE_LENGTH]),
        lambda: "x" * LARGE_LENGTH,
        lambda: b"x" * LARGE_LENGTH,
        lambda: Counter(range(LARGE_LENGTH // 10)),
        lambda: {"rows": [set(range(LARGE_LENGTH // 10))]},
        lambda: Container([0] * LARGE_LENGTH),
    ],
)
def test_preview_of_large_value_uses_bounded_memory(make_value):
    value = make_value()
    tracemalloc.start()
    data = build_preview(value, DISPLAY_FORMATTER)["data"]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 500_000 and 0 < len(data["text/plain"]) < 5000


def test_preview_keeps_rich_repr_below_size_limit():
    assert build_preview(HTML("<b>hi</b>"), DISPLAY_FORMATTER)["data"]["text/html"] == "<b>hi</b>"
    assert list(build_preview(HTML("x" * 6_000_000), DISPLAY_FORMATTER)["data"]) == ["text/plain"]


def test_table_preview_rounds_no_more_than_pandas():
    frame = pd.DataFrame({"x": [99999.95, 1234.56789, 1 / 3, 1e-9]})
    html = build_preview(frame, DISPLAY_FORMATTER)["data"]["text/html"]
    assert all(f"<td>{text}</td>" in html for text in ("99999.95", "1234.56789", "0.333333", "1e-09"))
