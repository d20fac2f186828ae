"""Values of many small objects are fingerprinted only for a task that is slow."""

from unittest.mock import Mock

import pytest

import nbdag
from nbdag.execute import storage_cost
from nbdag.serialization import base_pickler, snapshot_cache
from nbdag.serialization.sampling import (
    MIN_SKIPPED_SECONDS,
    estimate_fingerprint_seconds,
    take_affordable_snapshot,
)

DEFINITIONS = """import copy, time
from collections import defaultdict
class Point:
    def __init__(self, x):
        self.x = x
    def move(self):
        self.x += 1"""
PRODUCER = "%%task make\npoints = [Point(i) for i in range(20_000)]"


@pytest.fixture
def fingerprinted_lists(monkeypatch):
    lengths, compute_snapshot = [], snapshot_cache.compute_snapshot

    def record_length(value, namespace):
        if type(value) is list and len(value) > 10_000:
            lengths.append(len(value))
        return compute_snapshot(value, namespace)

    monkeypatch.setattr(snapshot_cache, "compute_snapshot", record_length)
    return lengths


@pytest.fixture
def slow_seconds(monkeypatch):
    """Return a duration from which a task is always cached."""
    monkeypatch.setattr(storage_cost, "ALWAYS_CACHED_SECONDS", 0.2)
    monkeypatch.setattr(storage_cost, "SLOW_TASK_SECONDS", 0.2)
    return 0.2


@pytest.mark.parametrize(
    "reader",
    [
        "total = sum(p.x for p in points)",
        "total = 0\nfor p in points:\n    total += p.x",
        "seen = {}\nfor p in points:\n    seen[p.x] = 1\ntotal = sum(seen)",
    ],
)
def test_quick_producer_and_reader_skip_fingerprints(shell, fingerprinted_lists, reader):
    shell.run_all([DEFINITIONS, PRODUCER, f"%%task read\n{reader}"])
    assert shell.ipython.user_ns["total"] == sum(range(20_000))
    assert fingerprinted_lists == []


@pytest.mark.parametrize(
    "mutation",
    ["points[1].move()", "points[1].x += 1", "alias = []\nalias = points\nalias.pop(1)", "del points[1]"],
)
def test_mutation_is_undone_when_its_task_is_edited(shell, fingerprinted_lists, mutation):
    shell.run_all([DEFINITIONS, PRODUCER, f"%%task change\n{mutation}\nseen = points[1].x + 0"])
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.ipython.user_ns["seen"] == 12
    assert fingerprinted_lists == []


def test_preceding_reader_sees_the_input_before_a_later_mutation(shell, fingerprinted_lists):
    reader = "%%task read\nseen = copy.copy(points[15_000]).x + 0"
    shell.run_all([DEFINITIONS, PRODUCER, reader, "%%task change\nfor p in points:\n    p.move()"])
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.evaluate_literal("seen, points[15_000].x") == (15_010, 15_001)
    assert fingerprinted_lists == []


def test_mutation_by_a_plain_cell_is_undone_without_fingerprints(shell, fingerprinted_lists):
    shell.run_all([DEFINITIONS, PRODUCER, "%%task read\nseen = points[0].x + 0", "points.reverse()"])
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.evaluate_literal("seen, points[0].x") == (10, 19_999)
    assert fingerprinted_lists == []


def test_reader_of_named_tuples_needs_no_traversal(shell, fingerprinted_lists, monkeypatch):
    monkeypatch.delattr("nbdag.serialization.traversal.take_traversed_snapshot")
    definitions = "from collections import namedtuple\nRow = namedtuple('Row', 'x y')"
    producer = "%%task make\nrows = [Row(1, i) for i in range(20_000)]"
    shell.run_all([definitions, producer, "%%task read\ntotal = sum(row.x for row in rows)"])
    assert (shell.evaluate_literal("total"), fingerprinted_lists) == (20_000, [])


def test_table_constructor_needs_no_traversal(shell, fingerprinted_lists, monkeypatch):
    monkeypatch.delattr("nbdag.serialization.traversal.take_traversed_snapshot")
    producer = "%%task make\nrows = [{'id': i} for i in range(100_000)]"
    shell.run_all(["import pandas as pd", producer, "%%task read\nshape = pd.DataFrame(rows).shape"])
    assert (shell.evaluate_literal("shape"), fingerprinted_lists) == ((100_000, 1), [])


@pytest.mark.usefixtures("fingerprinted_lists")
def test_mutation_through_table_method_is_undone(shell):
    producer = "%%task make\nrows = [{'id': i} for i in range(100_000)]"
    task = "%%task change\npd.DataFrame(rows[:1]).query('id != @rows.pop()[\"id\"]')\ncount = len(rows) + 0"
    shell.run_all(["import pandas as pd", producer, task])
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.evaluate_literal("count") == 100_009


def test_library_call_leaves_other_readers_up_to_date(shell, fingerprinted_lists):
    readers = [f"%%task read{index}\ncount{index} = len(copy.copy(points)) + {index}" for index in range(2)]
    shell.run_all([DEFINITIONS, PRODUCER, *readers])
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.get_states()["read1"] == "ran"
    assert fingerprinted_lists == []


@pytest.mark.parametrize(
    ("body", "expression", "expected"),
    [
        ("first = copy.copy(points)[7]", "first is points[7]", True),
        ("copy.copy(points)\npoints.reverse()", "points[0].x", 19_999),
        ("for p in points[::7]:\n    p.y = -14", "vars(points[14])", {"x": 14, "y": -14}),
        ("points[3].x.add('b')", "sorted(points[3].x)", ["a", "b"]),
        ("points[4].x[:] = 5", "points[4].x.tolist()", [5, 5]),
        ("Point.scale = 2\nalias.move()", "points[9].x * points[0].scale", 20),
    ],
)
def test_slow_task_is_restored_after_its_first_run(shell, slow_seconds, body, expression, expected):
    extras = "points[3].x, points[4].x, alias = {'a'}, np.zeros(2, int), points[9]"
    producer = f"{PRODUCER}\n{extras}"
    cells = [f"{DEFINITIONS}\nimport numpy as np", producer]
    shell.run_all([*cells, f"%%task slow\ntime.sleep({slow_seconds})\n{body}"])
    assert shell.evaluate_literal(expression) == expected
    shell.restart()
    shell.run_all()
    assert shell.get_states()["slow"] == "cached"
    assert shell.evaluate_literal(expression) == expected


FRAME_CELLS = [
    "import time, numpy as np, pandas as pd",
    "%%task make\nframe = pd.DataFrame({'tags': [[i] for i in range(100_000)], 'x': 1.0})",
]
FRAME_MUTATIONS = [
    ("frame['n'] = frame['tags'].map(len) + frame.shape[1]", "int(frame['n'].iloc[0])", 3),
    ("frame.loc[5, 'x'] += 1", "float(frame['x'].sum())", 100_001),
    ("frame['tags'][7].append(1)", "frame['tags'][7]", [7, 1]),
]


@pytest.mark.parametrize(("mutation", "expression", "expected"), FRAME_MUTATIONS)
def test_mutation_of_an_object_column_frame_is_undone_without_fingerprints(
    shell, monkeypatch, mutation, expression, expected
):
    monkeypatch.setattr("nbdag.serialization.sampling.MIN_SKIPPED_FRAME_SECONDS", 0)
    monkeypatch.setattr(base_pickler, "pickle_tree", pickle_tree := Mock(return_value=None))
    # After a plain cell, the frame may be shared, so its mutation must be recorded and cannot be assumed.
    shell.run_all([*FRAME_CELLS, "pass", f"%%task change\n{mutation}\nseen = 0 + 0"])
    frame = shell.ipython.user_ns["frame"]
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.ipython.user_ns["frame"] is frame
    pickle_tree.assert_not_called()
    assert shell.evaluate_literal(expression) == expected


@pytest.mark.parametrize(("mutation", "expression", "expected"), FRAME_MUTATIONS)
def test_slow_mutation_of_an_object_column_frame_is_restored_after_an_unrelated_edit(
    shell, slow_seconds, mutation, expression, expected
):
    slow_task = f"%%task slow\ntime.sleep({slow_seconds})\n{mutation}"
    shell.run_all([*FRAME_CELLS, "%%task other\nunused = 0 + 0", slow_task])
    assert shell.evaluate_literal(expression) == expected
    shell.edit_cell("+ 0", "+ 10")
    shell.restart()
    shell.run_all()
    assert shell.get_states()["slow"] == "cached"
    assert shell.evaluate_literal(expression) == expected


def test_slow_write_to_an_object_column_frame_reaches_its_array_view(shell, slow_seconds):
    slow_task = f"%%task slow\ntime.sleep({slow_seconds})\nframe.loc[0, 'x'] = 5\nseen = float(view[0])"
    shell.run_all([*FRAME_CELLS, "%%task view\nview = frame['x'].to_numpy()", slow_task])
    assert shell.evaluate_literal("seen, float(view[0])") == (5, 5)
    shell.edit_cell("to_numpy()", "to_numpy().copy()")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("seen, float(view[0])") == (1, 1)


@pytest.mark.parametrize("use", ["len(names)", "len(copy.copy(names))"])
def test_unchanged_input_is_fingerprinted_once_for_consecutive_tasks(
    shell, slow_seconds, fingerprinted_lists, use
):
    bodies = ["names = list(map(str, range(300_000)))", f"first = {use}", f"second = {use}"]
    tasks = [f"%%task t{index}\ntime.sleep({slow_seconds})\n{body}" for index, body in enumerate(bodies)]
    shell.run_all([DEFINITIONS, *tasks])
    assert fingerprinted_lists == [300_000]


def test_slow_mutation_is_keyed_by_the_original_input(shell, slow_seconds):
    body = f"time.sleep({slow_seconds})\nfirst = points[0].x\npoints.sort(key=lambda p: p.x)"
    shell.run_all([DEFINITIONS, PRODUCER, "points.reverse()", f"%%task slow\n{body}"])
    shell.cells[2] = "pass"
    shell.restart()
    shell.run_all()
    assert (shell.get_states()["slow"], shell.evaluate_literal("first")) == ("ran", 0)


def test_slow_task_that_reorders_a_list_is_restored(shell, slow_seconds):
    shell.run_all([DEFINITIONS, PRODUCER, f"%%task slow\ntime.sleep({slow_seconds})\npoints.reverse()"])
    shell.restart()
    shell.run_all()
    assert (shell.get_states()["slow"], shell.evaluate_literal("points[0].x")) == ("cached", 19_999)


def test_slow_mutation_keeps_the_order_of_a_set(shell, slow_seconds):
    statement = "numbers = set(range(0, 80_000, 8))\nnumbers -= set(range(64, 80_000))\n"
    expected = {}
    exec(f"{statement}numbers.add(1001)", expected)
    producer = f"{PRODUCER}\n{statement}points[0].x = numbers\ndel numbers"
    shell.run_all([DEFINITIONS, producer, f"%%task slow\ntime.sleep({slow_seconds})\npoints[0].x.add(1001)"])
    assert shell.evaluate_literal("list(points[0].x)") == list(expected["numbers"])


def test_reordering_a_list_visits_none_of_its_items(shell, monkeypatch):
    monkeypatch.delattr("nbdag.serialization.traversal.Traversal")
    shell.run_all([DEFINITIONS, PRODUCER, "%%task order\npoints.sort(key=lambda p: -p.x)"])
    assert shell.evaluate_literal("points[0].x") == 19_999


def test_timer_does_not_make_a_quick_task_worth_fingerprinting(shell, fingerprinted_lists):
    timer = "\nstart = time.perf_counter()"
    shell.run_all([DEFINITIONS, PRODUCER + timer, f"%%task change{timer}\npoints[0].move()"])
    assert (shell.evaluate_literal("points[0].x"), fingerprinted_lists) == (1, [])


def test_quick_library_call_is_restored_until_its_input_is_mutated(shell):
    shell.run_all(
        [DEFINITIONS, PRODUCER, "%%task edit\npass", "%%task read\nseen = copy.copy(points)[15_000].x"]
    )
    for statement, expected in ("pass", ("cached", 15_000)), ("points[15_000].move()", ("ran", 15_001)):
        shell.cells[2] = f"%%task edit\n{statement}"
        shell.restart()
        shell.run_all()
        assert (shell.get_states()["read"], shell.evaluate_literal("seen")) == expected


def test_unseeded_shuffle_is_restored(shell):
    shell.run_all([DEFINITIONS, "import random", PRODUCER, "%%task shuffle\nrandom.shuffle(points)"])
    expected = shell.evaluate_literal("[p.x for p in points[:5]]")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("[p.x for p in points[:5]]") == expected


def test_slow_reader_is_restored_until_its_input_is_mutated(shell, slow_seconds):
    shell.run_all(
        [DEFINITIONS, PRODUCER, "pass", f"%%task slow\ntime.sleep({slow_seconds})\nfirst = points[7]"]
    )
    shell.edit_cell("task slow", "task renamed")
    shell.restart()
    shell.run_all()
    assert shell.get_states()["renamed"] == "cached"
    assert shell.evaluate_literal("first is points[7]")
    shell.cells[2] = "points[7].move()"
    shell.restart()
    shell.run_all()
    assert shell.get_states()["renamed"] == "ran"


def test_unseeded_draws_are_stored(shell):
    shell.run_all([DEFINITIONS, "import random", PRODUCER.replace("Point(i)", "Point(random.random())")])
    expected = shell.evaluate_literal("points[5].x")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("points[5].x") == expected


def test_stored_instances_keep_their_fingerprint_without_a_check(shell, fingerprinted_lists, slow_seconds):
    producer = PRODUCER.replace("Point(i)", "Point((random.random(), 'text'))")
    slow_task = f"%%task slow\ntime.sleep({slow_seconds})\ncount = len(points)"
    shell.run_all([DEFINITIONS, "import random", producer, "%%task other\nunused = 0 + 0", slow_task])
    fingerprinted_lists.clear()
    shell.restart()
    for index in range(3):
        shell.run_cell(index)
    assert (shell.get_states()["make"], fingerprinted_lists) == ("cached", [])
    shell.edit_cell("+ 0", "+ 10")
    shell.restart()
    shell.run_all()
    assert shell.get_states()["slow"] == "cached"


FILL = "%%task fill\ntime.sleep({})\npoints += map(Point, {})\nunused = 0 + 0"


def test_input_that_a_quick_task_fills_is_not_fingerprinted(shell, fingerprinted_lists):
    cells = ["%%task make\npoints = []\nholder = [points]", FILL.format(0.01, "range(20_000)")]
    shell.run_all([DEFINITIONS, *cells])
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.evaluate_literal("len(points), len(holder[0])") == (20_000, 20_000)
    shell.restart()
    shell.run_all()
    assert (shell.evaluate_literal("len(holder[0])"), fingerprinted_lists) == (20_000, [])


def test_many_memoized_results_are_not_stored_for_a_quick_task(shell, monkeypatch):
    monkeypatch.setattr(storage_cost, "ADDED_OBJECT_COST_FACTOR", 1e9)
    definition = "%%task define\nimport functools\n@functools.cache\ndef double(x):\n    return 2 * x"
    tasks = ["%%task fill\ntotal = sum(map(double, range(100)))", "%%task reuse\nsame = double(5)"]
    shell.run_all([definition, *tasks])
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"define": "cached", "fill": "ran", "reuse": "cached"}
    assert shell.evaluate_literal("tuple(double.cache_info())") == (1, 100, None, 100)


def test_input_that_is_filled_with_unseeded_draws_is_restored(shell):
    fill = FILL.format(0.01, "[random.random() for _ in range(20_000)]")
    shell.run_all([DEFINITIONS, "import random", "%%task make\npoints = []", fill])
    expected = shell.evaluate_literal("points[5].x")
    shell.restart()
    shell.run_all()
    assert (shell.get_states()["fill"], shell.evaluate_literal("points[5].x")) == ("cached", expected)


def test_shared_objects_are_estimated_once():
    nodes = [[] for _ in range(300)]
    for index, node in enumerate(nodes):
        node += [nodes[(index * 7 + offset) % 300] for offset in range(20)]
    assert estimate_fingerprint_seconds(nodes) < MIN_SKIPPED_SECONDS


def test_deep_tree_is_estimated_at_every_depth():
    def build_tree(depth):
        return [build_tree(depth - 1), build_tree(depth - 1)] if depth else []

    assert estimate_fingerprint_seconds(build_tree(17)) > MIN_SKIPPED_SECONDS


XML_TEXT = "'<a>' + ('<b>' + '<c>1</c>' * 200 + '</b>') * 100 + '</a>'"
# Each case has an import, the expression for `value`, a mutation of `value`, and a number that it increments.
LIBRARY_CASES = {
    "elements": (
        "import io\nfrom xml.etree import ElementTree",
        f"ElementTree.parse(io.StringIO({XML_TEXT}))",
        "value.getroot()[1][1].set('n', value.getroot()[1][1].get('n', '') + '1')",
        "len(value.getroot()[1][1].get('n'))",
    ),
    "syntax": (
        "import ast",
        "ast.parse('x = 0\\n' * 3000)",
        "value.body[1].value.value += 1",
        "value.body[1].value.value",
    ),
    "soup": (
        "import bs4",
        "bs4.BeautifulSoup('<div>' + '<p></p>' * 3000 + '</div>', 'html.parser')",
        "value.p.append('x')",
        "len(value.p.text)",
    ),
    "tensors": (
        "import torch",
        "[torch.zeros(2, dtype=int) for _ in range(4000)]",
        "value[1].add_(1)",
        "int(value[1][0])",
    ),
    "matrices": (
        "from scipy import sparse",
        "{i: sparse.csr_array([[1]]) for i in range(4000)}",
        "value[1].data += 1",
        "int(value[1].data[0]) - 1",
    ),
    "defaultdict": (
        "from collections import defaultdict",
        "defaultdict(list, {i: [] for i in range(30_000)})",
        "count = len(value[-len(value)])",
        "len(value) - 30_000",
    ),
}


@pytest.mark.usefixtures("batch_client")
@pytest.mark.parametrize("plain_cells", [[], ["pass"]], ids=["assumed", "recorded"])
@pytest.mark.parametrize("case", LIBRARY_CASES)
@pytest.mark.usefixtures("fingerprinted_lists")
def test_quick_mutation_of_library_objects_is_undone_without_fingerprints(
    shell, monkeypatch, case, plain_cells
):
    imports, producer, mutation, number = LIBRARY_CASES[case]
    monkeypatch.setattr(storage_cost, "SLOW_TASK_SECONDS", storage_cost.ALWAYS_CACHED_SECONDS)
    monkeypatch.setattr(
        base_pickler.BasePickler, "serialize_value", serialize_value := create_size_recorder()
    )
    tasks = f"%%task make\nvalue = {producer}", f"%%task change\n{mutation}\nunused = 0 + 0"
    shell.run_all([imports, tasks[0], *plain_cells, tasks[1]])
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.evaluate_literal(number) == 1
    assert max(serialize_value.byte_counts) < 10_000


def create_size_recorder(original=base_pickler.BasePickler.serialize_value):
    def serialize_value(pickler, value):
        pickle_bytes = original(pickler, value)
        serialize_value.byte_counts.append(len(pickle_bytes) + sum(map(len, pickler.buffers)))
        return pickle_bytes

    serialize_value.byte_counts = []
    return serialize_value


@pytest.mark.parametrize("case", ["elements", "syntax", "tensors", "matrices", "defaultdict"])
def test_slow_mutation_of_library_objects_is_restored_after_an_unrelated_edit(shell, slow_seconds, case):
    imports, producer, mutation, number = LIBRARY_CASES[case]
    tasks = [f"%%task make\nvalue = {producer}", "%%task other\nunused = 0 + 0"]
    shell.run_all([f"import time\n{imports}", *tasks, f"%%task slow\ntime.sleep({slow_seconds})\n{mutation}"])
    shell.edit_cell("+ 0", "+ 10")
    shell.restart()
    shell.run_all()
    assert (shell.get_states()["slow"], shell.evaluate_literal(number)) == ("cached", 1)


@pytest.mark.parametrize(
    ("producer", "reader"),
    [
        ("[{'id': i} for i in range(100_000)]", "json.dumps(value)"),
        ("defaultdict(list, {i: [] for i in range(30_000)})", "value[0]"),
        ("[datetime.fromtimestamp(i, UTC) for i in range(20_000)]", "sorted(value)"),
    ],
)
def test_standard_reader_needs_no_traversal(shell, fingerprinted_lists, monkeypatch, producer, reader):
    monkeypatch.delattr("nbdag.serialization.traversal.take_traversed_snapshot")
    imports = "import json\nfrom collections import defaultdict\nfrom datetime import UTC, datetime"
    shell.run_all([imports, f"%%task make\nvalue = {producer}", f"%%task read\ncount = len({reader})"])
    assert (shell.get_states()["read"], fingerprinted_lists) == ("ran", [])


@pytest.mark.parametrize(
    ("imports", "expression"),
    [
        ("from xml.dom import minidom", f"minidom.parseString({XML_TEXT})"),
        ("import polars", "[polars.DataFrame() for _ in range(1000)]"),
        ("pass", "[lambda: 0 for _ in range(5000)]"),
    ],
)
def test_value_of_many_library_objects_is_sampled(imports, expression):
    exec(f"{imports}\nvalue = {expression}", namespace := {})
    assert take_affordable_snapshot(namespace["value"], namespace, is_variable=False).is_sampled


def test_producer_of_pydantic_models_is_restored(shell, fingerprinted_lists):
    """The class of a model holds a `functools.partial`, whose checkpoint must not count as a mutation."""
    definitions = "import pydantic\nclass Row(pydantic.BaseModel):\n    index: int"
    producer = "%%task make\nrows = [Row(index=i) for i in range(20_000)]"
    shell.run_all([definitions, producer, "%%task read\nprint(len(rows))"])
    shell.restart()
    shell.run_all()
    assert (shell.get_states()["make"], fingerprinted_lists) == ("cached", [])


@pytest.mark.parametrize("header", ["%%task make\n", ""], ids=["task", "plain cell"])
@pytest.mark.parametrize("edited_text", ["+ 0", "* 1"], ids=["same task", "earlier task"])
def test_consumed_iterator_outside_the_sample_is_recreated(shell, fingerprinted_lists, header, edited_text):
    make = f"{header}rows = [[1] for _ in range(200_000)]\nrows[1234] = map(int, '55')"
    first = "%%task first\nif 1 * 1 > 1:\n    total = sum(rows[1234])"
    shell.run_all([make, first, "%%task add\ntotal = sum(rows[1234]) + 0"])
    shell.run_cell(shell.edit_cell(edited_text, f"{edited_text} * 2"))
    assert (shell.evaluate_literal("total"), fingerprinted_lists) == (10, [])


@pytest.mark.parametrize(
    ("item", "expression"),
    [
        ("types.SimpleNamespace(items=iter([5]))", "sum(rows[1234].items)"),
        ("Stack()", "rows[1234][0]"),
        ("random.Random(7)", "rows[1234].randrange(10)"),
        ("random.Random(7).randrange", "rows[1234](10)"),
        ("[6, 5].pop", "rows[1234]()"),
        ("functools.partial(next, iter([5, 6]))", "rows[1234]()"),
        ("(lambda items: lambda: items.pop())([6, 5])", "rows[1234]()"),
        ("lambda items=[6, 5]: items.pop()", "rows[1234]()"),
        ("numpy.array([iter([5, 6])])", "next(rows[1234][0])"),
    ],
)
def test_stateful_object_outside_the_sample_is_recreated(shell, item, expression):
    stack = """class Stack:
    size = 6
    def __getitem__(self, _):
        self.size -= 1
        return self.size"""
    make = f"%%task make\nrows = [[1] for _ in range(200_000)]\nrows[1234] = {item}"
    shell.run_all(
        [f"import functools, numpy, random, types\n{stack}", make, f"%%task read\ntotal = {expression} + 0"]
    )
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.evaluate_literal("total") == 15


def get_run_id(task):
    return nbdag.current().engine.get_status(task).summary.execution_id


@pytest.mark.parametrize("items", ["points", "copy.copy(points)"])
def test_slow_reader_of_many_plain_instances_runs_once(shell, items):
    """Pickled one by one, the instances would take longer to fingerprint than the reader takes to run."""
    make = PRODUCER.replace("20_000", "200_000")
    read = f"%%task read\ntime.sleep(1)\ntotal = sum(point.x for point in {items})"
    shell.run_all([DEFINITIONS, make, read, "%%task peek\ncount = len(points) + 0"])
    run_id = get_run_id("read")
    shell.run_cell("read")
    shell.edit_cell("+ 0", "+ 1")
    shell.restart()
    shell.run_all()
    assert (get_run_id("read"), shell.evaluate_literal("count")) == (run_id, 200_001)


@pytest.mark.parametrize("header", ["%%task make\n", ""], ids=["task", "plain cell"])
def test_harmless_object_outside_the_sample_does_not_recreate_the_input(shell, header):
    make = f"{header}rows = [[1] for _ in range(200_000)]\nrows[1234] = list(items)"
    setup = """import dataclasses, types, numpy as np
@dataclasses.dataclass
class Row:
    size: int
items = np.ones(2), np.ones, lambda: 0, Row(1), types.SimpleNamespace(size=1)"""
    later = "train = rows[:5]\nrows[0].append(2)"
    shell.run_all([setup, make, "%%task peek\nfirst = rows[0][0] + 0", later])
    shell.run_cell(shell.edit_cell("+ 0", "+ 1"))
    assert shell.evaluate_literal("rows[0], train[0] is rows[0]") == ([1, 2], True)
