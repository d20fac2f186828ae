"""Pickles a large container of the user's instances by column, without running Python code for each item.

A column holds the objects that have the same role in the container, such as its items, or the attribute `x`
of those items. `column_decoder` describes the encoding, and decodes it.
"""

from collections.abc import Sequence, Set
from itertools import chain, compress, count, islice
from operator import attrgetter
from typing import Any

from nbdag.core.object_identity import get_object_id
from nbdag.serialization.builtin_containers import (
    BRANCH_TYPES,
    LEAF_TYPES,
    MAX_BYTES_PER_ITEM,
    MAX_SAMPLED_STRINGS,
    MAX_TREE_DEPTH,
    has_costly_repeated_tuples,
    has_duplicate_objects,
    pickle_without_memo,
)
from nbdag.serialization.canonical_nan import contains_canonical_nan
from nbdag.serialization.column_decoder import Column
from nbdag.serialization.object_groups import find_object_layout
from nbdag.serialization.plain_types import is_plain_user_type
from nbdag.serialization.snapshot import PickledTree

MAX_COLUMN_TYPES = 32  # Splitting a column by type takes one pass for each type.
LABEL_TYPES = frozenset({str, type(None)})
PROBED_LABELS = 2048


class _LinkedObjectsError(Exception):
    """Two columns hold the same object, as in a graph or in a tree with parent pointers."""


def pickle_columns(root: list[Any] | dict[Any, Any], excluded_ids: Set[int]) -> PickledTree | None:
    """Encode `root`, or return None if its objects are linked or if it exceeds `MAX_BYTES_PER_ITEM`.

    The objects with `excluded_ids` become references, so that they keep their identity.
    """
    encoder = _ColumnEncoder(excluded_ids)
    try:
        column = encoder.encode_column([root], MAX_TREE_DEPTH)
        encoder.check_no_duplicates()
    except _LinkedObjectsError:
        return None
    data = pickle_without_memo(column, MAX_BYTES_PER_ITEM * encoder.item_count, encoder.has_canonical_nan)
    if not (data and encoder.mutable_objects):
        return None
    del encoder.mutable_objects[0]  # This is `root`.
    return PickledTree(
        data, encoder.mutable_objects, encoder.sampled_strings, encoder.item_count, encoder.references
    )


class _ColumnEncoder:
    def __init__(self, excluded_ids: Set[int]) -> None:
        self._excluded_ids = excluded_ids
        self.mutable_objects: list[Any] = []
        self.sampled_strings: list[str] = []
        self.references: list[Any] = []
        self.item_count = 0
        self.has_canonical_nan = False
        self._encoded_classes: set[type] = set()
        self._checked_count = 0

    def encode_column(self, items: list[Any], remaining_depth: int) -> Column:
        types = set(map(type, items))
        if types <= LEAF_TYPES:
            return self._encode_leaves(items, types)
        column = None
        if self._excluded_ids and not self._excluded_ids.isdisjoint(map(get_object_id, items)):
            indices = bytes(map(self._excluded_ids.__contains__, map(get_object_id, items)))
            included = self.encode_column(_select_items(items, indices, 0), remaining_depth)
            column = "mixed", indices, [included, self._encode_references(_select_items(items, indices, 1))]
        elif remaining_depth and len(types) == 1:
            column = self._encode_branches(items, types.pop(), remaining_depth - 1)
        elif remaining_depth and len(types) <= MAX_COLUMN_TYPES:
            column = self._split_by_type(items, remaining_depth)
        return column or self._encode_references(items)

    def check_no_duplicates(self) -> None:
        if self._checked_count < len(self.mutable_objects) and has_duplicate_objects(self.mutable_objects):
            raise _LinkedObjectsError
        self._checked_count = len(self.mutable_objects)

    def _encode_references(self, items: list[Any]) -> Column:
        return "references", self._add_reference(tuple(items))

    def _encode_leaves(self, items: list[Any], types: set[type]) -> Column:
        self.item_count += len(items)
        if float in types and not self.has_canonical_nan:
            self.has_canonical_nan = contains_canonical_nan(items)
        if str in types:
            self.sampled_strings += [item for item in islice(items, MAX_SAMPLED_STRINGS) if type(item) is str]
        # Without a memo, a string would be pickled and loaded once for each reference to it.
        if types <= LABEL_TYPES and 2 * len(set(probe := items[:PROBED_LABELS])) < len(probe):
            indices_by_label = dict(zip(dict.fromkeys(items), count()))
            return "labels", list(indices_by_label), list(map(indices_by_label.__getitem__, items))
        return "leaves", items

    def _split_by_type(self, items: list[Any], remaining_depth: int) -> Column:
        types = list(map(type, items))
        indices_by_type = {cls: index for index, cls in enumerate(dict.fromkeys(types))}
        indices = bytes(map(indices_by_type.__getitem__, types))
        groups = (_select_items(items, indices, index) for index in indices_by_type.values())
        return "mixed", indices, [self.encode_column(group, remaining_depth) for group in groups]

    def _encode_branches(self, items: list[Any], cls: Any, remaining_depth: int) -> Column | None:
        """Encode `items`, which are all of type `cls`. Return None if they must be pickled one by one."""
        if cls is tuple:
            return (
                None if has_costly_repeated_tuples(items) else self._encode_sequences(items, remaining_depth)
            )
        if cls not in BRANCH_TYPES and not is_plain_user_type(cls):
            return None
        if has_duplicate_objects(items):
            if cls in self._encoded_classes:
                raise _LinkedObjectsError
            return None
        if cls is list:
            self._add_mutable_objects(items)
            return self._encode_sequences(items, remaining_depth)
        if cls is dict:
            return self._encode_dicts(items, remaining_depth)
        self._encoded_classes.add(cls)
        if not issubclass(cls, tuple):
            return self._encode_instances(items, remaining_depth)
        if cls.__dictoffset__:
            return None
        self._add_mutable_objects(items)
        return self._encode_sequences(items, remaining_depth)

    def _encode_sequences(self, sequences: list[Any], remaining_depth: int) -> Column:
        cls = type(sequences[0])
        base: Any = list if cls is list else tuple
        # A named tuple may define its own `__len__` or `__iter__`.
        lengths = list(map(len if cls is base else base.__len__, sequences))
        items = list(chain.from_iterable(sequences if cls is base else map(base.__iter__, sequences)))
        self.item_count += len(sequences)
        return "sequences", self._add_reference(cls), lengths, self.encode_column(items, remaining_depth)

    def _encode_dicts(self, dicts: list[Any], remaining_depth: int) -> Column | None:
        keys = list(chain.from_iterable(dicts))
        # Hashing any other key could run the code of a class that has not been loaded completely.
        if not _is_plain_data(keys):
            return None
        self._add_mutable_objects(dicts)
        values = list(chain.from_iterable(map(dict.values, dicts)))
        columns = self.encode_column(keys, remaining_depth), self.encode_column(values, remaining_depth)
        return "dicts", list(map(len, dicts)), *columns

    def _encode_instances(self, instances: list[Any], remaining_depth: int) -> Column | None:
        """Return None unless all `instances` have the same attributes, in the same order."""
        layout = find_object_layout(instances[0])
        if not layout or (layout.has_dict and layout.slots) or hasattr(layout.cls, "__getattr__"):
            return None
        names = [slot.__name__ for slot in layout.slots] or list(layout.usual_attributes)
        if any(getattr(layout.cls, slot.__name__) is not slot for slot in layout.slots):
            return None
        objects = instances
        if layout.has_dict:
            dicts = list(map(vars, instances))
            if set(map(type, dicts)) != {dict} or list(chain.from_iterable(dicts)) != names * len(dicts):
                return None
            objects = instances * 2  # `instance_dicts` expects each instance to be followed by its dict.
            objects[::2], objects[1::2] = instances, dicts
        try:
            attributes = [list(map(attrgetter(name), instances)) for name in names]
        except AttributeError:  # A slot is unassigned.
            return None
        self._add_mutable_objects(objects)
        self.item_count += len(instances)
        class_index = self._add_reference(layout.cls)
        columns = [self.encode_column(values, remaining_depth) for values in attributes]
        return "instances", class_index, len(instances), names, columns

    def _add_mutable_objects(self, objects: Sequence[Any]) -> None:
        self.mutable_objects += objects
        # Checking at each doubling takes linear time in total, and soon stops the traversal of a cycle.
        if len(self.mutable_objects) > 2 * self._checked_count:
            self.check_no_duplicates()

    def _add_reference(self, value: object) -> int:
        self.references.append(value)
        return len(self.references) - 1


def _select_items(items: list[Any], indices: bytes, index: int) -> list[Any]:
    """Return the `items` whose entry in `indices` is `index`."""
    return list(compress(items, indices.translate(bytes(index) + b"\1" + bytes(255 - index))))


def _is_plain_data(keys: list[Any]) -> bool:
    """Return whether `keys` are leaves, or are all tuples of leaves."""
    types = set(map(type, keys))
    if types == {tuple}:
        types = set(map(type, chain.from_iterable(keys)))
    return types <= LEAF_TYPES
