"""Decides which file on disk is the kernel's notebook, and finds that file again after a rename or move.

The path that the client gives is only a candidate. Jupyter does not update `JPY_SESSION_NAME` after a rename,
and a kernel that another kernel starts inherits the variable. A file is confirmed as the notebook, and its
cells are used, only if it contains a cell that this kernel has executed.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct

from nbdag.analysis.cell_parser import Cell
from nbdag.core.diagnostics import get_logger
from nbdag.core.errors import NbdagError
from nbdag.core.stat_signatures import build_stat_signature
from nbdag.kernel.cell_requests import is_extension_loading_cell, is_vscode_cell_id
from nbdag.notebook.files import read_notebook

MAX_SEARCHED_DIRECTORIES = 200
MAX_REMEMBERED_CELLS = 10_000


class SavedCells(Struct, frozen=True):
    cells: Sequence[Cell]
    saved_at: float


class ExecutedCells:
    """The ids and sources of the executed cells, by which a file or a page is recognised as this notebook."""

    def __init__(self) -> None:
        self.sources_by_id: dict[str, str] = {}
        self._sources: set[str] = set()
        self._accepts_loading_cell = False

    def add_cell(self, cell: Cell) -> None:
        if len(self._sources) < MAX_REMEMBERED_CELLS:
            if cell.id:
                self.sources_by_id[cell.id] = cell.source
            # Every notebook has a `%load_ext nbdag` cell, so that cell is evidence only in VS Code, where its
            # id contains the path of the file.
            if not is_extension_loading_cell(cell.source):
                self._sources.add(cell.source.strip())
            elif is_vscode_cell_id(cell.id):
                self._accepts_loading_cell = True

    def has_id_in(self, cells: Sequence[Cell]) -> bool:
        return any(cell.id in self.sources_by_id for cell in cells)

    def has_source_in(self, cells: Sequence[Cell]) -> bool:
        return any(
            cell.source.strip() in self._sources
            or (self._accepts_loading_cell and is_extension_loading_cell(cell.source))
            for cell in cells
        )

    def count_identical_cells(self, cells: Sequence[Cell]) -> int:
        return sum(self.sources_by_id.get(cell.id or "") == cell.source for cell in cells)


class NotebookLocator:
    def __init__(self, named_path: Path | None) -> None:
        """`named_path` is the file that the client names, which may not exist."""
        self.path = named_path if named_path and named_path.is_file() else None
        self.is_confirmed = False  # whether an executed cell occurs in `path`
        self.executed_cells = ExecutedCells()
        self._last_known_path = named_path
        self._vscode_document = ""
        # This holds the mtime, ctime and size of `path` at the last read. An empty tuple forces a new read.
        self._signature: tuple[int, ...] = ()
        self._unconfirmed: SavedCells | None = None  # the content of `path`, until it is confirmed
        # These are the cell ids and sources in `_unconfirmed`.
        self._unconfirmed_tokens: set[str | None] = set()
        self._file_id: tuple[int, int] | None = None  # the device and inode of the confirmed file
        self._is_confirmed_by_id = False
        self._execution_count = 0
        self._next_search_count = 0

    @property
    def has_candidate(self) -> bool:
        return self._last_known_path is not None

    def record_execution(self, cell: Cell) -> None:
        self.executed_cells.add_cell(cell)
        self._execution_count += 1
        if cell.id and is_vscode_cell_id(cell.id):
            self._follow_vscode_document(cell.id.partition("#")[0])
        if self._unconfirmed and not self._unconfirmed_tokens.isdisjoint(
            (cell.id or "", cell.source.strip())
        ):
            self._signature = ()

    def poll_file(self, must_search: bool = False) -> SavedCells | None:
        """Return the notebook's cells if they were saved or confirmed since the previous call.

        While no file is confirmed, nearby directories are searched each time the number of executed cells has
        doubled, and whenever `must_search` is true.
        """
        saved_cells = self._read_if_changed()
        if self.is_confirmed:
            return saved_cells
        # `is_lost` is true if there is no file, if a confirmed file no longer matches, or if `path` holds
        # only cells that this kernel has not executed. It is false for a new notebook's file, which is blank
        # until the first save.
        is_lost = not self.path or self._file_id or self._unconfirmed_tokens
        if must_search or (is_lost and self._execution_count >= self._next_search_count):
            self._next_search_count = max(self._execution_count * 2, 1)
            if found_path := self._search_notebook():
                self.path, self._signature = found_path, ()
                return self._read_if_changed()
        return None

    def _follow_vscode_document(self, uri: str) -> None:
        if uri != self._vscode_document:
            self._vscode_document = uri
            from urllib.parse import unquote, urlsplit

            path = Path(unquote(urlsplit(uri).path).removeprefix("/" if os.name == "nt" else ""))
            if path.is_file():  # a remote kernel does not have the editor's file
                self.path = self._last_known_path = path.resolve()
                self._signature = ()

    def _read_if_changed(self) -> SavedCells | None:
        path = self.path or self._last_known_path
        assert path
        try:
            status = path.stat()
        except OSError:
            self._reject_path()
            return None
        signature = build_stat_signature(status)
        if signature == self._signature:
            return None
        self._signature = signature
        try:
            cells = read_notebook(path).get_code_cells()
        except NbdagError:  # The file may be partly written.
            get_logger(__name__).debug("cannot read %s, so the cell order is unchanged", path, exc_info=True)
            return None
        saved_cells = SavedCells(cells, status.st_mtime)
        has_id = self.executed_cells.has_id_in(cells)
        file_id = status.st_dev, status.st_ino
        is_same_file = self.is_confirmed and file_id == self._file_id
        if (
            has_id
            or is_same_file
            or (not self._is_confirmed_by_id and self.executed_cells.has_source_in(cells))
        ):
            self.path = self._last_known_path = path
            self.is_confirmed = True
            self._is_confirmed_by_id |= has_id
            self._file_id = file_id
            self._unconfirmed = None
            self._next_search_count = 0
            return saved_cells
        self.is_confirmed = False
        # If a file was confirmed earlier, `path` now holds another notebook, so this notebook's path is
        # unknown.
        self.path = None if self._file_id else path
        self._unconfirmed = saved_cells
        self._unconfirmed_tokens = {
            token for cell in cells if cell.source.strip() for token in (cell.id, cell.source.strip())
        }
        return None

    def _reject_path(self) -> None:
        self.path = self._unconfirmed = None
        self.is_confirmed = False
        self._signature = ()

    def _search_notebook(self) -> Path | None:
        """Return the notebook's new path, searching near `_last_known_path`, or None if it is not found.

        A file with the inode of the previously confirmed file is preferred. Otherwise the result is the file
        that contains the most cells that this kernel has executed.
        """
        assert self._last_known_path
        paths = list(_iter_nearby_files(self._last_known_path))
        for path in paths if self._file_id else ():
            with suppress(OSError, NbdagError):
                if ((status := path.stat()).st_dev, status.st_ino) == self._file_id:
                    cells = read_notebook(path).get_code_cells()
                    if self.executed_cells.has_id_in(cells) or self.executed_cells.has_source_in(cells):
                        return path
        if self._vscode_document or not self.executed_cells.sources_by_id:
            return None
        first_ids = [cell_id.encode() for cell_id in islice(self.executed_cells.sources_by_id, 20)]
        scores: dict[Path, int] = {}
        for path in paths:
            with suppress(OSError, NbdagError):
                if path.suffix == ".ipynb" and any(map(path.read_bytes().__contains__, first_ids)):
                    scores[path] = self.executed_cells.count_identical_cells(
                        read_notebook(path).get_code_cells()
                    )
        best_score = max(scores.values(), default=0)
        best_paths = [path for path, score in scores.items() if score == best_score]
        # A copy of the notebook has the same cell ids, so a tie identifies no file.
        return best_paths[0] if best_score and len(best_paths) == 1 else None


def get_client_notebook_path(shell: Any) -> Path | None:
    """Return the notebook's path according to VS Code's variable or Jupyter's environment variable."""
    name = shell.user_ns.get("__vsc_ipynb_file__")
    if not name and (name := os.environ.get("JPY_SESSION_NAME")) and _is_inherited_session_name(name):
        return None
    if not name or not getattr(shell, "kernel", None):
        return None
    local_path = Path(shell.starting_dir or ".", Path(name).name)
    return (Path(name) if Path(name).is_file() else local_path).resolve()


def _is_inherited_session_name(name: str) -> bool:
    """Return whether `JPY_SESSION_NAME` is `name` in the parent process too.

    The parent is then the kernel of that notebook, and not the Jupyter server.
    """
    import psutil

    try:
        return bool(psutil.Process(os.getppid()).environ().get("JPY_SESSION_NAME") == name)
    except psutil.Error:  # The parent may be a Jupyter server that runs as another user.
        return False


def _iter_nearby_files(path: Path) -> Iterator[Path]:
    """Yield the files with the suffix of `path`, breadth first from its directory and the one above."""
    directories = [path.parent, path.parent.parent]
    visited_directories = set(directories)
    # The loop appends subdirectories to `directories`.
    for directory in islice(directories, MAX_SEARCHED_DIRECTORIES):
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.name.startswith("."):  # This skips `.ipynb_checkpoints`, for example.
                    continue
                if entry.name.endswith(path.suffix):
                    yield Path(entry.path)
                elif entry.is_dir(follow_symlinks=False) and Path(entry.path) not in visited_directories:
                    visited_directories.add(Path(entry.path))
                    directories.append(Path(entry.path))
