"""Builds the notebook as the kernel has it, which may be newer than the saved file, or have no file."""

from copy import replace
from itertools import pairwise
from pathlib import Path

from nbdag.core.errors import NbdagError
from nbdag.core.graph import Graph
from nbdag.kernel.cell_order import CellOrder
from nbdag.notebook.files import Notebook, NotebookCell, read_notebook


def build_current_notebook(path: Path | None, graph: Graph, order: CellOrder) -> Notebook:
    """Return the kernel's code cells, merged with the tags and the other cells of the file at `path`."""
    saved = read_notebook(path) if path else Notebook(Path("notebook.ipynb").absolute(), ())
    keys = _list_notebook_keys(graph, order)
    saved_indices = _find_saved_indices(keys, order, saved)
    boundaries = [-1, *sorted(saved_indices.values()), len(saved.cells)]
    gap_starts = {index: previous_index + 1 for previous_index, index in pairwise(boundaries)}

    def list_unmatched_cells_above(index: int) -> list[NotebookCell]:
        # A code cell of the file has no node if it is invalid, or if the user has deleted it.
        unmatched_cells = saved.cells[gap_starts[index] : index]
        return [cell for cell in unmatched_cells if cell.kind != "code" or not order.is_deleted(cell.id)]

    cells: list[NotebookCell] = []
    for key in keys:
        if key in saved_indices:
            cells += list_unmatched_cells_above(saved_indices[key])
            cells.append(replace(saved.cells[saved_indices[key]], source=order.cells[key].source))
        else:
            cells.append(NotebookCell("code", order.cells[key].source, order.cells[key].listed_id))
    return Notebook(saved.path, (*cells, *list_unmatched_cells_above(len(saved.cells))))


def require_saved_notebook(path: Path | None, graph: Graph, order: CellOrder) -> Notebook:
    """Read the notebook at `path`. Raise `NbdagError` if a task or an ancestor has unsaved edits."""
    if not path:
        raise NbdagError("this kernel does not know its notebook's file. Use `nbdag` in a shell.")
    notebook = read_notebook(path)
    saved_sources = {cell.source.strip() for cell in notebook.get_code_cells()}
    for key in graph.sort_keys(graph.find_ancestors(graph.task_names)):
        if order.cells[key].source.strip() not in saved_sources:
            raise NbdagError(f"`{graph.nodes[key].label}` is not as it was saved. Save the notebook first.")
    return notebook


def _list_notebook_keys(graph: Graph, order: CellOrder) -> list[str]:
    """Return the keys of the nodes that belong to the notebook, in notebook order.

    These are the tasks, their ancestors, and the cells in the saved file or the browser page. Other executed
    code, such as console input, is omitted. If neither the file nor the page has supplied any cell, every
    node above the last task is included.
    """
    last_task_index = max(map(graph.notebook_order.index, graph.task_names), default=0)
    cell_keys = {key for key, cell in order.cells.items() if cell.is_listed}
    cell_keys = cell_keys or set(graph.notebook_order[:last_task_index])
    included_keys = graph.find_ancestors(graph.task_names) | cell_keys
    return [key for key in graph.notebook_order if key in included_keys and key in order.cells]


def _find_saved_indices(keys: list[str], order: CellOrder, saved: Notebook) -> dict[str, int]:
    """Map `keys` to the indices of their cells in `saved`, matching by id and then by source."""
    saved_indices = {}
    unmatched_cells = {index: cell for index, cell in enumerate(saved.cells) if cell.kind == "code"}
    for key in keys:
        tracked = order.cells[key]
        cell_id, sources = tracked.listed_id, (tracked.source, tracked.listed_source)
        matches = [index for index, cell in unmatched_cells.items() if cell_id and cell.id == cell_id]
        matches = matches or [index for index, cell in unmatched_cells.items() if cell.source in sources]
        if matches:
            saved_indices[key] = matches[0]
            del unmatched_cells[matches[0]]
    return saved_indices
