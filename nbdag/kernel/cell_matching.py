"""Matches the cells that the browser page or the saved file lists with the kernel's `TrackedCell` objects.

Cells are matched by id, then by task name, then by text and position.
"""

from collections.abc import Callable, Sequence

from nbdag.analysis.cell_parser import Cell
from nbdag.core.header import split_header_and_body
from nbdag.core.node import Node
from nbdag.kernel.cell_registry import CellRegistry, TrackedCell
from nbdag.kernel.cell_requests import is_extension_loading_cell

MIN_EDIT_SIMILARITY = 0.6


def is_probable_edit(first: Node, second: Node) -> bool:
    """Return whether `first` and `second`, which share no cell id, are probably versions of one cell."""
    first_writes, second_writes = set(first.def_use.writes), set(second.def_use.writes)
    if first_writes and first_writes == second_writes:
        # `x = x + 1` depends on `x = 1`, so it is not an edited version of that cell.
        return first_writes & first.def_use.reads.keys() == second_writes & second.def_use.reads.keys()
    if (first_writes or second_writes) and first_writes.isdisjoint(second_writes):
        return False
    from difflib import SequenceMatcher

    return SequenceMatcher(None, first.source.split(), second.source.split()).ratio() >= MIN_EDIT_SIMILARITY


def match_listed_cells(
    cells: Sequence[Cell],
    registry: CellRegistry,
    tracked_cells: Sequence[TrackedCell],
    is_edit_of: Callable[[Cell, TrackedCell], bool],
) -> list[TrackedCell | None]:
    """Return the tracked cell that each of `cells` stands for, or None. No tracked cell is used twice.

    `tracked_cells` is in notebook order, so that equal candidates are paired by position.
    """
    matches: list[TrackedCell | None] = [None] * len(cells)
    unmatched = dict.fromkeys(tracked_cells)

    def match_remaining(find_candidate: Callable[[Cell], TrackedCell | None]) -> None:
        for index, cell in enumerate(cells):
            if unmatched and not matches[index] and (candidate := find_candidate(cell)) in unmatched:
                assert candidate
                matches[index] = candidate
                del unmatched[candidate]

    def find_by_name(cell: Cell) -> TrackedCell | None:
        if header := split_header_and_body(cell.source)[0]:
            return registry.cells_by_key.get(header.split()[0])
        return registry.loading_cell if is_extension_loading_cell(cell.source) else None

    match_remaining(lambda cell: registry.find_by_id(cell.id))
    match_remaining(find_by_name)
    cells_by_source: dict[str, list[TrackedCell]] = {}
    for tracked in unmatched:
        for source in {tracked.source, tracked.listed_source or tracked.source}:
            cells_by_source.setdefault(source.strip(), []).append(tracked)
    match_remaining(
        lambda cell: next(filter(unmatched.__contains__, cells_by_source.get(cell.source.strip(), ())), None)
    )
    executed = [tracked for tracked in unmatched if tracked.executed_at and not tracked.listed_id]
    match_remaining(
        lambda cell: next(
            (candidate for candidate in executed if candidate in unmatched and is_edit_of(cell, candidate)),
            None,
        )
    )
    return matches
