"""Defines the reported tables and formats them as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.measure import Metrics
from benchmarks.tools import TOOLS
from benchmarks.values import VALUES

UNIT_FACTORS = {"µs a task": 1e6, "ms": 1e3, "MB": 1e-6}


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    workload: str
    phase: str = "cold"
    metric: str = "query0"
    unit: str = "ms"
    excluded_tool: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    tools: tuple[str, ...]
    rows: tuple[Row, ...]


def build_tables(scale: float) -> list[Table]:
    frame_rows = (
        Row("w2.cold", "cold", "frame", metric="total"),
        Row("w2.disk", "on disk", "frame", metric="disk", unit="MB"),
        Row("w2.memory", "peak memory, cold", "frame", metric="memory", unit="MB"),
        Row("w2.final", "new process: the final result", "frame", "final"),
        Row("w2.stage3", "new process: sum a column of stage 3", "frame", "stage3"),
        Row("w2.edit", "new process: the last stage edited", "frame", "edit"),
    )
    worker_rows = (
        Row("w3.first", "four CPU tasks, start-up included", "busy"),
        Row("w3.repeat", "again, with new inputs", "busy", metric="query1"),
        Row("w3.shared", "four tasks sample one 400 MB array", "shared", metric="query1"),
    )
    nbdag_tools = ("nbdag-cells", "nbdag")
    return [
        Table(
            "Trivial functions",
            ("nbdag", "plain", "joblib", "hamilton", "marimo"),
            tuple(_iter_trivial_rows("fn", "import")),
        ),
        Table(
            "Trivial cells",
            ("nbdag-cells", "ipython", "cash", "hamilton-cells", "marimo-cells"),
            tuple(_iter_trivial_rows("nb", "%load_ext")),
        ),
        Table(
            "A 400 MB frame through four stages",
            (
                *nbdag_tools,
                "plain",
                "pickle",
                "joblib",
                "hamilton",
                "pipefunc",
                "cash",
                "marimo",
                "marimo-cells",
            ),
            frame_rows,
        ),
        Table("Two workers", ("nbdag-pool", "fork", "joblib-pool", "dask"), worker_rows),
        Table("Reading files", (*nbdag_tools, "plain"), tuple(_iter_file_rows())),
        Table(
            "Other values",
            (*nbdag_tools, "nbdag-cli", "nbdag-script", "plain"),
            tuple(_iter_value_rows(scale)),
        ),
    ]


def format_markdown_table(
    title: str, tools: Sequence[str], rows: Sequence[tuple[Row, Mapping[str, str]]]
) -> str:
    header = ["", "unit", *(TOOLS[tool].label for tool in tools)]
    lines = [[row.title, row.unit, *(cells.get(tool, "–") for tool in tools)] for row, cells in rows]
    return f"### {title}\n\n{format_markdown_rows(header, lines, text_column_count=2)}"


def format_markdown_rows(
    header: Sequence[str], rows: Sequence[Sequence[str]], text_column_count: int = 1
) -> str:
    """Return a table whose columns after the first `text_column_count` are aligned to the right."""
    alignments = ["---"] * text_column_count + ["---:"] * (len(header) - text_column_count)
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, alignments, *rows))


def format_cell(row: Row, samples: Sequence[Metrics | str], task_count: int) -> str:
    """Return the median of `samples` in the row's unit, or the failure text if any pass failed."""
    measurements = [sample[row.metric] for sample in samples if not isinstance(sample, str)]
    if len(measurements) < len(samples):
        return next(sample for sample in samples if isinstance(sample, str))
    value = median(measurements) * UNIT_FACTORS[row.unit] / (task_count if row.unit == "µs a task" else 1)
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def _iter_trivial_rows(interface: str, load_statement: str) -> Iterator[Row]:
    for shape, title in ("short", "a chain of 200"), ("long", "a chain of 1,000"), ("fan", "200 into one"):
        excluded_tool = "hamilton-cells" if shape == "long" else ""  # it would take minutes
        for phase, metric in (("cold", "total"), ("warm", "query0")):
            yield Row(
                f"w1.{interface}.{shape}.{phase}",
                f"{title}, {phase}",
                shape,
                phase,
                metric,
                "µs a task",
                excluded_tool,
            )
    yield Row(f"w1.{interface}.load", f"`{load_statement}`", "load")


def _iter_file_rows() -> Iterator[Row]:
    for name, title in (
        ("opened", "10,000 small files, only opened and read"),
        ("parsed", "the same through `read_csv`"),
        ("large", "one file of 1 GB"),
    ):
        yield Row(f"files.{name}.cold", title, name, metric="total")
        yield Row(f"files.{name}.warm", "… new process, unchanged", name, "warm")


def _iter_value_rows(scale: float) -> Iterator[Row]:
    for name, value in VALUES.items():
        yield Row(f"wide.{name}.cold", value.title.format(n=int(value.size * scale)), name, metric="total")
        yield Row(f"wide.{name}.edit", "… new process, a reader edited", name, "edit", "total")
