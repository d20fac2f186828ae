"""Tool-independent descriptions of the benchmark workloads."""

import random
from dataclasses import dataclass, field, replace

PANDAS = "import numpy as np\nimport pandas as pd"
FILES = f"""{PANDAS}
import glob, hashlib, os, pathlib, time
if not os.path.exists('data'):
    os.mkdir('data')
    for i in range({{}}):
        pathlib.Path(f'data/{{{{i}}}}.csv').write_bytes(b'%05d,1\\n' % i * {{}})
    os.sync()
    time.sleep(0.1)"""


@dataclass(frozen=True)
class Task:
    """`name = value`, after the statements in `before`. An input is a task or a parameter."""

    name: str
    value: str
    inputs: tuple[str, ...] = ()
    before: str = ""
    parallel: bool = False


@dataclass(frozen=True)
class Query:
    """One timed request. The template `read` converts the target's value to the answer that is checked."""

    target: str
    read: str = "int({})"
    params: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Phase:
    """The work of one process. The phases of a workload run in order and share one cache."""

    name: str
    tasks: tuple[Task, ...] = ()
    queries: tuple[Query, ...] = ()
    imports: str = ""

    def list_required_tasks(self, target: str) -> list[Task]:
        """Return `target` and its ancestors in topological order."""
        names = {target}
        for task in reversed(self.tasks):
            if task.name in names:
                names.update(task.inputs)
        return [task for task in self.tasks if task.name in names]


def build_workloads(seed: int) -> dict[str, list[Phase]]:
    """Return the phases by workload name. Seed 0 gives the standard sizes and dtypes; others vary them."""
    rng = random.Random(seed)

    def vary_size(default_size: int) -> int:
        return int(default_size * rng.uniform(0.7, 1.3)) if seed else default_size

    def choose_variant(*choices: int) -> int:
        return rng.choice(choices) if seed else choices[0]

    length, step = vary_size(200), vary_size(100)
    leaves = [Task(f"x{i}", str(step + i * i)) for i in range(vary_size(200))]
    return {
        "short": _build_cold_and_warm_phases(_build_chain(length, step)),
        "long": _build_cold_and_warm_phases(_build_chain(5 * length, step)),
        "fan": _build_cold_and_warm_phases(append_sum_task(leaves)),
        "load": [Phase("cold")],
        "frame": _build_frame_workload(
            vary_size(400_000_000), choose_variant(3, 2, 6, 12), choose_variant(64, 32), step
        ),
        "busy": _build_cpu_workload(vary_size(18_000_000), step),
        "shared": _build_shared_array_workload(vary_size(400_000_000), step),
        "opened": _build_file_workload(vary_size(10_000), 20, "len(pathlib.Path(name).read_text())"),
        "parsed": _build_file_workload(vary_size(10_000), 20, "len(pd.read_csv(name))"),
        # Read in chunks, because the variance of faulting in 1 GB exceeds the cost of any observer.
        "large": _build_file_workload(
            1, vary_size(125_000_000), "hashlib.file_digest(open(name, 'rb'), 'sha1').digest()[0]"
        ),
    }


def append_sum_task(tasks: list[Task]) -> tuple[Task, ...]:
    names = tuple(task.name for task in tasks)
    return (*tasks, Task("total", f"sum([{', '.join(names)}])", names))


def _build_cold_and_warm_phases(tasks: tuple[Task, ...]) -> list[Phase]:
    return [Phase(name, tasks, (Query(tasks[-1].name),)) for name in ("cold", "warm")]


def _build_file_workload(file_count: int, line_count: int, read: str) -> list[Phase]:
    """The files are created before timing starts, with eight bytes per line."""
    task = Task("total", f"sum(int({read}) for name in sorted(glob.glob('data/*.csv')))")
    return [
        replace(phase, imports=FILES.format(file_count, line_count))
        for phase in _build_cold_and_warm_phases((task,))
    ]


def _build_chain(length: int, step: int) -> tuple[Task, ...]:
    links = (Task(f"x{i}", f"x{i - 1} + {step + i}", (f"x{i - 1}",)) for i in range(1, length))
    return (Task("x0", str(step)), *links)


def _build_frame_workload(size: int, float_column_count: int, bits: int, step: int) -> list[Phase]:
    row_count = size // (
        (float_column_count + 1) * bits // 8 + 30
    )  # 30 bytes of key, time, category and string
    names = "[f'c{{i:04}}' for i in range({})]"
    columns = {
        f"f{i}": f"rng.random({row_count}, dtype='float{bits}')" for i in range(float_column_count)
    } | {
        "units": f"rng.integers(1, 100, {row_count}, dtype='int{bits}')",
        "key": f"np.arange({row_count})",
        "at": f"pd.date_range('2020-01-01', periods={row_count}, freq='s')",
        "shop": f"pd.Categorical.from_codes(rng.integers(0, 50, {row_count}, 'i1'), {names.format(50)})",
        "code": f"pd.Series({names.format(5000)}).array.take(rng.integers(0, 5000, {row_count}, 'i2'))",
    }
    table = ", ".join(f"{name!r}: {column}" for name, column in columns.items())

    def build_stages(aggregation: str) -> tuple[Task, ...]:
        aggregations = f"net=('f1', '{aggregation}'), units=('units', 'sum'), latest=('at', 'max')"
        return (
            Task("raw", f"pd.DataFrame({{{table}}}, copy=False)", (), f"rng = np.random.default_rng({step})"),
            Task("priced", f"raw.assign(price=raw['f0'] * raw['units'] + {step})", ("raw",)),
            Task("netted", "priced.assign(f1=priced['price'] - priced['f1'])", ("priced",)),
            Task("summary", f"netted.groupby('shop', observed=True).agg({aggregations})", ("netted",)),
        )

    cold = Phase("cold", build_stages("mean"), (Query("summary", "{}.to_dict('split')"),), PANDAS)
    column = Query("netted", "float({}['f1'].sum())")
    integrity_query = Query(
        "netted", "[(c.tolist(), str(c.dtype)) for _, c in {}.iloc[::100003].items()]"
    )  # not timed
    return [
        cold,
        replace(cold, name="final"),
        replace(cold, name="stage3", queries=(column, integrity_query)),
        replace(cold, name="edit", tasks=build_stages("max")),
    ]


def _build_cpu_workload(iteration_count: int, step: int) -> list[Phase]:
    body = "acc = salt + {}\nfor i in range({}):\n    acc = (acc * 31 + i) % 1000003"
    tasks = [
        Task(f"part{k}", "acc", ("salt",), body.format(k, iteration_count), parallel=True) for k in range(4)
    ]
    return [
        Phase(
            "cold",
            append_sum_task(tasks),
            tuple(Query("total", params={"salt": s}) for s in (step, step + 10)),
        )
    ]


def _build_shared_array_workload(size: int, step: int) -> list[Phase]:
    """The first query uses a tiny array, and only starts the workers."""
    tasks = [
        Task(f"part{k}", f"int(data[{step + k}::100003].sum())", ("data",), parallel=True) for k in range(4)
    ]
    queries = tuple(Query("total", params={"count": count}) for count in (1000, size // 8))
    return [
        Phase(
            "cold", (Task("data", "np.arange(count)", ("count",)), *append_sum_task(tasks)), queries, PANDAS
        )
    ]
