"""Registers NumPy's values other than arrays: dtypes, `nan`, random generators and file handles."""

from typing import Any, NoReturn

import numpy as np

from nbdag.integrations import REDUCERS, ROUND_TRIP_SAFE_PACKAGES, STATE_OVERWRITERS, UnpicklableValueError
from nbdag.serialization.closed_handles import reduce_by_reopening
from nbdag.serialization.extension_points import BUFFER_ADDRESS_GETTERS, CANONICAL_NANS, INTERNING_PREDICATES
from nbdag.serialization.object_state import copy_pickle_state
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import CANONICAL_NAN_TAG, register_tags


def _get_buffer_address(buffer: memoryview) -> int:
    address: int = np.frombuffer(buffer, "u1").__array_interface__["data"][0]
    return address


def _has_no_metadata(dtype: Any) -> bool:
    return not dtype.metadata


def _holds_random_state(cls: type) -> bool:
    """Return True for `RandomState`, and for bit generators such as `PCG64`.

    `Generator` is excluded, because its state is held by its bit generator.
    """
    return (
        cls.__module__.startswith("numpy.random")
        and hasattr(cls, "__setstate__")
        and "Generator" not in cls.__name__
        and "SeedSequence" not in cls.__name__
    )


def _reduce_npz_file(archive: Any) -> Reduction | None:
    return reduce_by_reopening(archive.fid, "numpy", "load", allow_pickle=archive.allow_pickle)


def _reject_memory_map(_array: object) -> NoReturn:
    raise UnpicklableValueError("a file mapped into memory")


BUFFER_ADDRESS_GETTERS.register("numpy", _get_buffer_address)
CANONICAL_NANS.register("numpy", np.nan)
# Equal dtypes are pickled as one object. Otherwise a fingerprint would depend on whether two equal dtypes are
# identical, which can change when a value is stored and loaded.
INTERNING_PREDICATES.register(
    np.dtype, _has_no_metadata, predicate=lambda cls: cls.__module__ == "numpy.dtypes"
)
REDUCERS.register("numpy.memmap", _reject_memory_map)
REDUCERS.register("numpy.NpzFile", _reduce_npz_file, inherited=False)
ROUND_TRIP_SAFE_PACKAGES.register("numpy", True)
STATE_OVERWRITERS.register("numpy.*", copy_pickle_state, predicate=_holds_random_state)
register_tags({CANONICAL_NAN_TAG: np.nan})
