"""The fingerprint of a NumPy array depends on its elements, and not on uninitialized memory."""

import numpy as np

from nbdag.serialization.fingerprints import compute_snapshot


def test_fingerprint_of_records_covers_every_field_and_no_padding():
    dtype = np.dtype([("flag", "?"), ("pair", "u2", 2), ("value", "f8"), ("last", "i1")], align=True)
    expected = compute_snapshot(np.zeros(2, dtype), None).digest
    for offset in range(dtype.itemsize, 2 * dtype.itemsize):
        records = np.zeros(2, dtype)
        records.view("u1")[offset] = 1
        is_padding = all(not records[name].any() for name in dtype.names)
        assert (compute_snapshot(records, None).digest == expected) == is_padding
