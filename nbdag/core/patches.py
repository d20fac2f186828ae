"""The one mechanism for replacing, and later restoring, an attribute that another package owns."""

from collections.abc import MutableMapping
from typing import Any, Self

_ABSENT = object()


class PatchSet:
    """Patches that are undone together, by `restore` or at the end of a `with` block.

    If other code has assigned a patched attribute or item since it was patched, `restore` keeps that value,
    so that restoring never discards an assignment that a task made. For a permanent patch, never call
    `restore`.
    """

    __slots__ = ("_attribute_patches", "_item_patches")

    def __init__(self) -> None:
        # Each entry holds the owner, the name, the previous value or `_ABSENT`, and the replacement.
        self._attribute_patches: list[tuple[object, str, object, object]] = []
        self._item_patches: list[tuple[MutableMapping[Any, Any], object, object, object]] = []

    def __bool__(self) -> bool:
        return bool(self._attribute_patches or self._item_patches)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.restore()

    def set_attribute(self, owner: object, name: str, replacement: object) -> None:
        """Set `name` in the `__dict__` of `owner`. An inherited attribute is shadowed until `restore`."""
        previous = vars(owner).get(name, _ABSENT)
        setattr(owner, name, replacement)
        self._attribute_patches.append((owner, name, previous, replacement))

    def set_item[Key](self, mapping: MutableMapping[Key, Any], key: Key, replacement: object) -> None:
        """Set `key` in `mapping`, such as a namespace or `sys.modules`."""
        previous = mapping.get(key, _ABSENT)
        mapping[key] = replacement
        self._item_patches.append((mapping, key, previous, replacement))

    def restore(self) -> None:
        """Undo the patches that are still in effect, the latest first. The set can then be reused."""
        while self._item_patches:
            mapping, key, previous, replacement = self._item_patches.pop()
            if mapping.get(key, _ABSENT) is not replacement:
                continue
            if previous is _ABSENT:
                del mapping[key]
            else:
                mapping[key] = previous
        while self._attribute_patches:
            owner, name, previous, replacement = self._attribute_patches.pop()
            if vars(owner).get(name, _ABSENT) is not replacement:
                continue
            if previous is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, previous)
