"""Benchmark nbdag and comparable tools, and print the tables of docs/speed.md."""

import sys
from fnmatch import fnmatch

import click

from benchmarks.measure import describe_machine, measure_tools
from benchmarks.tables import Row, build_tables, format_cell, format_markdown_table
from benchmarks.tools import TOOLS
from benchmarks.values import VALUES
from benchmarks.workloads import Phase, build_workloads


@click.command(help=f"{__doc__}\n\nROWS are prefixes or globs, such as w2, wide.dicts or 'w1.*.warm'.")
@click.argument("rows", nargs=-1)
@click.option(
    "--tool", "selected_tools", multiple=True, type=click.Choice(list(TOOLS)), help="Only this tool."
)
@click.option("--repeat", type=click.IntRange(1), default=3, help="Report the median of this many passes.")
@click.option("--time-budget", default=2.0, help="Seconds on a workload after which a tool is not repeated.")
@click.option("--seed", default=0, help="A non-zero seed varies the sizes and dtypes of w1 to w3.")
@click.option("--scale", default=1.0, help="Multiplies the sizes of the wide values.")
def main(
    rows: tuple[str, ...],
    selected_tools: tuple[str, ...],
    repeat: int,
    time_budget: float,
    seed: int,
    scale: float,
) -> None:
    all_tables = build_tables(scale)
    row_names = [row.name for table in all_tables for row in table.rows]
    if unknown_patterns := [
        pattern for pattern in rows if not any(fnmatch(name, f"{pattern}*") for name in row_names)
    ]:
        raise click.UsageError(
            f"no row matches {unknown_patterns[0]!r}. The rows are: {', '.join(row_names)}."
        )
    workloads = build_workloads(seed) | {name: value.build_phases(scale) for name, value in VALUES.items()}
    print(f"{describe_machine()}\n")
    is_successful = True
    for table in all_tables:
        selected_rows = [
            row for row in table.rows if any(fnmatch(row.name, f"{pattern}*") for pattern in rows or [""])
        ]
        tools = [tool for tool in table.tools if tool in selected_tools or not selected_tools]
        if not selected_rows or not tools:
            continue
        measured_rows: list[tuple[Row, dict[str, str]]] = []
        for workload in dict.fromkeys(row.workload for row in selected_rows):
            print(f"{table.title}: {workload}", file=sys.stderr)
            workload_rows = [row for row in selected_rows if row.workload == workload]
            measured_rows += _measure_rows(workload_rows, workloads[workload], tools, repeat, time_budget)
        print(format_markdown_table(table.title, tools, measured_rows), flush=True)
        nbdag_cells = [text for _, cells in measured_rows for tool, text in cells.items() if "nbdag" in tool]
        is_successful &= not {"failed", "wrong"}.intersection(nbdag_cells)
    sys.exit(0 if is_successful else "nbdag failed or gave a wrong answer")


def _measure_rows(
    rows: list[Row], workload_phases: list[Phase], tools: list[str], repeat: int, time_budget: float
) -> list[tuple[Row, dict[str, str]]]:
    """Measure one workload, and return each of `rows` with its formatted cells by tool."""
    phases = [phase for phase in workload_phases if phase.name in {"cold", *(row.phase for row in rows)}]
    tools = [tool for tool in tools if tool != rows[0].excluded_tool]
    samples = measure_tools(phases, tools, repeat, time_budget)
    return [
        (
            row,
            {
                tool: format_cell(row, samples[tool, row.phase], len(workload_phases[0].tasks))
                for tool in tools
            },
        )
        for row in rows
    ]


if __name__ == "__main__":
    main()
