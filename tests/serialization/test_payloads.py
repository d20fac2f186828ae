"""Values survive a round trip exactly, and a fingerprint depends only on the value."""

import json
import os
import subprocess
import sys
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from nbdag.serialization.payloads import SerializationError
from nbdag.serialization.snapshot_cache import take_snapshot
from tests.support.sample_values import (
    VALUE_EXPRESSIONS,
    assert_strictly_equal,
    compute_fingerprint,
    evaluate_expression,
    round_trip_value,
)

SMALL = 6
LARGE = 10_000  # At this length, buffers become blobs and containers are pickled in bulk.
READ_EXPRESSIONS = (
    "str(v)",
    "v.describe()",
    "v.max()",
    "v.loc[v.index[0]]",
    "v.index.values, v.index.is_unique",
    "v.T",
    "v.to_pandas()",
    "v.isna()",
    "v.groups",
    "v.has_sorted_indices",
    "v.fill_value",
)


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("source", VALUE_EXPRESSIONS)
def test_round_trip_preserves_value_and_fingerprint(source, n):
    value = evaluate_expression(source, n)
    copy = round_trip_value(value)
    assert compute_fingerprint(copy) == compute_fingerprint(value) is not None
    assert_strictly_equal(copy, value)


@pytest.mark.parametrize(
    "source", [source for source in VALUE_EXPRESSIONS if "coo_array" not in source]
)  # reading a `coo_array` sorts its entries
def test_reading_value_keeps_fingerprint(source):
    value = evaluate_expression(source, SMALL)
    original_fingerprint = compute_fingerprint(value)
    for read in READ_EXPRESSIONS:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            eval(read, {"v": value})
    assert compute_fingerprint(value) == original_fingerprint


def test_fingerprints_differ_between_values_but_not_processes(pytestconfig):
    expression = (
        "[compute_fingerprint(evaluate_expression(source, n))"
        f" for n in ({SMALL}, {LARGE}) for source in VALUE_EXPRESSIONS]"
    )
    code = f"import json; from tests.support.sample_values import *; print(json.dumps({expression}))"
    env = os.environ | {"PYTHONHASHSEED": "12345", "POLARS_MAX_THREADS": "1"}
    child_fingerprints = json.loads(
        subprocess.check_output([sys.executable, "-c", code], cwd=pytestconfig.rootpath, env=env)
    )
    fingerprints = eval(expression)
    assert [
        source
        for source, a, b in zip(VALUE_EXPRESSIONS * 2, fingerprints, child_fingerprints, strict=True)
        if a != b
    ] == []
    assert len(set(fingerprints[: len(VALUE_EXPRESSIONS)])) == len(VALUE_EXPRESSIONS)


@pytest.mark.parametrize("dtype", ["f8", "M8[s]", "category", object, "Int64", "string"])
def test_restored_frame_is_writable_and_independent_of_equal_frame(dtype):
    column = pd.Series(np.arange(LARGE * 10) % 2).astype(dtype)
    first, second = round_trip_value([pd.DataFrame({"a": column.copy()}), pd.DataFrame({"a": column.copy()})])
    first.loc[first.index % 2 == 0, "a"] = column[1]
    assert (first["a"] == column[1]).all()
    assert_strictly_equal(second, pd.DataFrame({"a": column}))


def test_fingerprint_detects_one_changed_string_in_long_array():
    strings = np.array([f"s{i}" for i in range(LARGE)], object)
    original_fingerprint = compute_fingerprint(strings)
    for replacement in "s0\0", None, float("nan"), 0, False, ["s0"]:
        strings[0] = replacement
        assert compute_fingerprint(strings) != original_fingerprint
        assert_strictly_equal(round_trip_value(strings), strings)
    strings[0] = "".join(["s", "0"])
    assert compute_fingerprint(strings) == original_fingerprint


def test_round_trip_preserves_user_attributes_of_frame():
    frame = pd.DataFrame({"a": [1]})
    frame.source = "sales.csv"
    assert round_trip_value(frame).source == "sales.csv"


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(3, random_state=0),
        make_pipeline(FunctionTransformer(np.tanh), StandardScaler(), LogisticRegression()),
        GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimator_keeps_fingerprint_after_round_trip_and_prediction(estimator):
    x = np.random.default_rng(0).random((60, 3))
    original_fingerprint = compute_fingerprint(estimator.fit(x, x[:, 0] > 0.5))
    copy = round_trip_value(estimator)
    assert (copy.predict_proba(x) == estimator.predict_proba(x)).all()
    assert compute_fingerprint(copy) == compute_fingerprint(estimator) == original_fingerprint


def test_list_of_one_repeated_string_stores_string_once():
    assert take_snapshot(["x" * 10_000] * 1000, None).size_bytes < 20_000


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("(i for i in [1])", "a generator"),
        ("[open(__import__('os').devnull)]", "an open file"),
        ("{'data': np.memmap('mapped', mode='w+', shape=3)}", "a file mapped into memory"),
        (
            "frozenset(np.random.default_rng(0).integers(10**6, size=5000).tolist())",
            "a set of numbers whose order",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_serialization_error_names_variable_and_cause(source, cause):
    with pytest.raises(SerializationError, match=f"`value` holds {cause}"):
        round_trip_value(evaluate_expression(source, 0))
