"""Workloads for values other than float arrays: one task creates the value, and others read it."""

from dataclasses import dataclass, replace

from benchmarks.workloads import PANDAS, Phase, Query, Task, append_sum_task

SEEDED = "rng = np.random.default_rng(0)"
TABLE = "{{'x': rng.random({n}), 'k': rng.integers(0, 100, {n}), 's': names.take(rng.integers(0, 999, {n}))}}"
NAMES = f"{SEEDED}\nnames = pa.array([f'name {{{{i}}}}' for i in range(999)])"
PLOTS = """figures = []
for i in range({n}):
    figures.append(Figure())
    figures[-1].subplots().plot(np.sin(np.arange(200) / (i + 1)))"""


@dataclass(frozen=True)
class Value:
    """Code templates for one value. `{n}` is the scaled `size`, and `{k}` is the index of a reader task."""

    title: str
    size: int
    make: str
    read: str
    imports: str = ""
    before: str = SEEDED
    readers: int = 1

    def build_phases(self, scale: float) -> list[Phase]:
        n = int(self.size * scale)
        producer = Task("value", self.make.format(n=n), (), self.before.format(n=n))
        readers = [Task(f"read{k}", f"int({self.read.format(k=k)})", ("value",)) for k in range(self.readers)]
        edited_readers = [*readers[:-1], replace(readers[-1], value=f"1 + {readers[-1].value}")]
        return [
            Phase(name, (producer, *append_sum_task(tasks)), (Query("total"),), f"{PANDAS}\n{self.imports}")
            for name, tasks in (("cold", readers), ("edit", edited_readers))
        ]


VALUES = {
    "strings": Value(
        "a frame of {n:,} strings",
        5_000_000,
        "pd.DataFrame({{'s': [f'name {{i}}' for i in range({n})]}})",
        "value['s'].str.len().sum()",
    ),
    "objects": Value(
        "the same with `dtype=object`",
        5_000_000,
        "pd.DataFrame({{'s': [f'name {{i}}' for i in range({n})]}}, dtype=object)",
        "sum(map(len, value['s'].to_numpy()))",
    ),
    "columns": Value(
        "a frame of {n:,} separate columns",
        5000,
        "pd.DataFrame({{f'c{{i}}': rng.random(10_000) for i in range({n})}}, copy=False)",
        "value.sum().sum()",
    ),
    "polars": Value(
        "a polars frame of {n:,} rows",
        10_000_000,
        f"pl.DataFrame({TABLE})",
        "value['x'].sum()",
        "import polars as pl\nimport pyarrow as pa",
        NAMES,
    ),
    "arrow": Value(
        "an Arrow table of {n:,} rows",
        10_000_000,
        f"pa.table({TABLE})",
        "value['x'].to_numpy().sum()",
        "import pyarrow as pa",
        NAMES,
    ),
    "sparse": Value(
        "a sparse matrix of {n:,} entries",
        5_000_000,
        "sparse.csr_array((rng.random({n}), tuple(rng.integers(0, 100_000, (2, {n})))))",
        "value.sum()",
        "from scipy import sparse",
    ),
    "dicts": Value(
        "a list of {n:,} dicts",
        1_000_000,
        "[{{'id': i, 'name': f'name {{i}}', 'score': i / 2}} for i in range({n})]",
        "sum(row['id'] for row in value)",
    ),
    "forest": Value(
        "a random forest of {n:,} trees",
        100,
        "RandomForestClassifier({n}, random_state=0).fit(rng.random((4000, 9)), rng.integers(0, 2, 4000))",
        "value.predict(np.eye(9)).sum()",
        "from sklearn.ensemble import RandomForestClassifier",
    ),
    "figures": Value(
        "{n:,} figures", 100, "figures", "len(value)", "from matplotlib.figure import Figure", PLOTS
    ),
    "prints": Value(
        "{n:,} printed kB", 100_000, "1", "value", "", "for i in range({n}):\n    print(f'{{i:999}}')"
    ),
    "readers": Value(
        "50 tasks that each read one frame of {n:,} kB",
        2_000_000,
        "pd.DataFrame(rng.random(({n} * 1000 // 400, 50)), copy=False)",
        "value[{k}].iloc[:1000].sum()",
        readers=50,
    ),
}
