"""The stores in each format still open, through the command line and `nbdag.Dag`."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from nbdag.documents.resolution import resolve_notebook_scope
from tests.support.command_line import read_history, run_nbdag
from tests.support.format1 import FIXTURE_DIRECTORY, install_fixture

STORE_DIRECTORIES = ["1/python3.11", "1/python3.14", "2/python3.14"]
EXPECTED_VALUES = {
    "frame.city.fillna('missing').tolist()": "['Zürich', 'Oslo', 'missing']",
    "frame[['units', 'price']].to_dict('list')": "{'units': [3, 4, 5], 'price': [1.5, nan, 2.5]}",
    "frame.grade.cat.codes.tolist()": "[0, 1, 0]",
    "frame.day.iloc[2].isoformat()": "'2025-01-03T00:00:00+00:00'",
    "(series.name, str(series.dtype), series.to_dict())": "('counts', 'Int64', {'x': 1, 'y': None})",
    "(matrix.tolist(), str(matrix.dtype))": "([[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]], 'float32')",
    "(large_array.size, np.unique(large_array).tolist())": "(1048577, [7])",
    "arrays": "15",
    "tags == {'red', 'green', 'blue'}": "True",
    "list(nested.values())": "[frozenset({1, 2}), datetime.date(2025, 1, 31), Decimal('1.10')]",
    "shared[0] is shared[1] is nested": "True",
    "rows": "[1, 2, 3]",
    "squares": "[1, 4, 9]",
}
EXPECTED_DEFINITIONS = {
    "(add_offset(1), add_offset(1, 2, scale=3))": "(104, 109)",
    "(triple(2), make_multiplier(4)(2))": "(6, 8)",
    "(compute_hypotenuse(3, 4), compute_hypotenuse.__name__)": "(-5.0, 'compute_hypotenuse')",
    "(compute_fibonacci(20), compute_fibonacci.cache_info().maxsize)": "(6765, 32)",
    "list(generate_squares(3))": "[0, 1, 4]",
    "(increment(1), decrement(1), [add(1) for add in adders])": "(2, 0, [11, 21])",
    "(point, point.norm)": "(Point(x=3, y=4, labels=[]), 5.0)",
    "(point == Point(3, 4), Point(1) < point)": "(True, True)",
    "dataclasses.asdict(dataclasses.replace(point, y=1))": "{'x': 3, 'y': 1, 'labels': []}",
    "(color is Color(2), color.get_label())": "(True, 'blue')",
    "(square.describe(), isinstance(square, Shape))": "('shape square of side 5', True)",
    "(Square.create_unit().side, Square.get_unit())": "(1, 'cm')",
    "(corner.norm, describe_square())": "(10.0, 'shape square of side 2')",
}
EXPECTED_FIGURE = {
    "(axes.get_title(), axes.lines[0].get_ydata().tolist())": "('growth', [2, 4, 8])",
    "figure.axes == [axes]": "True",
    "figure.savefig('figure.png') or plt.imread('figure.png').shape[2]": "4",
}


@pytest.fixture(params=STORE_DIRECTORIES)
def home_directory(request, nbdag_home, tmp_path):
    """A store in one format, with its notebooks in the current directory."""
    format_version, _, python_version = request.param.partition("/python")
    if format_version == "1":
        install_fixture(python_version, nbdag_home, tmp_path)
    else:
        shutil.copytree(FIXTURE_DIRECTORY.parent / request.param, nbdag_home)
        shutil.copytree(FIXTURE_DIRECTORY / "sources", tmp_path, dirs_exist_ok=True)
        # Each file is resolved now, because a moved file is recognized only while its content is unchanged.
        for path in tmp_path.glob("*.py"):
            resolve_notebook_scope(path)
    return nbdag_home


def evaluate_pinned(notebook, expressions):
    """Make every task of `notebook` raise if it runs, and append a cell that evaluates `expressions`."""
    path = Path(notebook)
    source = re.sub(
        r"(?m)^# task:.*\n", r"\g<0>raise RuntimeError('a pinned task ran')\n", path.read_text("utf-8")
    )
    lines = "".join(f"print({expression!r}, '=>', repr({expression}))\n" for expression in expressions)
    path.write_text(f"{source}\n# %%\n{lines}", "utf-8")
    stdout = run_nbdag("run", notebook).stdout
    return dict(line.split(" => ") for line in stdout.splitlines() if " => " in line)


@pytest.mark.parametrize("delete_cache", [False, True])
def test_pinned_values_restore_after_code_change(home_directory, delete_cache):
    if delete_cache:
        shutil.rmtree(home_directory / "cache")
    assert evaluate_pinned("values.py", EXPECTED_VALUES) == EXPECTED_VALUES


def test_pinned_functions_and_classes_are_callable(home_directory):
    assert evaluate_pinned("definitions.py", EXPECTED_DEFINITIONS) == EXPECTED_DEFINITIONS


@pytest.mark.parametrize("home_directory", ["1/python3.11", "2/python3.14"], indirect=True)
def test_pinned_figure_renders(home_directory):
    assert evaluate_pinned("figures.py", EXPECTED_FIGURE) == EXPECTED_FIGURE


def test_dag_restores_pins_until_unpinned(home_directory):
    path = Path("program.py")
    path.write_text(path.read_text().replace("0.75", "0.0").replace("max(", "min("))
    dag = runpy.run_path(str(path.resolve()))["dag"]
    assert [run.state for run in dag.history()] == ["success", "success"]
    assert dag.run() == "best: tree of ['line', 'tree']"
    assert dag["scores"].result["tree"].tolist() == [0.5, 0.75]
    dag.unpin("ranking")
    assert dag.run() == "best: line of ['line', 'tree']"


def test_cache_info_lists_unpinned_results(home_directory):
    assert {"load", "label", "report"} <= set(run_nbdag("cache", "info", "sales.py").stdout.split())


def test_history_lists_runs_with_states_and_reasons(home_directory):
    runs = read_history("sales.py")
    assert [(run["origin"], run["state"], run["logical_date"]) for run in runs] == [
        ("cli", "success", None),
        ("cli", "failed", None),
        ("schedule", "success", "2025-01-31T06:00:00+00:00"),
        ("schedule", "success", "2025-01-31T06:00:00+00:00"),
    ]
    assert {name: (task["state"], task["reason"]) for name, task in runs[1]["tasks"].items()} == {
        "load": ("cached", "unchanged"),
        "label": ("ran", "`region` changed"),
        "audit": ("failed", "raised ValueError"),
        "report": ("blocked", "`trigger=none_failed` was not met"),
    }
    assert runs[0]["tasks"]["audit"]["state"] == "skipped"
    assert "ASIA 6" in Path(runs[3]["log"]).read_text("utf-8")


@pytest.mark.parametrize("parameters", [(), ("-p", "region", "asia")], ids=["default", "parameters"])
def test_schedule_resumes_after_last_tick(home_directory, parameters):
    run_nbdag("schedule", "sales.py", "0 6 * * *", "--tz", "UTC", "--catchup", "--max-runs", "1", *parameters)
    new_runs = [
        run
        for run in read_history("sales.py")
        if run["logical_date"] not in (None, "2025-01-31T06:00:00+00:00")
    ]
    assert [(run["logical_date"], run["state"]) for run in new_runs] == [
        ("2025-02-01T06:00:00+00:00", "success")
    ]
