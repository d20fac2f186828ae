"""Fingerprint the parts of a value that has no fingerprint as a whole, such as a wrapper around a client."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from nbdag.core.module_classification import is_library_module_name
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot import Namespace
from nbdag.serialization.snapshot_cache import take_snapshot

# A base class from one of these modules adds no attribute to an instance.
STATELESS_BASE_MODULES = frozenset({"abc", "builtins", "collections.abc", "contextlib", "typing"})


def compute_partial_digest(value: object, user_namespace: Namespace | None) -> str:
    """Return a digest of the items and attributes of `value` that have a fingerprint, at any depth.

    Only built-in containers and instances of the user's classes are searched. The attributes of a library's
    object often differ in each process, so such an object contributes only the name of its class.
    """
    digests: list[str] = []
    visited_ids = {id(value)}
    pending = [value]
    for owner in pending:  # The loop appends to `pending`.
        digests.append(type(owner).__qualname__)
        for member in _list_members(owner):
            digests.append(digest := take_snapshot(member, user_namespace).digest or "")
            if not digest and id(member) not in visited_ids:
                visited_ids.add(id(member))
                pending.append(member)
    return compute_repr_digest(digests)


def _list_members(owner: Any) -> list[object]:
    members: list[object] = []
    cls = type(owner)
    if issubclass(cls, dict):
        members += _flatten_items(dict.items(owner))
    elif issubclass(cls, list | tuple):
        members += owner
    if cls is SimpleNamespace or _has_only_user_attributes(cls):
        # The state is a dict or None, or for a class with `__slots__`, a pair of those.
        state: Any = object.__getstate__(owner)
        members.append(cls)
        for attributes in state if type(state) is tuple else [state]:
            members += _flatten_items((attributes or {}).items())
    return members


def _flatten_items(items: Iterable[tuple[object, object]]) -> list[object]:
    return [member for item in items for member in item]


def _has_only_user_attributes(cls: type) -> bool:
    return not is_library_module_name(cls.__module__) and all(
        base.__module__ in STATELESS_BASE_MODULES or not is_library_module_name(base.__module__)
        for base in cls.__mro__
    )
