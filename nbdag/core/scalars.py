"""The scalars that the history records and that runs are compared by."""

from contextlib import suppress
from typing import Any

type Scalar = bool | int | float | str | None

MAX_TEXT_LENGTH = 200
MAX_INTEGER_BITS = 256


def convert_to_scalar(value: Any) -> Scalar:
    """Return `value` as a number, a boolean or a short string, or None if it is none of those.

    A NumPy scalar or a zero-dimensional array or tensor is first converted with its method `item`.
    """
    value_type = type(value)
    if value_type is not int and hasattr(value_type, "ndim") and hasattr(value_type, "item"):
        with suppress(Exception):  # the value's own code may raise anything
            value = value.item() if value.ndim == 0 else None
        value_type = type(value)
    if value_type is int:
        is_recordable = value.bit_length() <= MAX_INTEGER_BITS
    elif value_type is str:
        is_recordable = len(value) <= MAX_TEXT_LENGTH
    else:
        is_recordable = value_type is float or value_type is bool
    return value if is_recordable else None
