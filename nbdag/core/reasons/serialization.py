"""Reasons why a value cannot be fingerprinted, serialized or deserialized.

All but `UnserializableVariable` identify the offending object, and are formatted as noun phrases.
"""

from nbdag.core.reasons.base import Reason


class UnserializableVariable(Reason, tag="unserializable_variable"):
    variable_name: str  # The name is empty for a value that no variable is bound to, such as a return value.
    cause: Reason


class UnsupportedValue(Reason, tag="value_unsupported"):
    """A value that an integration refuses to pickle. `description` names it, such as "a live widget"."""

    description: str


class UnpicklableType(Reason, tag="value_unpicklable_type"):
    type_name: str


class PicklingFailed(Reason, tag="value_pickling_failed"):
    """The value's own pickling code raised an exception."""


class ExcessiveNesting(Reason, tag="value_excessive_nesting"):
    """Pickling exceeded the recursion limit."""


class Figure(Reason, tag="value_figure"):
    """A figure or one of its artists, which can be stored but has no stable fingerprint."""


class OpenFile(Reason, tag="value_open_file"):
    """A file or an archive that has not been closed."""


class BorrowedMemory(Reason, tag="value_borrowed_memory"):
    """A `memoryview`, or another object that may use the memory of a different object."""


class UserNamespace(Reason, tag="value_user_namespace"):
    """The module whose globals are the notebook's variables."""


class UnreproducibleSetOrder(Reason, tag="value_set_order"):
    """A set of numbers that would iterate in a different order after being stored and loaded."""


class AliasedArraySubclass(Reason, tag="value_aliased_array_subclass"):
    type_name: str


class UnknownIteratorLayout(Reason, tag="value_iterator_layout"):
    type_name: str


class AmbiguousIteratorPosition(Reason, tag="value_iterator_position"):
    type_name: str


class PartlyConsumedGroupBy(Reason, tag="value_partial_groupby"):
    """A partly consumed `itertools.groupby`. Rebuilding it would require calling the user's key function."""


class CurrentGroup(Reason, tag="value_current_group"):
    """The group that an `itertools.groupby` yielded last."""


class LossyPickle(Reason, tag="value_lossy_pickle"):
    """A loaded copy of the object differs from the original."""

    type_name: str


class HiddenNativeState(Reason, tag="value_hidden_native_state"):
    """A native object with state that only its getter methods show, and that its pickle may omit."""

    type_name: str


class HiddenSharing(Reason, tag="value_hidden_sharing"):
    """Two outputs share a mutable object, but the custom pickling code of one output omits that object.

    After loading, the outputs would no longer share the object.
    """

    type_name: str


class TooLargeToVerify(Reason, tag="value_too_large_to_verify"):
    """Checking that a loaded copy equals the original would take too long, relative to the task."""

    type_name: str


class CostlyFingerprint(Reason, tag="value_costly_fingerprint"):
    """A sample of the value shows that fingerprinting it would take too long, relative to the task."""


class ExcessiveObjectCount(Reason, tag="value_excessive_object_count"):
    object_limit: int


class FigureSharesMemory(Reason, tag="value_figure_shares_memory"):
    """A figure that holds an array which shares memory with the array of a variable."""
