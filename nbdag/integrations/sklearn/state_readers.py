"""Reads the state of a fitted decision tree, so that a forest can be compared without being pickled."""

from typing import Any

from nbdag.core.hashing import compute_digest
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.extension_points import STATE_READERS, ObjectContent


def _read_tree(tree: Any) -> ObjectContent:
    _, arguments, state = tree.__reduce__()
    items = *arguments, *state.values()
    return (), [
        (item.shape, compute_digest(item.view("u1").data)) if is_array(item) else item for item in items
    ]


# private API: sklearn.tree._tree:Tree
STATE_READERS.register("sklearn.Tree", _read_tree, inherited=False)
