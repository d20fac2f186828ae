"""The cells that the kernel knows, each with one node, indexed by key, by id and by source."""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from nbdag.core.errors import NbdagError
from nbdag.kernel.cell_requests import is_extension_loading_cell


class DuplicateTaskError(NbdagError):
    def __init__(self, name: str) -> None:
        super().__init__(f"two cells are both the task {name!r}. Rename one of them.")


class TrackedCell(Struct, eq=False):
    """A cell that has a node in the graph.

    The `listed_` fields come from the latest listing, which is the list of all code cells from the saved file
    or from the notebook's page in the browser.
    """

    key: str
    source: str  # This is the source from which the node was built, including the task header.
    client_id: str | None = None  # This is the id that execute requests give for the cell.
    listed_id: str | None = None
    # The value is None if the latest listing lacks the cell, whose position is then only inferred.
    listed_source: str | None = None
    executed_at: float = 0  # seconds since the epoch, or 0 if no request has executed the cell

    @property
    def is_listed(self) -> bool:
        return self.listed_source is not None

    @property
    def is_task(self) -> bool:
        return not self.key.startswith("#")

    @property
    def is_anonymous(self) -> bool:
        """Whether the cell has no id or task name and is in no listing, so an edit looks like a new cell."""
        return not (self.client_id or self.is_listed or self.is_task)


class CellRegistry:
    """Indexes the tracked cells.

    A cell must be removed before its key, ids or source change, and added again afterwards.
    """

    def __init__(self, cells: Iterable[TrackedCell] = ()) -> None:
        self.cells_by_key: dict[str, TrackedCell] = {}
        self.loading_cell: TrackedCell | None = None
        self._cells_by_id: dict[str, TrackedCell] = {}
        self._cells_by_source: dict[str, dict[TrackedCell, None]] = {}  # the inner dicts are ordered sets
        for cell in cells:
            self.add_cell(cell)

    def __iter__(self) -> Iterator[TrackedCell]:
        return iter(self.cells_by_key.values())

    def find_by_id(self, cell_id: str | None) -> TrackedCell | None:
        return self._cells_by_id.get(cell_id) if cell_id else None

    def find_by_source(self, source: str) -> Collection[TrackedCell]:
        return self._cells_by_source.get(source.strip(), ())

    def add_cell(self, cell: TrackedCell) -> None:
        self.cells_by_key[cell.key] = cell
        self._cells_by_source.setdefault(cell.source.strip(), {})[cell] = None
        for cell_id in filter(None, (cell.client_id, cell.listed_id)):
            self._cells_by_id[cell_id] = cell
        if not self.loading_cell and is_extension_loading_cell(cell.source):
            self.loading_cell = cell

    def remove_cell(self, cell: TrackedCell) -> None:
        del self.cells_by_key[cell.key]
        same_source_cells = self._cells_by_source[cell.source.strip()]
        del same_source_cells[cell]
        if not same_source_cells:
            del self._cells_by_source[cell.source.strip()]
        for cell_id in filter(None, (cell.client_id, cell.listed_id)):
            if self._cells_by_id.get(cell_id) is cell:
                del self._cells_by_id[cell_id]
        if self.loading_cell is cell:
            self.loading_cell = None
