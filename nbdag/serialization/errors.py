"""The exceptions of fingerprinting and serialization."""

from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.module_classification import get_mro_names, is_library_module_name
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.error import ReasonError
from nbdag.core.reasons.serialization import (
    ExcessiveNesting,
    PicklingFailed,
    UnpicklableType,
    UnserializableVariable,
    UnsupportedValue,
)

INTERNAL_TYPE_PATTERN = compile_lazily(r"(^|\.)_|^weakref\.|^PyCapsule")


class UnpicklableValueError(ReasonError):
    """Raised by a reducer when a copy of the value would not behave like the original.

    `reason` is a `Reason`, or an integration's noun phrase such as "a lazy scan of files". `owner` is None,
    or a mutable object that contains the value, such as the figure of a Matplotlib artist. `compute_snapshot`
    appends `owner` to `mutable_objects`, so that two values with the same `owner` count as aliased.
    """

    def __init__(self, reason: Reason | str, owner: object = None) -> None:
        super().__init__(UnsupportedValue(reason) if isinstance(reason, str) else reason)
        self.owner = owner


class SharedObjectError(Exception):
    """Pickling a large container or a figure in one separate call would duplicate an object inside it.

    Another variable or another part of the value also refers to that object, and would load its own copy. The
    caller catches this error and pickles the value again with a lower `BulkMode`.
    """


class SerializationError(ReasonError):
    """The value of `variable_name` cannot be serialized.

    The reason omits `variable_name` if it is an internal label such as `<body>` instead of an identifier.
    """

    def __init__(self, variable_name: str, cause: Reason) -> None:
        super().__init__(UnserializableVariable(variable_name if variable_name.isidentifier() else "", cause))
        self.variable_name = variable_name
        self.cause = cause


def classify_pickling_error(error: Exception, value: object) -> Reason:
    """Return the reason that identifies the object in `value` whose pickling raised `error`.

    A private type or a weak reference means nothing to the user, so the reason then names the type of `value`
    instead.
    """
    if isinstance(error, UnpicklableValueError):
        return error.reason
    if isinstance(error, RecursionError):
        return ExcessiveNesting()
    prefix, *segments = str(error).split("'")  # The message has the form "cannot pickle 'generator' object".
    names_type = isinstance(error, TypeError) and prefix == "cannot pickle " and len(segments) > 1
    if names_type and not INTERNAL_TYPE_PATTERN.search(segments[0]):
        return UnpicklableType(segments[0])
    package, type_name = get_mro_names(type(value))[0]
    if package == "builtins":
        return PicklingFailed()
    return UnpicklableType(
        f"{package}.{type_name}" if is_library_module_name(type(value).__module__) else type_name
    )
