"""Decodes the columns that `column_encoder` encodes. Their layout is part of the storage format.

A column is a tuple whose first item names its layout:

- `("leaves", items)`: numbers, strings and other values that refer to nothing.
- `("labels", labels, indices)`: item `n` is `labels[indices[n]]`.
- `("references", index)`: the items are in the tuple `references[index]`, which is pickled normally.
- `("mixed", indices, columns)`: item `n` is the next item of `columns[indices[n]]`.
- `("sequences", index, lengths, column)`: lists or tuples of the class `references[index]`.
- `("dicts", lengths, key_column, value_column)`.
- `("instances", index, count, names, columns)`: instances of `references[index]`, one column per name.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

from nbdag.serialization.canonical_nan import unpickle_preserving_nan

type Column = tuple[Any, ...]


def fill_container(container: Any, state: tuple[bytes | memoryview, Sequence[Any]]) -> None:
    """Add to the empty `container` the items of a `PickledTree`. `state` is its bytes and its references."""
    data, references = state
    (loaded,) = _decode_column(unpickle_preserving_nan(data), references)
    if type(container) is dict:
        container.update(loaded)
    else:
        container.extend(loaded)


def _decode_column(column: Column, references: Sequence[Any]) -> Iterable[Any]:
    match column:
        case "leaves", list(items):
            return items
        case "labels", labels, indices:
            return map(labels.__getitem__, indices)
        case "references", index:
            return tuple(references[index])
        case "mixed", indices, columns:
            iterators = [iter(_decode_column(part, references)) for part in columns]
            return map(next, map(iterators.__getitem__, indices))
        case "sequences", index, lengths, contents:
            cls, slices = references[index], _split_items(_decode_column(contents, references), lengths)
            return list(map(list, slices) if cls is list else map(tuple.__new__, repeat(cls), slices))
        case "dicts", lengths, keys, values:
            pairs = zip(_decode_column(keys, references), _decode_column(values, references), strict=True)
            return list(map(dict, _split_items(pairs, lengths)))
        case "instances", index, count, names, columns:
            return _create_instances(references[index], count, names, columns, references)
    raise ValueError(f"unknown column layout {column[0]!r}")


def _split_items(items: Iterable[Any], lengths: Iterable[int]) -> Iterator[Iterator[Any]]:
    return map(islice, repeat(iter(items)), lengths)


def _create_instances(
    cls: type, count: int, names: Sequence[str], columns: Sequence[Column], references: Sequence[Any]
) -> list[Any]:
    instances: list[Any] = list(map(object.__new__, repeat(cls, count)))
    for name, column in zip(names, columns, strict=True):
        deque(map(object.__setattr__, instances, repeat(name), _decode_column(column, references)), maxlen=0)
    return instances
