"""Inserts task headers into a notebook by editing the file's text, which preserves all other bytes."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

from nbdag.core.errors import NbdagError
from nbdag.export.source_editing import make_unique_name
from nbdag.notebook.files import RAISES_EXCEPTION_TAG, Notebook

Insertion = tuple[int, str]  # An insertion is a character offset and the text to insert at that offset.
NON_CODE_CELL_LOOKAHEAD = r"(?!.*\[(markdown|md|raw)\])"
CELL_START_PATTERN = (
    rf"(?P<marker>^\ufeff?[ \t]*#[ \t]*(%%|<codecell>|In\[){NON_CODE_CELL_LOOKAHEAD}.*\n|\A\ufeff?)\s*(# ?)*"
)
JSON_SEPARATOR_PATTERN = re.compile(r"[\s,:]*")


def insert_headers(
    notebook: Notebook,
    data: bytes,
    headers: Mapping[int, str],
    setup_code: str | None,
    failing_indexes: Collection[int],
) -> bytes:
    """Prepend `headers` to the cells at their indexes, and add `setup_code` as the first code cell.

    In an `.ipynb` file, the cells at `failing_indexes` also get the tag `raises-exception`.
    """
    code_indexes = (
        index for index, cell in enumerate(notebook.cells) if cell.kind == "code" and cell.source.strip()
    )
    new_cells = {next(code_indexes, 0): setup_code} if setup_code else {}
    text = data.decode("utf-8", "surrogateescape")
    if notebook.path.suffix.lower() == ".py":
        insertions = _find_percent_insertions(notebook, text, headers, new_cells)
    else:
        if "\0" in text or "cells" not in _find_field_offsets(text, text.index("{")):
            text = _serialize_ipynb(notebook)
        insertions = chain(
            _find_ipynb_insertions(notebook, text, headers, new_cells),
            _find_tag_insertions(text, failing_indexes),
        )
    for offset, inserted_text in sorted(insertions, reverse=True):
        text = text[:offset] + inserted_text + text[offset:]
    return text.encode("utf-8", "surrogateescape")


def _serialize_ipynb(notebook: Notebook) -> str:
    """Return `notebook` as nbformat 4 JSON, for a file that is in UTF-16 or in an older nbformat.

    If a cell has no id, the version is set to 4.4, because 4.5 requires cell ids.
    """
    document = notebook.document
    if not all(cell.id for cell in notebook.cells):
        document = document | {"nbformat_minor": 4}
    return json.dumps(document, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


def _find_member_offsets(text: str, offset: int) -> list[int]:
    """Return the offsets of the members, keys included, of the JSON container at `offset`."""
    member_offsets = []
    decoder = json.JSONDecoder()
    offset += 1
    while text[offset := _skip_separators(text, offset)] not in "]}":
        member_offsets.append(offset)
        offset = decoder.raw_decode(text, offset)[1]
    return member_offsets


def _skip_separators(text: str, offset: int) -> int:
    return next(JSON_SEPARATOR_PATTERN.finditer(text, offset)).end()


def _find_field_offsets(text: str, offset: int) -> dict[str, int]:
    """Map each key of the JSON object at `offset` to the offset of its value."""
    member_offsets = _find_member_offsets(text, offset)
    return {
        json.JSONDecoder().raw_decode(text, key)[0]: value
        for key, value in zip(member_offsets[::2], member_offsets[1::2], strict=True)
    }


def _get_preceding_whitespace(text: str, offset: int) -> str:
    preceding_text = text[max(0, offset - 200) : offset]
    return preceding_text[len(preceding_text.rstrip()) :]


def _find_cell_offsets(text: str) -> list[int]:
    return _find_member_offsets(text, _find_field_offsets(text, text.index("{"))["cells"])


def _find_tag_insertions(text: str, cell_indexes: Collection[int]) -> Iterator[Insertion]:
    """Yield the insertions that add the tag `raises-exception` to the cells at `cell_indexes`.

    If a cell has no `metadata` field, or its `metadata` has no `tags` field, the insertion creates the field.
    """
    cell_offsets = _find_cell_offsets(text) if cell_indexes else []
    tag = json.dumps(RAISES_EXCEPTION_TAG)
    for cell_index in cell_indexes:
        offset, member = cell_offsets[cell_index], f'"metadata": {{"tags": [{tag}]}}'
        for key, inner_member in (("metadata", f'"tags": [{tag}]'), ("tags", tag)):
            if key not in (field_offsets := _find_field_offsets(text, offset)):
                break
            offset, member = field_offsets[key], inner_member
        yield offset + 1, member + ("," if _find_member_offsets(text, offset) else "")


def _find_ipynb_insertions(
    notebook: Notebook, text: str, headers: Mapping[int, str], new_cells: Mapping[int, str]
) -> Iterator[Insertion]:
    cell_offsets = _find_cell_offsets(text)
    for cell_index, header in headers.items():
        source_offset, line = (
            _find_field_offsets(text, cell_offsets[cell_index])["source"],
            json.dumps(f"{header}\n"),
        )
        if text[source_offset] == '"':
            yield source_offset + 1, line[1:-1]
        else:
            offset = _skip_separators(text, source_offset + 1)
            yield offset, f"{line},{_get_preceding_whitespace(text, offset)}"
    for cell_index, code in new_cells.items():
        cell: dict[str, object] = {"cell_type": "code", "execution_count": None, "source": [code]}
        cell |= {"metadata": {}, "outputs": []}
        if any(other.id for other in notebook.cells):
            cell["id"] = make_unique_name("load-nbdag", {other.id or "" for other in notebook.cells})
        whitespace = _get_preceding_whitespace(text, cell_offsets[cell_index])
        indent_width = len(whitespace.lstrip("\r\n")) // 2 if "\n" in whitespace else None
        yield (
            cell_offsets[cell_index],
            json.dumps(cell, indent=indent_width, sort_keys=True).replace("\n", whitespace)
            + f",{whitespace}",
        )


def _find_percent_insertions(
    notebook: Notebook, text: str, headers: Mapping[int, str], new_cells: Mapping[int, str]
) -> Iterator[Insertion]:
    """Yield the insertions for `text`, the content of a `.py` notebook with `# %%` cell markers.

    Each cell is found by searching for its first line, which jupytext writes unchanged or as a comment.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    offset = 0
    for cell_index, cell in enumerate(notebook.cells):
        if cell.kind != "code" or not cell.source.strip():
            continue
        line = next(line for line in cell.source.split("\n") if line.strip())
        pattern = CELL_START_PATTERN + re.escape(line.strip())
        if not (match := re.compile(pattern, re.MULTILINE).search(text, offset)):
            raise NbdagError(
                f"cell {cell_index + 1} of {notebook.path} has no `# %%` line above it. Add one."
            )
        offset = match.end()
        has_marker = bool(match["marker"].strip("\ufeff"))
        setup_cell = f"# %%{newline}# {new_cells[cell_index]}{newline * 2}" if cell_index in new_cells else ""
        header = f"{headers[cell_index]}{newline}" if cell_index in headers else ""
        cell_offset = match.start() + match["marker"].startswith("\ufeff")
        if has_marker:
            yield from ((cell_offset, setup_cell), (match.end("marker"), header))
        else:
            yield cell_offset, f"{setup_cell}# %%{newline}{header}" if setup_cell else header
