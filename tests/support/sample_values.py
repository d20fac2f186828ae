"""Sample values, as expressions that any process can evaluate, and a strict equality assertion."""

import collections
import datetime
import decimal
import fractions
import io
import pathlib
import re
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.payloads import deserialize_values, serialize_values
from nbdag.serialization.snapshot_cache import take_snapshot

# `n` is a length, so that each value has a small and a large form. No two values are equal.
VALUE_EXPRESSIONS = """
[None, True, 1, 1.0, -0.0, 1j, "é\\udc80", b"\\0", 10**5000, float("nan"), ..., range(n), slice(1, n)]
{"b": 1, "a": n}
{"a": n, "b": 1}
{f"k{i}" for i in range(n)}
frozenset((f"k{i}", i) for i in range(n))
{frozenset({"a", "b", "c", str(i)}) for i in range(min(n, 100))}
set(range(0, 8 * n, 8))
tuple(range(n))
list(range(n))
[float(i) for i in range(n)]
[np.float64(i) for i in range(n)]
[(i, str(i)) for i in range(n)]
[{"id": i, "name": f"n{i % 7}", "tags": [i, None], "at": (0.5, b"x")} for i in range(n)]
[{"id": i, "on": datetime.date(2020, 1, 1 + i % 9)} for i in range(min(n, 2000))]
{str(i): [i] * 2 for i in range(n)}
"x" * n
b"x" * n
bytearray(n)
collections.OrderedDict(b=n, a=2)
collections.defaultdict(list, a=[n])
collections.Counter(map(str, range(n)))
collections.deque(range(n), maxlen=n + 1)
[decimal.Decimal("1.10"), fractions.Fraction(n, 3), uuid.UUID(int=n), pathlib.PurePosixPath("a/b")]
datetime.datetime(2021, 10, 31, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
re.compile("a+", re.I)
io.StringIO("a" * n)
np.arange(n)
np.arange(n, dtype="i4")
np.arange(n, dtype=">i8")
np.arange(n).astype("M8[s]")
np.arange(n).astype("m8[ms]")
np.arange(n).astype("U6")
np.arange(n).astype(np.dtypes.StringDType())
np.arange(n).astype(object)
np.array([f"s{i % 5}" for i in range(n)], object)
np.array([f"s{i}" if i % 3 else None for i in range(n)], object)
np.array([[1, 2], [3], {"a": n}], object)
np.arange(2 * n).reshape(2, n)
np.asfortranarray(np.arange(2.0 * n).reshape(2, n))
np.arange(6 * n).reshape(2, 3, n).transpose(1, 0, 2)
np.arange(3 * n)[::-3]
np.broadcast_to(np.arange(n), (2, n))
np.frombuffer(bytes(n), "u1")
np.zeros(n, [("a", "i1"), ("b", "f8", 2)])
np.zeros(n, np.dtype([("a", "i1"), ("b", "f8")], align=True))
np.array([(1, "a")] * 3, [("a", "i4"), ("b", "O")])
np.rec.fromarrays([np.arange(n)], names="a")
np.ma.masked_less(np.arange(n), 2)
np.array(1.5)
np.empty((0, n))
[np.float32(1.5), np.int8(3), np.bool_(True), np.str_("a"), np.datetime64("2020-01")]
np.random.default_rng(n)
np.random.RandomState(n)
pd.DataFrame()
pd.DataFrame({"a": np.arange(n), "b": np.arange(n) / 2, "c": True, "d": np.arange(n) / 3})
pd.DataFrame({"a": np.arange(n), "b": np.arange(n) / 2}, copy=False)
pd.DataFrame(np.arange(3.0 * n).reshape(n, 3), columns=["a", "a", 1])
pd.DataFrame(np.arange(4.0 * n).reshape(2 * n, 2)).iloc[1:n]
pd.DataFrame({"a": [f"s{i % 9}" for i in range(n)], "b": "x"})
pd.DataFrame({"a": [f"s{i % 9}" if i % 4 else None for i in range(n)], "b": "x"}, dtype=object)
pd.DataFrame({"a": pd.Series([f"s{i}" for i in range(n)], dtype=object)})
pd.DataFrame({"a": [[i] for i in range(n)]})
pd.DataFrame({"a": pd.Series(["x", "yy", "zzz"]).array.take(np.arange(n) % 3)}, copy=False)
pd.DataFrame({"a": range(n)}).set_flags(allows_duplicate_labels=False)
pd.DataFrame({"a": range(n), "b": "x", "c": 1.5}).set_index(["a", "b"])
pd.DataFrame({"a": np.arange(n) % 3, "b": np.arange(n) % 2, "c": 1.5}).pivot_table(["c"], "a", "b")
pd.DataFrame({"a": np.arange(n) % 3, "b": 1.5}).groupby("a")
with_attrs(pd.DataFrame({"a": range(n)}), unit="kg", sources={"b", "a", "c"})
with_attrs(pd.Series(range(n)), unit=["kg"])
pd.Series(range(n), name=("a", 1))
pd.Series(pd.Categorical.from_codes(np.arange(n) % 3 - 1, ["z", "a", "unused"], ordered=True))
pd.Series(pd.Categorical.from_codes(np.arange(n) % 3 - 1, ["z", "a", "unused"]))
pd.Series(pd.cut(np.arange(n), 3))
pd.Series(pd.date_range("2021-03-27", periods=n, freq="h", tz="Europe/Berlin"))
pd.Series(pd.date_range("2021-03-27", periods=n, freq="h", unit="s"))
pd.Series(1.5, pd.date_range("2021-03-27", periods=n, freq="h", tz="UTC", name="at"))
pd.Series(1.5, pd.bdate_range("2021-03-27", periods=9))
pd.Series(1.5, pd.period_range("2021-03", periods=n, freq="D"))
pd.Series(pd.to_timedelta(np.arange(n), "s"))
pd.Series([1, None] * n, dtype="Int16")
pd.Series([True, None] * n, dtype="boolean")
pd.Series(["a", None] * n, dtype="string[python]")
pd.Series(["a", None] * n, dtype="string[pyarrow]")
pd.Series(["a", "bb", None] * n, dtype="string[pyarrow]")[1:n]
pd.Series([1.5, None] * n, dtype="float64[pyarrow]")
pd.Series([0, 0, 1.5] * n, dtype=pd.SparseDtype(float, 0))
pd.array([1, None] * n, "Int64")
pd.Categorical(["a", "b"] * n)
pd.RangeIndex(2, 3 * n, 3, name="r")
pd.interval_range(0, n, closed="left")
pd.MultiIndex.from_product([["a", "b"], range(n)], names=["x", None])
[pd.Timestamp("2020-01-01", tz="Asia/Tokyo"), pd.NaT, pd.NA, pd.Period("2020Q1"), pd.offsets.MonthEnd(n)]
pa.table({"a": np.arange(n), "b": ["x", None] * (n // 2)}, metadata={"k": "v"})
pa.table({"a": np.arange(3 * n), "b": ["x", None, "yy"] * n}).slice(1, n)
pa.chunked_array([[1, None], list(range(n))])
pa.array([[1], None, []] * n)
pa.array(["a", "b"] * n).dictionary_encode()
pa.record_batch({"t": pa.array(range(n), pa.timestamp("ms", "UTC"))})
pl.DataFrame({"a": np.arange(n), "b": ["x", None] * (n // 2), "c": [[1.5]] * n})
pl.DataFrame({"a": [f"a long string, number {i}" for i in range(2 * n)]}).filter(pl.int_range(2 * n) % 2 == 1)
pl.concat([pl.DataFrame({"a": range(n)})] * 2, rechunk=False)
pl.DataFrame({"a": ["z", "a"] * n}, {"a": pl.Categorical})
pl.DataFrame({"a": ["z", "a"] * n}, {"a": pl.Enum(["z", "a", "unused"])})
pl.DataFrame({"a": range(n)}).select(pl.col("a").cast(pl.Datetime("ms", "Asia/Tokyo")), s=pl.struct("a"))
pl.DataFrame({"a": range(n)}).select(d=pl.col("a").cast(pl.Decimal(12, 2)), z=None)
pl.Series(range(n), dtype=pl.Int128).to_frame()
pl.Series("s", np.arange(n), pl.UInt32)
pl.DataFrame()
sparse.random(n, 9, 0.3, "csr", random_state=0)
sparse.coo_array(sparse.random(n, 9, 0.3, random_state=0))
sparse.eye(n, format="csc", dtype="f4")
sparse.eye(min(n, 100), format="lil")
""".strip().splitlines()

EXPRESSION_MODULES = collections, datetime, decimal, fractions, io, pathlib, re, uuid, zoneinfo


def with_attrs(frame, **attrs):
    frame.attrs.update(attrs)
    return frame


def evaluate_expression(source, n):
    names = {"np": np, "pd": pd, "pa": pa, "pl": pl, "sparse": sparse, "with_attrs": with_attrs, "n": n}
    return eval(source, names | {module.__name__: module for module in EXPRESSION_MODULES})


def compute_fingerprint(value, user_namespace=None):
    thread_digest_cache.clear()
    return take_snapshot(value, user_namespace).digest


def round_trip_values(values, inputs=None, restore_inputs=None, user_namespace=None):
    """Serialize `values` against `inputs`, and deserialize them against the equal `restore_inputs`."""

    def take_snapshots(values_by_name):
        return {name: take_snapshot(value, user_namespace) for name, value in (values_by_name or {}).items()}

    thread_digest_cache.clear()
    serialized_values, blobs = serialize_values(
        take_snapshots(values), take_snapshots(inputs), user_namespace
    )
    stored_blobs = {digest: bytes(blob) for digest, blob in blobs.items()}
    thread_digest_cache.clear()
    return deserialize_values(
        serialized_values,
        lambda digests: [memoryview(bytearray(stored_blobs[digest])) for digest in digests],
        take_snapshots(restore_inputs),
        user_namespace,
    )


def round_trip_value(value):
    return round_trip_values({"value": value})["value"]


def assert_strictly_equal(actual, expected):
    """Assert equality in type, in order and in every detail that the value's own library compares."""
    assert type(actual) is type(expected)
    if isinstance(expected, pd.DataFrame | pd.Series):
        check = pd.testing.assert_frame_equal if expected.ndim == 2 else pd.testing.assert_series_equal
        check(actual, expected, check_exact=True, check_index_type=True)
        assert actual.attrs == expected.attrs
    elif isinstance(expected, pd.Index):
        pd.testing.assert_index_equal(actual, expected, exact=True)
    elif isinstance(expected, pd.api.extensions.ExtensionArray):
        pd.testing.assert_extension_array_equal(actual, expected)
    elif isinstance(expected, pd.api.typing.DataFrameGroupBy):
        assert_strictly_equal(actual.sum(), expected.sum())
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape, actual.flags.writeable) == (
            expected.dtype,
            expected.shape,
            expected.flags.writeable,
        )
        assert not expected.flags.forc or actual.flags.f_contiguous == expected.flags.f_contiguous
        assert repr(actual.tolist()) == repr(expected.tolist())
    elif isinstance(expected, pl.DataFrame | pl.Series):
        assert actual.equals(expected) and pl.DataFrame(actual).schema == pl.DataFrame(expected).schema
    elif isinstance(expected, pa.Table | pa.RecordBatch):
        assert actual.equals(expected, check_metadata=True)
    elif sparse.issparse(expected):
        assert (actual.dtype, actual.shape, (actual != expected).nnz) == (expected.dtype, expected.shape, 0)
    elif isinstance(expected, np.random.Generator | np.random.RandomState):
        assert actual.bytes(9) == expected.bytes(9)
    elif isinstance(expected, io.StringIO):
        assert actual.read() == expected.read()
    elif isinstance(expected, set | frozenset | int | pa.Array | pa.ChunkedArray):
        assert actual == expected
    elif isinstance(expected, list) and len(expected) < 20:
        for pair in zip(actual, expected, strict=True):
            assert_strictly_equal(*pair)
    else:
        assert repr(actual) == repr(expected)
