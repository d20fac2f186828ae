import numpy as np

from nbdag.serialization.checkpoint import Checkpoint
from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.fingerprint_pickler import compute_snapshot


def test_checkpoint_of_many_small_arrays_reverts_only_the_mutated_ones():
    arrays = [np.arange(6.0) + index for index in range(50)]
    arrays += [np.zeros(3, "i1,f8"), np.zeros((2, 3)).T, np.arange(9)[2:5]]
    snapshot = compute_snapshot(arrays, None)
    checkpoint = Checkpoint([snapshot], None)
    arrays[3][0] = -1
    arrays[7].flags.writeable = False
    thread_digest_cache.clear()
    checkpoint.discard_unchanged_objects()
    assert list(map(id, checkpoint.mutable_objects)) == [id(arrays[3]), id(arrays[7])]
    checkpoint.revert_objects(lambda digests: [])
    assert compute_snapshot(arrays, None).digest == snapshot.digest


def test_bytearray_under_array_is_tracked_only_if_something_else_holds_it():
    private_array = np.frombuffer(bytearray(16))
    assert compute_snapshot(private_array, None).digest == compute_snapshot(np.zeros(2), None).digest
    buffer = bytearray(16)
    assert id(buffer) in map(id, compute_snapshot(np.frombuffer(buffer), None).mutable_objects)
