# %%
import datetime
import decimal

import numpy as np
import pandas as pd

# %%
# task: frames
frame = pd.DataFrame(
    {
        "city": ["Zürich", "Oslo", None],
        "units": [3, 4, 5],
        "price": [1.5, np.nan, 2.5],
        "grade": pd.Categorical(["a", "b", "a"]),
        "day": pd.date_range("2025-01-01", periods=3, tz="UTC"),
    }
)
series = pd.Series([1, None], index=["x", "y"], dtype="Int64", name="counts")
print("loaded", len(frame), "rows")

# %%
# task: arrays
matrix = np.arange(6, dtype="float32").reshape(2, 3)
large_array = np.full(2**20 + 1, 7, dtype="uint8")
int(matrix.sum())

# %%
# task: containers
tags = {"red", "green", "blue"}
nested = {"frozen": frozenset({1, 2}), "day": datetime.date(2025, 1, 31), "sum": decimal.Decimal("1.10")}
rows = [1, 2]
shared = [nested, nested]

# %%
# task: mutation
rows.append(3)

# %%
# task: squares map=row:rows
row * row
