"""The base class of all reasons, and their encoding as plain data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, dataclass_transform

type EncodedReason = list[Any]

REASON_MODULES = (
    "data_access",
    "dispatch",
    "execution",
    "observation",
    "remote",
    "scheduling",
    "serialization",
    "storage",
)
REASON_TYPES: dict[str, type[Reason]] = {}  # The keys are tags.


class _FieldNames:
    """A class attribute that holds the names of the class's annotated fields.

    The names are read on first use, because evaluating the annotations of every reason slows down the import.
    """

    def __get__(self, _instance: object, owner: Any) -> tuple[str, ...]:
        if owner is Reason:  # Assigning `Reason.__match_args__` below would replace this descriptor.
            return ()
        owner.__match_args__ = field_names = tuple(owner.__annotations__)  # type: ignore[misc]
        return field_names


@dataclass_transform(frozen_default=True)
class Reason:
    """An immutable cause, such as why a task is stale or why its result cannot be stored.

    A subclass declares its arguments as annotated fields, which are passed by position. An argument is a
    string, a number, None, another reason, or a tuple of those. The `tag` and the order of the fields are
    part of the stored format; the names of the class and its fields are not.

    Subclasses are not real dataclasses, because generating methods for each would slow down the import.
    """

    tag: ClassVar[str]
    if TYPE_CHECKING:
        __match_args__: ClassVar[tuple[str, ...]]
    else:
        __match_args__ = _FieldNames()

    def __init_subclass__(cls, *, tag: str) -> None:
        # A class is defined a second time if an interrupt stopped the first import of its module.
        owner = REASON_TYPES.get(tag, cls)
        if (owner.__module__, owner.__name__) != (cls.__module__, cls.__name__):
            raise TypeError(f"the tag {tag!r} already belongs to {owner.__name__}")
        REASON_TYPES[tag] = cls
        cls.tag = tag

    def __init__(self, *arguments: object) -> None:
        vars(self).update(zip(self.__match_args__, arguments, strict=True))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"cannot assign {name!r}: a reason is immutable")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.tag, *vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"


class UnknownReason(Reason, tag="unknown"):
    """A stored reason that this release cannot decode, because a later release of nbdag wrote it."""

    stored_tag: str


def encode_reason(reason: Reason) -> EncodedReason:
    """Return `reason` as a list of its tag and its arguments, with nested reasons as nested lists."""
    return [reason.tag, *map(_encode_argument, vars(reason).values())]


def decode_reason(encoded: EncodedReason) -> Reason:
    """Invert `encode_reason`. Trailing arguments that a later release added are ignored."""
    tag, *arguments = encoded
    if tag not in REASON_TYPES:
        import_reason_modules()
    reason_type = REASON_TYPES.get(tag)
    if reason_type is None or len(arguments) < len(reason_type.__match_args__):
        return UnknownReason(tag)
    return reason_type(*map(_decode_argument, arguments[: len(reason_type.__match_args__)]))


def import_reason_modules() -> None:
    """Fill `REASON_TYPES` with every reason."""
    for name in REASON_MODULES:
        import_module(f"{__package__}.{name}")


def _encode_argument(argument: object) -> object:
    if isinstance(argument, Reason):
        return encode_reason(argument)
    return tuple(map(_encode_argument, argument)) if isinstance(argument, tuple) else argument


def _decode_argument(argument: object) -> object:
    if isinstance(argument, list):
        return decode_reason(argument)
    return tuple(map(_decode_argument, argument)) if isinstance(argument, tuple) else argument
