"""Pickles a closed HDF5 file as a closed in-memory file."""

import io
from typing import Any

from nbdag.core.reasons.serialization import OpenFile
from nbdag.integrations import REDUCERS, UnpicklableValueError
from nbdag.serialization.reconstructors import close_handle
from nbdag.serialization.reduction import Reduction, ReductionProxy


def _reduce_closed_file(file: Any) -> Reduction:
    if file:  # An open file is truthy.
        raise UnpicklableValueError(OpenFile())
    in_memory_file = ReductionProxy(type(file), (ReductionProxy(io.BytesIO, ()), "w"))
    return close_handle, (in_memory_file, "close")


REDUCERS.register("h5py.File", _reduce_closed_file, inherited=False)
