"""Reads the outline of a notebook's file, for a front end that does not report its cells."""

from functools import lru_cache
from pathlib import Path

from nbdag.core.errors import NbdagError
from nbdag.notebook.files import read_notebook
from nbdag.render.outline import Outline, build_outline


def read_saved_outline(path: Path | None) -> Outline:
    """Return an empty outline if `path` is unknown or unreadable: the graph then has no sections."""
    try:
        return _read_outline(path, path.stat().st_mtime_ns) if path else ()
    except OSError, NbdagError:
        return ()


@lru_cache(maxsize=1)
def _read_outline(path: Path, _modified_ns: int) -> Outline:
    return build_outline((cell.kind, cell.source) for cell in read_notebook(path).cells)
