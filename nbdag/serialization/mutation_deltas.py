"""In-place mutations in a form that can be stored and replayed.

A delta updates the mutated objects themselves, so every alias, view and container observes the mutation. A
delta holds only new content, because the object's unchanged content may be large or may be a secret from a
plain cell. Replay can be inexact, so the caller of `apply_delta` verifies the fingerprint afterwards.
"""

from itertools import compress, count
from operator import is_not
from typing import Any

from nbdag.core.object_identity import get_object_id
from nbdag.serialization.object_state import (
    ObjectState,
    get_object_state,
    has_opaque_state,
    set_object_states,
)

MutationDelta = list[tuple[Any, Any]]  # Each object is paired with its `compute_object_delta` result.
# The segments concatenate to a container's new items. A range selects previous items by index, and a list
# holds added items: appending `c` to `[a, b]` gives `[range(0, 2), [c]]`.
ItemSegments = list[range | list[Any]]


class PickledByValue:
    """A wrapper that makes `opaque_object` pickle as a copy, even if the object is part of an input."""

    __slots__ = ("opaque_object",)

    def __init__(self, opaque_object: Any) -> None:
        self.opaque_object = opaque_object


def compute_object_delta(value: Any, previous_state: Any) -> Any:
    """Return the edit that turns `previous_state` into the current state of `value`.

    If `has_opaque_state(value)` is true, the edit is a whole copy of `value`. Otherwise the edit is a tuple
    of the `ItemSegments`, the names of all current attributes, and the changed attributes by name.
    """
    if has_opaque_state(value):
        return PickledByValue(value)
    previous_items, previous_attributes = previous_state
    items, attributes = get_object_state(value)
    segments: ItemSegments | None
    # A set has no indices, so its two segments are the removed items and the added items.
    if isinstance(value, set):
        segments = [list(set(previous_items) - value), list(value - set(previous_items))]
    else:
        segments = items and _compute_item_segments(previous_items or [], items)
    if attributes is None:
        return segments, None, None
    changed_attributes = {
        name: attribute
        for name, attribute in attributes.items()
        if name not in previous_attributes or previous_attributes[name] is not attribute
    }
    return segments, list(attributes), changed_attributes


def apply_delta(delta: MutationDelta) -> None:
    # Every state is computed before any is set, so that a malformed edit changes nothing.
    states = [
        (target, edit if has_opaque_state(target) else _compute_updated_state(target, *edit))
        for target, edit in delta
    ]
    set_object_states(states)


def _compute_item_segments(previous_items: list[Any], items: list[Any]) -> ItemSegments:
    previous_count = len(previous_items)
    previous_ids = map(get_object_id, reversed(previous_items))
    first_indices = dict(zip(previous_ids, reversed(range(previous_count)), strict=True))
    differences = compress(count(), map(is_not, previous_items, items, strict=False))
    end = next(differences, min(previous_count, len(items)))  # The segments cover `items[:end]`.
    segments: ItemSegments = [range(end)] if end else []
    # The loop visits only the previous items after the common prefix, since there may be millions of others.
    for position in compress(count(end), map(first_indices.__contains__, map(get_object_id, items[end:]))):
        if end < position:
            segments.append(items[end:position])
        item, last, end = items[position], segments[-1] if segments else None, position + 1
        if isinstance(last, range) and last.stop < previous_count and previous_items[last.stop] is item:
            segments[-1] = range(last.start, last.stop + 1)
        else:
            segments.append(range(index := first_indices[get_object_id(item)], index + 1))
    return [*segments, items[end:]] if end < len(items) else segments


def _compute_updated_state(
    target: Any, segments: Any, attribute_names: list[str] | None, changed_attributes: dict[str, Any] | None
) -> ObjectState:
    previous_items, previous_attributes = get_object_state(target)
    items: list[Any] | None = None
    if isinstance(target, set):
        removed_items, added_items = segments
        items = [*target.difference(removed_items), *added_items]
    elif segments is not None:
        items = []
        for segment in segments:
            is_previous = isinstance(segment, range)
            items += (previous_items or [])[segment.start : segment.stop] if is_previous else segment
    if attribute_names is None:
        return items, None
    attributes = (previous_attributes or {}) | (changed_attributes or {})
    return items, {name: attributes[name] for name in attribute_names}
