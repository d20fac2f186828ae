"""Writes a copy of a notebook that contains the outputs of a run."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from nbdag.core.cell_outputs import CellOutput, apply_clears_and_updates, make_stream_output
from nbdag.core.errors import NbdagError
from nbdag.core.secrets import SecretSet, is_secret
from nbdag.notebook.files import SKIP_EXECUTION_TAG, Notebook, NotebookDocument, write_user_file
from nbdag.notebook.iri_grammar_stub import defer_iri_grammar_import
from nbdag.notebook.parameters import INJECTED_PARAMETERS_TAG

HTML_SUFFIX = ".html"
DEFAULT_KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
BASE64_MIME_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"})
# The group `number` matches `inf` or `nan` in a `repr`. The first alternative consumes string literals, so
# that `number` never matches inside one.
NON_FINITE_FLOAT_PATTERN = re.compile(r"""(['"])(\\.|.)*?\1|\b(?P<number>inf|nan)\b""")


class ExecutedCell(NamedTuple):
    """The execution count and the outputs of one code cell."""

    execution_count: int | None
    outputs: list[CellOutput]


def check_output_path(path: Path) -> None:
    """Raise `NbdagError` if `path` cannot be written, so that the error precedes a long run."""
    if path.suffix not in (".ipynb", HTML_SUFFIX):
        raise NbdagError(f"cannot write {path}: an executed notebook's name ends in .ipynb or .html.")
    directory = next(directory for directory in path.parents if os.path.exists(directory))
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise NbdagError(f"cannot write {path}: {directory} is not a writable directory.")
    if path.is_dir():
        raise NbdagError(f"cannot write {path}: it is a directory.")


def write_executed_notebook(
    notebook: Notebook,
    path: Path,
    code_cells: Sequence[ExecutedCell],
    parameters: Mapping[str, object],
    secrets: SecretSet,
) -> None:
    """Write `notebook` to `path` with the outputs in `code_cells`, and with `secrets` redacted.

    A cell that assigns `parameters` is inserted below the cell tagged `parameters`, as papermill does.
    """
    executed_cells = iter(code_cells)
    cells = []
    needs_injection = bool(parameters)
    for cell, original_cell in zip(notebook.cells, notebook.document["cells"], strict=True):
        cells.append({"metadata": {}, **original_cell})
        if cell.kind == "code":
            execution_count, outputs = next(executed_cells)
            if SKIP_EXECUTION_TAG not in cell.tags:
                outputs = _normalize_outputs(outputs, execution_count, secrets)
                cells[-1].update(execution_count=execution_count, outputs=outputs)
            if needs_injection and "parameters" in cell.tags:
                cells.append(_build_parameters_cell(parameters))
                needs_injection = False
    for index, cell_document in enumerate(cells):
        cell_document.setdefault("id", f"nbdag-{index}")
    metadata = {"kernelspec": DEFAULT_KERNELSPEC, **notebook.document.get("metadata", {})}
    if path.resolve() != notebook.path.resolve():
        # With the `jupytext` metadata, Jupyter would treat the copy as paired, and overwrite the paired text
        # file.
        metadata.pop("jupytext", None)
    document = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    # The round trip makes the JSON strict: all keys become strings, and NaN and infinities become null.
    document = json.loads(json.dumps(document, default=_encode_json_value), parse_constant=lambda _: None)
    text = json.dumps(document, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
    if path.suffix == HTML_SUFFIX:
        text = _convert_to_html(text, notebook.path)
    write_user_file(path, text.encode(errors="backslashreplace"))


@defer_iri_grammar_import()
def _convert_to_html(notebook_json: str, notebook_path: Path) -> str:
    """Return the notebook as one page, with the images of its markdown cells embedded."""
    import nbformat
    from nbconvert import HTMLExporter

    resources = {"metadata": {"name": notebook_path.stem, "path": str(notebook_path.parent)}}
    exporter = HTMLExporter(embed_images=True)
    return str(exporter.from_notebook_node(nbformat.reads(notebook_json, 4), resources)[0])


def _build_parameters_cell(parameters: Mapping[str, object]) -> NotebookDocument:
    lines = [
        f"# {name} is a secret, and is not kept here."
        if is_secret(name, value)
        else f"{name} = {_format_literal(value)}"
        for name, value in parameters.items()
    ]
    return {
        "cell_type": "code",
        "id": INJECTED_PARAMETERS_TAG,
        "metadata": {"tags": [INJECTED_PARAMETERS_TAG]},
        "source": "\n".join(["# Parameters", *lines]),
        "execution_count": None,
        "outputs": [],
    }


def _format_literal(value: object) -> str:
    """Return the `repr` of `value`, with `inf` and `nan` rewritten as valid Python."""
    return NON_FINITE_FLOAT_PATTERN.sub(
        lambda match: f"float({match[0]!r})" if match["number"] else match[0], repr(value)
    )


def _normalize_outputs(
    outputs: list[CellOutput], execution_count: int | None, secrets: SecretSet
) -> list[CellOutput]:
    """Return `outputs` as Jupyter saves them: clears applied, and adjacent streams merged."""
    normalized_outputs: list[CellOutput] = []
    for stream_name, group in groupby(apply_clears_and_updates(outputs), lambda output: output.get("name")):
        grouped_outputs = list(group)
        if stream_name:
            normalized_outputs.append(
                make_stream_output(stream_name, "".join(output["text"] for output in grouped_outputs))
            )
        else:
            normalized_outputs += grouped_outputs
    for output in normalized_outputs:
        if output["output_type"] == "execute_result":
            output["execution_count"] = execution_count
        for field_name in output.keys() & {"text", "data", "metadata", "evalue", "traceback"}:
            output[field_name] = _redact_nested(output[field_name], secrets)
    return normalized_outputs


def _redact_nested(value: Any, secrets: SecretSet) -> Any:
    """Return `value` with its strings redacted. Keys that JSON cannot encode are converted to strings."""
    if isinstance(value, dict):
        return {
            key if isinstance(key, str | int | float | None) else str(key): item
            if key in BASE64_MIME_TYPES
            else _redact_nested(item, secrets)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_redact_nested(item, secrets) for item in value]
    return secrets.redact_text(value) if isinstance(value, str) else value


def _encode_json_value(value: object) -> object:
    """Encode bytes, a date or a NumPy number as a kernel does, and any other `value` as its type's name."""
    from jupyter_client.jsonutil import json_default

    try:
        return json_default(value)
    except TypeError:
        return f"<{type(value).__name__}>"
