"""Library-neutral predicates for arrays and data frames."""

from typing import Any

from nbdag.serialization.extension_points import ARRAY_REDUCERS, VALUE_KINDS, ValueKind


def is_array(value: object) -> bool:
    value_type: Any = type(value)
    return ARRAY_REDUCERS.find(value_type) is not None


def is_array_backed_frame(value: object) -> bool:
    """Return whether `value` is a copy-on-write table, column or index whose data are arrays."""
    value_type: Any = type(value)
    return VALUE_KINDS.find(value_type) is ValueKind.ARRAY_BACKED_FRAME


def is_self_contained_frame(value: object) -> bool:
    """Return whether `value` is a table or a column that cannot be mutated through an array's view of it."""
    value_type: Any = type(value)
    return VALUE_KINDS.find(value_type) is ValueKind.SELF_CONTAINED_FRAME


def is_array_or_frame(value: object) -> bool:
    return is_array(value) or is_array_backed_frame(value) or is_self_contained_frame(value)
