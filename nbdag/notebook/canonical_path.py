"""Resolves the canonical path of a notebook.

For both files of a jupytext pair, the canonical path is the path of the `.ipynb` file.
"""

from contextlib import suppress
from pathlib import Path

from nbdag.core.errors import NbdagError
from nbdag.notebook.files import read_notebook
from nbdag.notebook.jupytext_import import import_jupytext


def resolve_canonical_path(path: Path) -> str:
    """Return the real path of the `.ipynb` that is paired with `path`, or else of `path` itself."""
    path = path.resolve()
    if path.suffix == ".py":
        with suppress(NbdagError, ValueError):  # an unreadable file counts as unpaired
            path = next(
                (paired_path for paired_path in _find_paired_paths(path) if paired_path.suffix == ".ipynb"),
                path,
            )
    return str(path)


def _find_paired_paths(path: Path) -> list[Path]:
    import_jupytext()
    from jupytext.config import load_jupytext_config, notebook_formats
    from jupytext.paired_paths import find_base_path_and_format, paired_paths

    formats = notebook_formats(read_notebook(path).document, load_jupytext_config(str(path)), str(path))
    _, path_format = find_base_path_and_format(str(path), formats)
    return [Path(paired_path).resolve() for paired_path, _ in paired_paths(str(path), path_format, formats)]
