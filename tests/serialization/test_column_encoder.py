"""Large containers of the user's instances are pickled by column, and keep their content and their sharing.

NBDAG_EXAMPLES sets how many values the random test tries.
"""

import os
import random
import textwrap

import pytest

from nbdag.serialization import column_encoder
from nbdag.serialization.builtin_containers import pickle_tree
from nbdag.serialization.snapshot_cache import take_snapshot
from tests.support.sample_values import compute_fingerprint, round_trip_values

DEFINITIONS = """
    import dataclasses, datetime, decimal, enum, functools, typing
    import numpy as np

    class Point:
        def __init__(self, x=0, y=None):
            self.x, self.y = x, y

    class Lazy(Point):
        @functools.cached_property
        def double(self):
            return 2 * self.x

    class Guarded(Point):
        def __setattr__(self, name, value):
            if name in vars(self):
                raise TypeError(name)
            super().__setattr__(name, value)

    class Slots:
        __slots__ = ("x", "__hidden")
        def __init__(self, x=0, y=None):
            self.x = x
            if y is not ...:
                self.__hidden = y

    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        x: object
        y: object = None

    class Pair(typing.NamedTuple):
        x: object
        y: object = None

    class Color(enum.Enum):
        RED = 1
"""
CLASS_NAMES = "Point", "Lazy", "Guarded", "Slots", "Frozen", "Pair"


@pytest.fixture
def namespace():
    exec(textwrap.dedent(DEFINITIONS), namespace := {"__name__": "__main__"})
    return namespace


@pytest.fixture
def encoded_trees(monkeypatch):
    trees, pickle_columns = [], column_encoder.pickle_columns
    monkeypatch.setattr(
        column_encoder,
        "pickle_columns",
        lambda *arguments: trees.append(pickle_columns(*arguments)) or trees[-1],
    )
    return trees


def describe_structure(value, indices_by_id):
    """Return nested data that shows the types, the order and the sharing of the objects in `value`."""
    if type(value) is tuple:
        return [describe_structure(item, indices_by_id) for item in value]
    if type(value).__module__ != "__main__" and type(value) not in (list, dict):
        return repr(value)
    if id(value) in indices_by_id:
        return indices_by_id[id(value)]
    indices_by_id[id(value)] = len(indices_by_id)
    if isinstance(value, list | tuple | dict):
        content = tuple(value.items() if isinstance(value, dict) else value)
    else:
        names = vars(value) if hasattr(value, "__dict__") else ("x", "y", "_Slots__hidden")
        content = tuple(
            (name, getattr(value, name, "unassigned")) for name in names if name[0] != "_" or "hidden" in name
        )
    return type(value).__name__, describe_structure(content, indices_by_id)


def assert_round_trip(values, namespace):
    classes = {name: namespace[name] for name in (*CLASS_NAMES, "Color")}
    loaded = round_trip_values(values, classes, classes, namespace)
    loaded = {name: loaded[name] for name in values}
    assert describe_structure(loaded, {}) == describe_structure(values, {})
    assert compute_fingerprint(loaded, namespace) == compute_fingerprint(values, namespace)
    return loaded


@pytest.mark.parametrize(
    "expression",
    [
        *(f"[{name}(i / 2, str(i)) for i in range(100)]" for name in CLASS_NAMES),
        "{(i, 'key'): Point([i], {'a': Pair(i)}) for i in range(100)}",
        "[(i, [Point(i), None, Frozen(i)]) for i in range(100)]",
        "[Point(Color.RED, decimal.Decimal(i)) for i in range(100)]",
        "[Point(datetime.date(2020, 1, 1 + i % 9), i % 2 or 1.0) for i in range(100)]",
        "[Point(i, shared) for shared in [[1]] for i in range(100)]",
    ],
)
def test_columns_keep_the_value(namespace, encoded_trees, expression):
    assert_round_trip({"value": eval(expression, namespace)}, namespace)
    assert encoded_trees
    assert all(encoded_trees)


@pytest.mark.parametrize(
    "statement",
    [
        "value[9].x = 9.0",
        "value[9].z = 0",
        "del value[9].x; value[9].x = 9",
        "value[9] = Lazy(9, [])",
        "value[9].y = value[8].y",
        "value[9].y.append(0)",
        "Point.limit = 1",
    ],
)
def test_fingerprint_covers_each_change(namespace, statement):
    exec("value = [Point(i, []) for i in range(100)]", namespace)
    previous = compute_fingerprint(namespace["value"], namespace)
    exec(statement, namespace)
    assert compute_fingerprint(namespace["value"], namespace) not in (previous, None)


@pytest.mark.parametrize("item", ["Point(i, [i])", "{'x': [i]}"])
def test_loop_variable_stays_an_item_of_the_columns(namespace, encoded_trees, item):
    items = eval(f"[{item} for i in range(100)]", namespace)
    loaded = assert_round_trip({"last": items[-1], "items": items}, namespace)
    assert loaded["last"] is loaded["items"][-1]
    assert any(tree and (items[-1],) in tree.references for tree in encoded_trees)


def test_container_that_its_class_holds_is_loaded(namespace):
    exec("Point.registry = [Point(i) for i in range(100)]", namespace)
    items = round_trip_values({"items": namespace["Point"].registry}, user_namespace=namespace)["items"]
    assert (type(items[7]).registry is items, items[7].x) == (True, 7)


def test_canonical_nan_keeps_its_identity(namespace):
    items = eval("[Point(np.nan) for _ in range(100)]", namespace)
    assert assert_round_trip({"items": items}, namespace)["items"][7].x is namespace["np"].nan


def test_dense_graph_is_encoded_once(namespace, encoded_trees):
    exec("nodes = [Point(i) for i in range(70)]\nfor node in nodes:\n    node.y = nodes[:]", namespace)
    assert compute_fingerprint(namespace["nodes"], namespace)
    assert encoded_trees == [None]


def test_repeated_long_tuple_is_not_expanded():
    assert pickle_tree([tuple(range(100))] * 100) is None
    assert pickle_tree([tuple(range(100)) for _ in range(100)])


@pytest.mark.parametrize("seed", range(int(os.environ.get("NBDAG_EXAMPLES", "40"))))
def test_random_value_keeps_its_structure(namespace, seed):
    rng = random.Random(seed)
    classes = [namespace[name] for name in rng.sample(CLASS_NAMES, rng.choice([1, 3]))]
    sharing_probability = rng.choice([0, 0.003, 0.1])
    objects = []

    def generate_value(depth):
        if objects and rng.random() < sharing_probability:
            return rng.choice(objects)
        if not depth or rng.random() < 0.4:
            return rng.choice([None, 1, True, 1.0, "é", b"", (), ..., namespace["Color"].RED])
        x, y = generate_value(depth - 1), generate_value(depth - 1)
        objects.append(rng.choice([[x, y], {"x": x, 1: y}, *(cls(x, y) for cls in classes)]))
        return rng.choice([objects[-1], (objects[-1], 0)])

    items = [rng.choice(classes)(generate_value(2), generate_value(1)) for _ in range(70)]
    if type(item := rng.choice(items)) is namespace["Lazy"] and type(item.x) is int:
        assert item.double == 2
    if type(item) is namespace["Point"] and rng.random() < 0.3:
        item.y = rng.choice([items, item])
    others = {"item": item, "part": rng.choice(objects), "holder": {"items": items}}
    assert_round_trip(
        {"items": items} | dict(rng.sample(sorted(others.items()), rng.randrange(4))), namespace
    )


@pytest.mark.parametrize("expression", ["'x' * 200", "tuple(tuple(range(i, i + 16)) for i in range(16))"])
def test_shared_immutable_attribute_is_pickled_once(namespace, expression):
    items = eval(f"[Point(0, shared) for shared in [{expression}] for _ in range(1000)]", namespace)
    assert sum(buffer.nbytes for buffer in take_snapshot(items, namespace).buffers) < 20_000
    loaded = assert_round_trip({"items": items}, namespace)["items"]
    assert loaded[0].y is loaded[-1].y
