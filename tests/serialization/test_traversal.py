"""A traversal detects and reverts every mutation that changes a fingerprint."""

import ast
import dataclasses
import random
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nbdag.serialization import traversal
from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.fingerprints import compute_snapshot
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.traversal import Traversal, TraversedSnapshot, TypeTraversal, take_traversed_snapshot


class Plain:
    def __init__(self, first, second):
        self.first, self.second = first, second


class Other(Plain):
    pass


@dataclasses.dataclass(slots=True, eq=False)
class Slotted:
    first: object
    second: object


class Tagged(list):
    pass


BUILDERS = [
    Plain,
    Slotted,
    lambda first, second: SimpleNamespace(first=first, second=second),
    lambda first, second: {"first": first, 2: second},
    lambda first, second: OrderedDict(first=first, second=second),
    lambda first, second: defaultdict(list, first=first, second=second),
    lambda *_: Counter("abb"),
    # The hashes of two strings could collide, and their set would then have another order after a revert.
    lambda *_: {1, 2},
    lambda *items: list(items),
    lambda *items: Tagged(items),
    lambda *items: deque(items),
    lambda *items: items,
]


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(traversal, "GROUP_SIZE", 40)
    yield
    thread_digest_cache.clear()


def traverse_value(value):
    thread_digest_cache.clear()
    return take_traversed_snapshot(Snapshot(value, None), None)


def build_objects(rng):
    """Return objects that share their members. The last one holds most of the others."""
    objects = [1, 2.5, "text"]
    for _ in range(60):
        objects.append(rng.choice(BUILDERS)(rng.choice(objects), rng.choice(objects)))
    objects += [Plain(index, rng.choice(objects[:5])) for index in range(100)]
    return [*objects, objects.copy()]


def mutate_object(rng, target):
    match target:
        case dict() if rng.random() < 0.5:
            key = next(iter(target))
            target[rng.choice([key, "renamed"])] = target.pop(key)
        case dict():
            target[next(iter(target))] = 99
        case set():
            target.add(3)
        case Tagged() if rng.random() < 0.5:
            target.label = "new"
        case list() | deque():
            target.append(99)
        case Slotted() if rng.random() < 0.5:
            del target.second
        case Plain() if rng.random() < 0.5:
            target.renamed = target.second
            del target.second
        case _:
            target.first = "new"


@pytest.mark.parametrize("seed", range(40))
def test_traversal_detects_and_reverts_a_random_mutation(seed):
    rng = random.Random(seed)
    *members, root = build_objects(rng)
    # An equal copy is fingerprinted, because fingerprinting `root` would create the `__dict__` of each
    # instance.
    twin = build_objects(random.Random(seed))[-1]
    snapshot = traverse_value(root)
    assert not snapshot.has_changed(None)
    candidates = members[3:63] if seed % 2 else members[63:]
    mutate_object(rng, rng.choice([member for member in candidates if type(member) is not tuple]))
    (group, *_) = groups = snapshot.list_changed_groups()
    current = group.capture_current_state()
    for changed in groups:
        changed.revert_objects()
    assert current.has_changed()
    assert not snapshot.has_changed(None)
    assert compute_snapshot(root, None).digest == compute_snapshot(twin, None).digest


@pytest.mark.parametrize("seed", range(10))
def test_traversal_visits_each_object_once(seed):
    root = build_objects(random.Random(seed))[-1]
    root.append(root)
    visited = [member for group in Traversal(root).iter_groups() for member in group.objects]
    # A tuple of numbers and strings may be skipped.
    assert sorted(id(member) for member in visited if type(member) is not tuple) == sorted(
        id(member) for member in root[3:] if type(member) is not tuple
    )


def test_type_traversal_ends_on_cycles_and_on_shared_lists():
    root = [[]]
    root[0].append(root[0])
    for _ in range(100):
        root = [root, root]
    assert {cls for cls, _ in TypeTraversal(root).iter_objects_by_type(lambda _cls: True)} == {list}


def test_traversal_samples_paths_and_the_strings_in_tuples():
    snapshot = traverse_value([(1, "first.csv"), (2, Path("second.csv"))])
    assert {"first.csv", "second.csv"} <= set(snapshot.sampled_strings)
    assert snapshot.frontier.mutable_objects == []


def test_traversal_visits_an_object_with_two_owners_once():
    root = [[[]], []]
    root[1].append([root[0][0]])
    assert sum(len(group.objects) for group in Traversal(root).iter_groups()) == 5


@pytest.mark.parametrize(
    "statement",
    [
        "value[1][0] = 1.0",
        "value[2].insert(0, value[1].pop())",
        "value[0].__class__ = Other",
        "value[3][0] = 7",
        "value[3].flags.writeable = False",
        "value[4].default_factory = None",
    ],
)
def test_traversal_detects_a_change_that_equality_or_concatenation_hides(statement):
    value = [Plain(1, 2), [1], [2], np.zeros(2), defaultdict(list)]
    snapshot = traverse_value(value)
    exec(statement, {"value": value, "Other": Other})
    assert snapshot.has_changed(None)


def test_traversal_lists_the_code_of_every_object():
    snapshot = traverse_value([*([index] for index in range(1000)), [traverse_value], *range(1000)])
    assert traverse_value in snapshot.user_functions


def test_traversal_reverts_writes_to_views_and_strided_arrays():
    matrix = np.arange(200.0).reshape(100, 2)
    snapshot = traverse_value([*matrix, matrix[:4].T, np.array(["a"]), np.array(["2020"], "M8[D]")])
    assert "numpy" in snapshot.packages
    matrix[3], snapshot.value[-2][0], snapshot.value[-1][0] = -1, "b", "2021"
    for group in snapshot.list_changed_groups():
        group.revert_objects()
    assert matrix.ravel().tolist() == list(range(200))
    assert not snapshot.has_changed(None)


def build_frame():
    frame = pd.DataFrame(
        {"tags": [["a"], ["b"], []], "pairs": [(1, [2]), None, (3,)], "x": [1.0, 2.0, 3.0], "y": 4.0},
        index=pd.MultiIndex.from_arrays([list("aab"), [1, 2, 1]]),
    ).assign(
        text=list("xyz"),
        group=pd.Categorical(list("uvu")),
        time=pd.date_range("2020", periods=3, tz="UTC"),
        count=pd.array([1, None, 2]),
    )
    frame.attrs["sources"] = ["first"]
    return frame


@pytest.mark.parametrize(
    "statement",
    [
        "frame['tags'].iloc[1].append('c')",
        "frame['pairs'].iloc[0][1].clear()",
        "frame.iat[0, 0] = ['other']",
        "frame.iloc[1, 2] = -1.0",
        "frame['x'].array[0] = -1.0",
        "frame['new'] = frame['tags'].map(len)",
        "frame.loc[('a', 1), ['text', 'group', 'count']] = ['q', 'v', 7]",
        "frame.pop('y')",
        "frame.insert(0, 'first', 1)",
        "frame.index.names = ['first', 'second']",
        "frame.attrs['sources'].append('second')",
        "frame.flags.allows_duplicate_labels = False",
        "frame.title = 'sales'",
        "frame.columns = [lambda: 0, *frame.columns[1:]]",
        "series.name = 'renamed'",
        "series.iat[0] = None",
        "cells[1, 0] = 'other'",
        "cells[0, 0].add(2)",
    ],
)
def test_traversal_reverts_and_reapplies_a_mutation_of_frames_and_object_arrays(statement):
    cells = np.array([[{0}, {1}], [None, "text"]]).T
    value = {"frame": build_frame(), "series": pd.Series([[1], [2]]), "cells": cells}
    original_digest = compute_snapshot(value, None).digest
    snapshot = traverse_value(value)
    assert isinstance(snapshot, TraversedSnapshot)
    value["frame"].describe(), value["frame"].loc["a"], repr(value)
    assert not snapshot.has_changed(None)
    assert_reverts_and_reapplies(snapshot, original_digest, statement)


def assert_reverts_and_reapplies(snapshot, original_digest, statement):
    value = snapshot.value
    exec(statement, dict(value))
    mutated_digest = compute_snapshot(value, None).digest
    assert mutated_digest != original_digest
    groups = snapshot.list_changed_groups()
    current_states = [group.capture_current_state() for group in groups]
    for group in groups:
        group.revert_objects()
    thread_digest_cache.clear()
    assert not snapshot.has_changed(None)
    assert compute_snapshot(value, None).digest == original_digest
    for state in current_states:
        state.revert_objects()
    thread_digest_cache.clear()
    assert compute_snapshot(value, None).digest == mutated_digest


def build_native_objects():
    torch = pytest.importorskip("torch")
    return {
        "root": ElementTree.fromstring("<a>x &amp; y<b k='v'>text</b>tail<c><d/></c></a>"),
        "tree": ast.parse("total = price + 1"),
        "tensors": [torch.arange(4.0), torch.zeros(0), torch.ones(2, 2, dtype=torch.bfloat16)],
        "matrix": sparse.eye_array(3, format="csr"),
    }


@pytest.mark.parametrize(
    "statement",
    [
        "root[0].text = 'other'",
        "root[1][0].tag, root[0].tail = 'e', None",
        "root[1].set('new', '1')",
        "root[0].attrib = {}",
        "root[0].append(root[1][0]); del root[1][0]",
        "root.clear()",
        "tree.body[0].value.right.value = 2",
        "del tree.body[0].lineno",
        "tensors[0].data[1] = 7",
        "tensors[0].numpy()[0] = -0.0",
        "tensors[2].mul_(2)",
        "tensors[0].requires_grad_().sum().backward()",
        "tensors[1].label = 'empty'",
        "matrix.data[0] = 5",
        "matrix.resize(4, 4)",
    ],
)
def test_traversal_reverts_and_reapplies_a_mutation_of_native_objects(statement):
    original_digest = compute_snapshot(build_native_objects(), None).digest
    snapshot = traverse_value(value := build_native_objects())
    assert snapshot.frontier.mutable_objects == []
    assert compute_snapshot(value, None).digest == original_digest
    ElementTree.tostring(value["root"]), ast.unparse(value["tree"]), repr(value)
    assert not snapshot.has_changed(None)
    assert_reverts_and_reapplies(snapshot, original_digest, statement)


@pytest.mark.parametrize(
    "statement",
    [
        "tensor.resize_(1000)",
        "tensor.t_()",
        "tensor.untyped_storage().resize_(0)",
        "tensor.add_(torch.ones(2, requires_grad=True))",
    ],
)
def test_traversal_does_not_revert_a_tensor_with_another_layout(statement):
    torch = pytest.importorskip("torch")
    snapshot = traverse_value([tensor := torch.zeros(2, 2)])
    exec(statement, {"tensor": tensor, "torch": torch})
    (group,) = snapshot.list_changed_groups()
    current_state = group.capture_current_state()
    group.revert_objects()
    assert snapshot.has_changed(None)
    current_state.revert_objects()
    assert snapshot.has_changed(None)


def test_reverting_a_frame_leaves_the_frames_that_share_its_memory_unchanged():
    snapshot = traverse_value(frame := build_frame())
    frame.iloc[0, 2] = -1.0
    column = frame["x"]
    for group in snapshot.list_changed_groups():
        group.revert_objects()
    assert (frame["x"].iloc[0], column.iloc[0]) == (1, -1)


def test_value_with_a_frame_too_large_to_copy_is_fingerprinted(monkeypatch):
    monkeypatch.setattr("nbdag.integrations.pandas.bulk_frame_checkpoints.MAX_COPIED_BYTES", 7)
    snapshot = traverse_value([pd.DataFrame({"a": [1]})])
    assert snapshot.digest
    assert not isinstance(snapshot, TraversedSnapshot)
