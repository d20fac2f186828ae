"""Reads `.ipynb` and jupytext `py:percent` notebooks, and writes files derived from them.

nbformat 4 is parsed with `json`, without the slower `nbformat` library, because the kernel reads its notebook
after every save.
"""

import json
import os
import re
from importlib.util import decode_source
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from nbdag.analysis.cell_parser import Cell
from nbdag.core.errors import NbdagError
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.limits import MAX_NODES, MAX_NOTEBOOK_BYTES
from nbdag.core.patches import PatchSet
from nbdag.notebook.iri_grammar_stub import defer_iri_grammar_import
from nbdag.notebook.jupytext_import import import_jupytext

NotebookDocument = dict[str, Any]  # This is the parsed JSON of an nbformat 4 file.
SKIP_EXECUTION_TAG = "skip-execution"
# In Jupyter, the failure of a cell with this tag does not stop Run All.
RAISES_EXCEPTION_TAG = "raises-exception"
CELL_MARKER_PATTERN = compile_lazily(r"^[ \t]*#[ \t]*(%%+(\s|$)|<codecell>|In\[[0-9 ]*\])", re.MULTILINE)
CODE_CELL_MARKER_PATTERN = compile_lazily(
    rf"^(?!.*\[(?:markdown|md|raw)\]){CELL_MARKER_PATTERN.pattern}", re.MULTILINE
)


class NotebookCell(Struct, frozen=True):
    kind: Literal["code", "markdown", "raw"]
    source: str
    id: str | None = None
    tags: tuple[str, ...] = ()


class Notebook(Struct, frozen=True):
    """A parsed notebook. `path` is not resolved, and `document` is the whole file as nbformat 4 JSON."""

    path: Path
    cells: tuple[NotebookCell, ...]
    document: NotebookDocument = field(default_factory=dict)

    def get_code_cells(self) -> list[Cell]:
        return [Cell(cell.source, cell.id) for cell in self.cells if cell.kind == "code"]


def read_notebook(path: str | os.PathLike[str]) -> Notebook:
    path = Path(path)
    if not (data := read_user_file(path)):
        raise NbdagError(f"{path} is empty, so it is not a notebook.")
    try:
        document = (
            _parse_percent_script(path, data) if path.suffix.lower() == ".py" else _parse_ipynb(path, data)
        )
        _check_language(path, document.get("metadata", {}))
        return Notebook(path, tuple(_parse_cell(path, cell) for cell in document["cells"]), document)
    except UnicodeDecodeError:
        raise NbdagError(f"{path} is not UTF-8 text. Give an .ipynb or a py:percent file.") from None
    except KeyError as error:
        raise NbdagError(f"{path} is not a notebook: the field {error} is missing.") from None
    except AttributeError, LookupError, TypeError, ValueError, RecursionError:
        raise NbdagError(f"{path} is not a notebook. Give an .ipynb or a py:percent file.") from None


def check_cell_count(path: Path, code_cell_count: int) -> None:
    if code_cell_count > MAX_NODES:
        raise NbdagError(
            f"{path} has {code_cell_count:,} code cells, and a graph is limited to {MAX_NODES:,} cells and "
            "tasks. Use `map=` for many items."
        )


def read_user_file(path: Path) -> bytes:
    """Return the content of `path`. Raise `NbdagError` if the file is unreadable or too large."""
    try:
        if path.stat().st_size > MAX_NOTEBOOK_BYTES:
            raise NbdagError(f"{path} is over the limit of {MAX_NOTEBOOK_BYTES:,} bytes.")
        return path.read_bytes()
    except OSError as error:
        raise NbdagError(f"cannot read {path}: {error.strerror}.") from None


def write_user_file(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically, because `path` may be the user's only copy of a notebook."""
    real_path = path.resolve()  # replace the target of a symlink, not the symlink
    temporary_path = real_path.with_name(f".{real_path.name}.{os.getpid()}")
    try:
        real_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.write_bytes(data)
            if real_path.exists():
                import shutil

                shutil.copymode(real_path, temporary_path)
            temporary_path.replace(real_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise NbdagError(f"cannot write {path}: {error.strerror}.") from None


def _parse_ipynb(path: Path, data: bytes) -> NotebookDocument:
    try:
        document: NotebookDocument = json.loads(data)
    except json.JSONDecodeError as error:
        if '"cells"' not in error.doc and not error.doc.lstrip().startswith("{"):
            raise
        raise NbdagError(
            f"{path} is truncated or corrupt: its JSON breaks at line {error.lineno}, column {error.colno}."
        ) from None
    if not isinstance(document.get("nbformat"), int | float):
        raise NbdagError(f"{path} is not a notebook: it has no `nbformat` number.")
    if document["nbformat"] > 4:
        raise NbdagError(f"{path} is in nbformat {document['nbformat']}, which needs a newer nbdag.")
    return document if document["nbformat"] == 4 else _upgrade_nbformat(document)


@defer_iri_grammar_import()
def _upgrade_nbformat(document: NotebookDocument) -> NotebookDocument:
    import nbformat

    try:
        return _strip_cell_ids(nbformat.convert(nbformat.reader.reads(json.dumps(document)), 4))
    except nbformat.ValidationError as error:
        raise ValueError from error


def _parse_percent_script(path: Path, data: bytes) -> NotebookDocument:
    try:
        text = decode_source(data)
    except SyntaxError as error:
        raise NbdagError(f"{path} is not UTF-8 text: {error.msg}.") from None
    if not CELL_MARKER_PATTERN.search(text):
        raise NbdagError(f"{path} is not a notebook: no line starts a cell with `# %%`.")
    # Count the markers first, because jupytext takes minutes to parse a file with more than `MAX_NODES`
    # cells.
    check_cell_count(path, sum(1 for _ in CODE_CELL_MARKER_PATTERN.finditer(text)))
    import_jupytext()
    import jupytext
    import yaml
    from nbformat.v4 import nbbase

    try:
        with PatchSet() as patches:
            # Validating each new cell against the notebook schema takes longer than parsing the file.
            # private API: nbformat.v4.nbbase:validate
            patches.set_attribute(nbbase, "validate", lambda *_arguments: None)
            document = _strip_cell_ids(jupytext.reads(text, "py:percent"))
    except yaml.YAMLError:
        raise NbdagError(f"{path} has a jupytext header that is not valid YAML.") from None
    for cell in document["cells"]:
        if not isinstance(tags := cell["metadata"].get("tags", []), list):
            raise NbdagError(f"{path} has a cell with tags={tags!r}. Give a list of strings.")
    return document


def _strip_cell_ids(document: NotebookDocument) -> NotebookDocument:
    """Remove the ids that nbformat generated: they differ on every read, so they identify nothing."""
    for cell in document["cells"]:
        cell.pop("id", None)
    return document


def _check_language(path: Path, metadata: NotebookDocument) -> None:
    language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
    if language and "python" not in language.lower():
        raise NbdagError(f"{path} is written in {language}, and nbdag runs only Python notebooks.")


def _parse_cell(path: Path, cell: NotebookDocument) -> NotebookCell:
    if (cell_type := cell["cell_type"]) not in ("code", "markdown", "raw"):
        raise NbdagError(f"{path} has a cell whose type, {cell_type!r}, is not code, markdown or raw.")
    if not isinstance(cell["source"], str | list):
        raise NbdagError(f"{path} is not a notebook: the `source` of a cell is not text.")
    source = "".join(cell["source"]).replace("\r\n", "\n")
    return NotebookCell(cell_type, source, cell.get("id"), tuple(cell.get("metadata", {}).get("tags") or ()))
