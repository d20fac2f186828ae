"""Aliases survive round trips of generated nested data, chains of pandas operations and array views."""

import pickle
import warnings

import numpy as np
import pandas as pd
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from nbdag.serialization.payloads import SerializationError
from tests.support.sample_values import (
    assert_strictly_equal,
    compute_fingerprint,
    round_trip_value,
    round_trip_values,
)

atoms = st.sampled_from([None, True, 1, 1.0, 0, -0.0, "", "1", b"1", "é", 2**70]) | st.text(max_size=3)


@st.composite
def draw_containers(draw):
    """Draw short and long containers that hold atoms, earlier containers and sometimes themselves."""
    containers = []
    for _ in range(draw(st.integers(1, 6))):
        items = draw(st.lists(atoms | st.sampled_from(containers) if containers else atoms, max_size=3))
        items += draw(st.sampled_from([[], [], [0] * 70, [[i] for i in range(70)]])).copy()
        container_type = draw(st.sampled_from([list, tuple, dict]))
        containers.append(
            dict(zip(map(str, range(99)), items, strict=False))
            if container_type is dict
            else container_type(items)
        )
        if container_type is list and not draw(st.integers(0, 9)):
            containers[-1].append(containers[-1])
    return containers


def describe_structure(value, visited=None):
    """Return the structure of `value`, with each repeated list or dict replaced by its index in `visited`."""
    visited = {} if visited is None else visited
    if type(value) not in (list, tuple, dict):
        return repr(value)
    if type(value) is not tuple:
        if id(value) in visited:
            return visited[id(value)]
        visited[id(value)] = len(visited)
    items = [item for pair in value.items() for item in pair] if type(value) is dict else value
    return type(value).__name__, [describe_structure(item, visited) for item in items]


@given(draw_containers())
def test_round_trip_preserves_aliases_in_nested_data(value):
    copy = round_trip_value(value)
    assert describe_structure(copy) == describe_structure(value)
    assert compute_fingerprint(copy) == compute_fingerprint(value)


@given(draw_containers(), draw_containers())
def test_fingerprint_equality_matches_structural_equality(first, second):
    assert (compute_fingerprint(first[-1]) == compute_fingerprint(second[-1])) == (
        describe_structure(first[-1]) == describe_structure(second[-1])
    )


@given(draw_containers(), st.integers(0, 5))
def test_round_trip_preserves_aliases_between_outputs_and_inputs(containers, input_count):
    inputs, outputs = (
        {f"v{id(v)}": v for v in values} for values in (containers[:input_count], containers[input_count:])
    )
    restore_inputs = pickle.loads(pickle.dumps(inputs))
    restored = round_trip_values(outputs, inputs, restore_inputs)
    assert describe_structure([restore_inputs, [restored[name] for name in outputs]]) == describe_structure(
        [inputs, list(outputs.values())]
    )


@given(st.lists(st.integers(0, 200), max_size=40), st.lists(st.integers(0, 200), max_size=40))
def test_set_of_numbers_keeps_order_or_is_rejected(members, removed):
    value = set(members) - set(removed)
    try:
        copy = round_trip_value(value)
    except SerializationError:
        assert len(value) > 1
    else:
        assert list(copy) == list(value)


OPERATIONS = """
d.merge(d.head(2), how="outer")
d.groupby(d.columns[0], observed=True).last()
d.groupby(list(d.columns[:2]), observed=True).size().unstack()
d.set_index(list(d.columns[:2]))
d.reset_index()
d.T
d.describe()
d.iloc[::2]
d.iloc[1:, 1:]
d.iloc[:0]
d.dropna()
d.shift()
d.convert_dtypes()
d.convert_dtypes(dtype_backend="pyarrow")
d.astype(object)
d.assign(again=d.iloc[:, -1])
d.sort_values(d.columns[-1])
d.melt()
d[list(d.columns[::-1])]
pd.concat([d, d], keys=["a", "b"])
pd.concat([d, d], axis=1)
pd.crosstab(d.iloc[:, 0], d.iloc[:, 1], margins=True)
np.log(d.select_dtypes("float64")).diff()
""".strip().splitlines()
FINAL_OPERATIONS = [
    "d",
    "d.iloc[:, 0]",
    "d.iloc[0]",
    "d.index",
    "d.iloc[:, -1].array",
    "d.iloc[:, -1].to_numpy()",
    "d.dtypes",
]


def create_frame():
    rng = np.random.default_rng(0)
    columns = {"k": list("abc") * 4, "i": rng.integers(0, 3, 12), "c": pd.Categorical(list("uv") * 6)}
    columns |= {"t": pd.date_range("2020", periods=12, tz="UTC"), "m": pd.array([1, None] * 6)}
    return pd.DataFrame(columns | {"x": rng.random(12), "y": rng.random(12)})


def apply_operations(frame, steps):
    with warnings.catch_warnings(action="ignore"):
        for step in steps:
            try:
                frame = eval(step, {"d": frame, "pd": pd, "np": np})
            except Exception:
                assume(False)
    return frame


@settings(max_examples=120)
@given(st.lists(st.sampled_from(OPERATIONS), max_size=3), st.sampled_from(FINAL_OPERATIONS))
@example(["pd.concat([d, d], axis=1)", "d[list(d.columns[::-1])]", "d.convert_dtypes()"], "d")
def test_derived_pandas_value_round_trips_with_its_input(steps, final_operation):
    source = create_frame()
    source_fingerprint, value = (
        compute_fingerprint(source),
        apply_operations(source, [*steps, final_operation]),
    )
    assert compute_fingerprint(source) == source_fingerprint
    restore_inputs = {"d": round_trip_value(source)}
    copy = round_trip_values({"value": value}, {"d": source}, restore_inputs)["value"]
    assert (
        compute_fingerprint(copy)
        == compute_fingerprint(value)
        == compute_fingerprint(apply_operations(create_frame(), [*steps, final_operation]))
    )
    assert compute_fingerprint([restore_inputs["d"], copy]) == compute_fingerprint([source, value])
    assert_strictly_equal(copy, value)


VIEWS = ["a", "a.T", "a[1:]", "a[:-1]", "a[::2]", "a[::-1]", "a[..., 1:]", "a[None]", "a.ravel()", "a.copy()"]


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from(VIEWS)), min_size=1, max_size=5), st.integers(0, 2)
)
def test_restored_views_overlap_like_originals(steps, role):
    arrays = [np.arange(48.0).reshape(6, 8)]
    for source_index, step in steps:
        arrays.append(eval(step, {"a": arrays[source_index % len(arrays)]}))
    arrays_by_name = {f"a{index}": array for index, array in enumerate(arrays)}
    # `role` makes the base array an input (0), an output (1), or the value of no variable.
    base = {"a0": arrays_by_name.pop("a0")}
    inputs, restore_inputs = (base, {"a0": round_trip_value(arrays[0])}) if role == 0 else ({}, {})
    outputs = arrays_by_name | base if role == 1 else arrays_by_name
    restored = round_trip_values(outputs, inputs, restore_inputs) | restore_inputs
    originals = outputs | inputs
    for fill_value, name in enumerate(originals):
        originals[name][...] = restored[name][...] = -fill_value
        assert all(np.array_equal(restored[item], originals[item]) for item in originals)
