"""The comparison of a value with its copy covers the public fields of native classes."""

import pickle

import xxhash

from nbdag.serialization.structural_comparison import StructureComparator


def test_native_field_that_differs_is_detected():
    def is_equivalent(original, copy):
        return StructureComparator(1000, pickle.dumps).is_equivalent(original, copy)

    assert is_equivalent(xxhash.xxh64(seed=1), xxhash.xxh64(seed=1))
    assert not is_equivalent(xxhash.xxh64(seed=1), xxhash.xxh64(seed=2))
