"""Infers the order of cells when neither the browser page nor the saved file gives the current order.

Each rule chooses the order in which cells read the same values as in plain Jupyter. A node is called listed
if the browser page or the saved file contains its cell.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

from nbdag.core.graph import Graph


def reorder_for_latest_write(
    graph: Graph, key: str, name: str, latest_writer: str, is_listed: Callable[[str], bool]
) -> list[str] | None:
    """Return an order in which node `key` reads `name` from `latest_writer`, or None to keep the order.

    A node moves down together with its descendants. Two listed nodes never change their relative order.
    """
    nearest_writer = next(graph.iter_writers(name, key), None)
    if latest_writer in (key, nearest_writer) or name not in graph.get_writes(latest_writer):
        return None
    is_written_below = graph.index_by_key[latest_writer] > graph.index_by_key[key]
    moved_key, anchor_key = (key, latest_writer) if is_written_below else (latest_writer, nearest_writer)
    if not anchor_key or (is_listed(moved_key) and is_listed(anchor_key)):
        return None
    moved_keys = graph.find_descendants([moved_key])
    if anchor_key in moved_keys:
        return None
    order = graph.notebook_order
    end_index = order.index(anchor_key) + 1
    return [*sorted(order[:end_index], key=moved_keys.__contains__), *order[end_index:]]


def requires_skipped_nodes(
    graph: Graph, key: str, reads: Collection[str], skipped_keys: Collection[str]
) -> bool:
    """Return whether one of `reads` is bound above node `key` only by nodes in `skipped_keys`.

    If the user had deleted those nodes, Run All would raise `NameError` at node `key`. The user is therefore
    assumed to have jumped over the nodes, and not to have deleted them.
    """
    return any(
        next(graph.iter_writers(name, key), None) in skipped_keys
        and all(writer in skipped_keys for writer in graph.iter_writers(name, key))
        for name in reads
    )


def is_first_writer_of_read_name(graph: Graph, key: str) -> bool:
    """Return whether node `key` is the first writer of a name that another node reads."""
    return any(
        not any(graph.iter_writers(name, key)) and graph.get_readers(name) - {key}
        for name in graph.get_writes(key)
    )


def is_bound_only_below(graph: Graph, names: Collection[str], key: str) -> bool:
    """Return whether one of `names` is bound below node `key`, but neither by that node nor above it."""
    return any(
        any(graph.iter_writers(name))
        and name not in graph.get_writes(key)
        and not any(graph.iter_writers(name, key))
        for name in names
    )


def merge_unlisted_keys(
    listed_keys: Sequence[str], previous_order: Sequence[str], kept_keys: Mapping[str, str]
) -> list[str]:
    """Insert each unlisted node directly below the node that precedes it in `previous_order`.

    `kept_keys` maps the previous key of each node that stays to its new key.
    """
    followers: dict[str | None, list[str]] = {key: [] for key in (None, *listed_keys)}
    anchor_key = None
    for key in filter(None, map(kept_keys.get, previous_order)):
        if key in followers:
            anchor_key = key
        else:
            followers[anchor_key].append(key)
    return [key for anchor, keys in followers.items() for key in (anchor, *keys) if key]


def make_keys_adjacent(order: Sequence[str], adjacent_keys: Sequence[str]) -> list[str]:
    """Return `order` with all of `adjacent_keys` moved to the index of the first one."""
    moved_keys = dict.fromkeys(adjacent_keys)
    index = order.index(adjacent_keys[0]) if adjacent_keys else 0
    return [
        *(key for key in order[:index] if key not in moved_keys),
        *moved_keys,
        *(key for key in order[index:] if key not in moved_keys),
    ]
