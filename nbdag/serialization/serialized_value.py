"""The serialized form of one or more variables."""

from collections.abc import Callable, Sequence
from typing import IO, NamedTuple

from nbdag.serialization.unpickler import ValueUnpickler


class SerializedValue(NamedTuple):
    """The pickle of one variable's value, or of a tuple of the values of several variables."""

    names: tuple[str, ...]
    pickle_bytes: bytes
    blob_digests: Sequence[str] = ()
    referenced_inputs: Sequence[str] = ()  # The pickle refers to objects of these inputs.
    is_small_scalar: bool = False  # Loading a small scalar runs no code.
    # `make_unpickler` is not stored. Only values from storage format 1 use another unpickler than the
    # default.
    make_unpickler: Callable[[IO[bytes]], ValueUnpickler] = ValueUnpickler
