"""Finds the secrets in a named Python value, without calling any of the value's own code."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from nbdag.core.object_identity import get_object_id
from nbdag.core.secrets.literals import find_secrets_in_text
from nbdag.core.secrets.rules import NameKind, classify_name, is_descriptor_name, is_secret_string

# Secrets are usually held in small, shallow configuration objects. These limits keep the traversal of bulk
# data cheap.
MAX_VISITED_ITEMS = 300
MAX_SEQUENCE_ITEMS = 16
MAX_STRING_CHARACTERS = 8192
MAX_INSPECTED_CHARACTERS = 4096  # This limit applies to all strings in one value together.
MAX_NAME_CHARACTERS = 80
MIN_SECRET_INTEGER = 1000
MAX_SECRET_INTEGER = 1 << 256
NON_SECRET_TYPES = frozenset({type(None), bool, float, complex, FunctionType, ModuleType, type})

type _Item = tuple[str, NameKind, Any]


def is_secret(name: str, value: object) -> bool:
    """Return whether `value`, bound to `name`, is a secret or contains one."""
    return any(iter_secrets(name, value, is_parameter=True))


def is_secret_integer(name: str, value: int) -> bool:
    """Equivalent to `any(iter_secrets(name, value))`, without the cost of a traversal."""
    return MIN_SECRET_INTEGER <= value < MAX_SECRET_INTEGER and classify_name(name) is NameKind.SECRET


def iter_secrets(name: str, value: object, *, is_parameter: bool = False) -> Iterator[str]:
    """Yield the secrets in `value`, breadth first.

    If `is_parameter` is true, the size limits do not apply, and a value whose `name` is `token` is a secret
    even if that value is an ordinary word.
    """
    kind = NameKind.SECRET if is_parameter and name == "token" else classify_name(name)
    if type(value) is int and kind is not NameKind.SECRET:
        return
    queue: deque[_Item] = deque([(name, kind, value)])
    visited_ids: set[int] = set()
    item_budget, character_budget = MAX_VISITED_ITEMS, MAX_INSPECTED_CHARACTERS
    while queue:
        name, kind, item = queue.popleft()
        item_type: Any = type(item)
        if item_type in NON_SECRET_TYPES:
            continue
        if item_type is int:
            if kind is NameKind.SECRET and MIN_SECRET_INTEGER <= item < MAX_SECRET_INTEGER:
                yield str(item)
        elif item_type is bytes or issubclass(item_type, str):
            if len(item) > MAX_STRING_CHARACTERS and not is_parameter:
                continue
            text = item.decode(errors="surrogateescape") if item_type is bytes else str.__str__(item)
            if is_secret_string(kind, text):
                yield text
            if character_budget > 0 or is_parameter:
                character_budget -= len(text)
                yield from (text[start:end] for start, end, _ in find_secrets_in_text(text))
        elif (item_budget > 0 or is_parameter) and get_object_id(item) not in visited_ids:
            visited_ids.add(get_object_id(item))
            children = _list_children(name, kind, item, None if is_parameter else item_budget)
            item_budget -= len(children)
            queue += filter(None, children)


def _list_children(name: str, kind: NameKind, value: Any, limit: int | None) -> list[_Item | None]:
    """Return the first `limit` fields of `value`, or the first `MAX_SEQUENCE_ITEMS` of a sequence or set.

    If `limit` is None, all are returned. Each child is (name, kind, value), except that a field whose type is
    in `NON_SECRET_TYPES` is listed as None.
    """
    value_type = type(value)
    fields: Iterable[tuple[object, object]]
    if issubclass(value_type, dict):
        fields = dict.items(value)
    elif issubclass(value_type, tuple) and hasattr(value_type, "_fields"):
        fields = zip(value_type._fields, tuple.__iter__(value), strict=False)
    elif value_type is tuple and len(value) == 2 and name.lower().endswith(("auth", "credentials", "creds")):
        fields = zip(("user", "password"), value, strict=True)
    elif value_type in (list, tuple, set, frozenset):
        return [(name, kind, item) for item in list(islice(value, limit and MAX_SEQUENCE_ITEMS))]
    else:
        # An object's attributes do not inherit the `kind` of its name. A library's client object often has a
        # name such as `credentials`, but most of its attributes are not secrets.
        fields, kind = _iter_attributes(value), NameKind.ORDINARY
    return [
        None if type(item) in NON_SECRET_TYPES else _classify_field(key, item, kind)
        for key, item in list(islice(fields, limit))
    ]


def _classify_field(key: object, value: object, parent_kind: NameKind) -> _Item:
    name = key if type(key) is str and len(key) <= MAX_NAME_CHARACTERS else ""
    kind = classify_name(name)
    if kind is not NameKind.SECRET and parent_kind is NameKind.SECRET and not is_descriptor_name(name):
        kind = parent_kind
    return name, kind, value


def _iter_attributes(value: object) -> Iterator[tuple[object, object]]:
    """Yield the attributes in the `__dict__` and the slots of `value`. No property is evaluated."""
    value_type: Any = type(value)
    for name, descriptor in _list_attribute_descriptors(value_type):
        # A native proxy may have no dictionary, and a slot may be unset or belong to another class.
        with suppress(AttributeError, TypeError):
            attribute = descriptor.__get__(value)
            yield from list(dict.items(attribute)) if name == "__dict__" else [(name, attribute)]


@lru_cache(maxsize=1024)
def _list_attribute_descriptors(cls: type) -> list[tuple[str, Any]]:
    """Return the descriptors of the `__dict__` and the slots of the instances of `cls`, with their names."""
    if issubclass(cls, type | ModuleType):
        return []
    descriptors: list[tuple[str, Any]] = []
    for namespace in map(vars, cls.__mro__):
        if type(descriptor := namespace.get("__dict__")) in (GetSetDescriptorType, MemberDescriptorType):
            descriptors.append(("__dict__", descriptor))
        if "__slots__" in namespace:
            descriptors += [item for item in list(namespace.items()) if type(item[1]) is MemberDescriptorType]
    return descriptors
