"""A slice of an Arrow array is stored and fingerprinted as if it were an array of its own."""

import pyarrow as pa
import pytest

from nbdag.serialization.fingerprints import compute_snapshot
from tests.support.sample_values import compute_fingerprint, round_trip_value


@pytest.mark.parametrize("data_type", [pa.string(), pa.large_string()], ids=str)
@pytest.mark.parametrize("start", [0, 3, 16])
@pytest.mark.parametrize("pattern", [["é", "", "word"], ["text", None, "a"], [""], [None]], ids=str)
def test_long_string_slice_equals_its_copy(data_type, start, pattern):
    array = pa.array([item and item * (index % 4) for index in range(60_000) for item in pattern], data_type)
    part = array.slice(start, 30_003)
    restored = round_trip_value(part)
    restored.validate(full=True)
    assert restored.equals(part)
    assert compute_fingerprint(part) == compute_fingerprint(restored)
    assert compute_fingerprint(part) == compute_fingerprint(pa.concat_arrays([part]))
    assert compute_snapshot(part, None).size_bytes < part.nbytes + 1000
