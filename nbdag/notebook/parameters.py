"""Parses and validates notebook parameters: as in papermill, the names in the cell tagged `parameters`."""

import ast
import json
import re
import sys
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from copy import replace
from pathlib import Path

from nbdag.analysis.def_use import analyze_def_use
from nbdag.core.errors import NbdagError, format_suggestion
from nbdag.core.header import split_header_and_body
from nbdag.notebook.files import Notebook, read_user_file

NameValuePairs = Iterable[tuple[str, str]]
INJECTED_PARAMETERS_TAG = "injected-parameters"
STDIN_PATH = Path("-")
TEXT_ANNOTATION_PATTERN = re.compile(
    r"(Optional\[)?(?P<container>([Ll]ist|[Ss]et|[Tt]uple|Sequence)\[)?str(, \.\.\.)?\]*( \| None)?"
)
# A default is a string if it calls or subscripts an expression that matches this pattern, as in
# `today.isoformat()` or `os.environ["NAME"]`.
TEXT_SOURCE_PATTERN = re.compile(
    r"str|(os\.)?(getenv|environ|environ\.get)|.*\.(strftime|isoformat|format|join)"
)
LITERAL_CONSTANTS = {"True": True, "False": False, "None": None}


def find_parameters_cell_index(notebook: Notebook) -> int | None:
    """Return the index, among the code cells, of the cell tagged `parameters`."""
    code_cells = (cell for cell in notebook.cells if cell.kind == "code")
    return next((index for index, cell in enumerate(code_cells) if "parameters" in cell.tags), None)


def find_declared_parameters(notebook: Notebook) -> dict[str, str]:
    """Map each parameter to the source of its default, or to its name if no single expression assigns it."""
    tree = _parse_parameters_cell(notebook)
    def_use = analyze_def_use(tree)
    defaults = {name: name for name in def_use.writes if name not in def_use.imports}
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=targets, value=value):
                defaults |= {name.id: ast.unparse(value) for name in targets if isinstance(name, ast.Name)}
            case ast.AnnAssign(target=ast.Name(id=name), value=default):
                defaults[name] = ast.unparse(default) if default else name
    return defaults


def infer_parameter_defaults(notebook: Notebook) -> dict[str, object]:
    """Map each parameter to a value of the same type as its default, without running the parameters cell.

    A literal default maps to its value. A parameter that is annotated as `str`, or whose default is a string
    expression such as an f-string, maps to "". One that is annotated as a collection of `str` maps to [""].
    Any other parameter is omitted.
    """
    defaults: dict[str, object] = {}
    for statement in _parse_parameters_cell(notebook).body:
        match statement:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    defaults |= _infer_assigned_defaults(target, value)
            case ast.AnnAssign(target=ast.Name(id=name) as target, annotation=annotation, value=default):
                defaults |= _infer_assigned_defaults(target, default)
                if annotation_match := TEXT_ANNOTATION_PATTERN.fullmatch(ast.unparse(annotation)):
                    defaults[name] = [""] if annotation_match["container"] else ""
    return defaults


def _infer_assigned_defaults(target: ast.expr, value: ast.expr | None) -> dict[str, object]:
    match target, value:
        case ast.Tuple(elts=targets), ast.Tuple(elts=values) if len(targets) == len(values):
            return dict(ChainMap(*map(_infer_assigned_defaults, targets, values, strict=True)))
        case ast.Name(id=name), ast.JoinedStr():
            return {name: ""}
        case ast.Name(id=name), ast.Call(func=expression) | ast.Subscript(value=expression) if (
            TEXT_SOURCE_PATTERN.fullmatch(ast.unparse(expression))
        ):
            return {name: ""}
        case ast.Name(id=name), ast.expr() as expression:
            with suppress(ValueError, TypeError):
                return {name: ast.literal_eval(expression)}
    return {}


def remove_injected_cells(notebook: Notebook) -> Notebook:
    """Return `notebook` without the parameter cells that an earlier run injected."""
    kept_indices = [
        index for index, cell in enumerate(notebook.cells) if INJECTED_PARAMETERS_TAG not in cell.tags
    ]
    document = notebook.document | {"cells": [notebook.document["cells"][index] for index in kept_indices]}
    return replace(notebook, cells=tuple(notebook.cells[index] for index in kept_indices), document=document)


def merge_parameter_sources(
    typed_pairs: NameValuePairs = (),
    raw_pairs: NameValuePairs = (),
    files: Iterable[Path] = (),
    defaults: Mapping[str, object] | None = None,
) -> dict[str, object]:
    """Merge `files` (`-f`), `typed_pairs` (`-p`) and `raw_pairs` (`-r`), in increasing precedence."""
    values: dict[str, object] = {}
    for path in files:
        values |= read_parameters_file(path, defaults)
    return values | {name: parse_scalar(text) for name, text in typed_pairs} | dict(raw_pairs)


def parse_scalar(text: str) -> object:
    """Parse `text` as True, False, None, an int or a float. Return any other `text` unchanged."""
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return LITERAL_CONSTANTS.get(text, text)


def read_parameters_file(path: Path, defaults: Mapping[str, object] | None = None) -> dict[str, object]:
    from nbdag.notebook.yaml_values import parse_yaml

    data = sys.stdin.buffer.read() if path == STDIN_PATH else read_user_file(path)
    is_json = path.suffix.lower() == ".json"
    values = _parse_json(data, str(path)) if is_json else parse_yaml(data, str(path), defaults)
    if not isinstance(values, dict | None):
        raise NbdagError(f"{path} must give each parameter as `name: value`.")
    return {str(name): value for name, value in (values or {}).items()}


def _parse_json(data: bytes, source_label: str) -> object:
    """Parse `data` as JSON. A YAML parser would misread NaN and surrogate pairs, and reject tabs."""
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        raise NbdagError(f"{source_label} is not valid JSON at line {error.lineno}: {error.msg}.") from None
    except UnicodeDecodeError:
        raise NbdagError(f"{source_label} is not UTF-8 text.") from None


def dump_parameters_yaml(values: Mapping[str, object]) -> bytes:
    """Serialize `values` for `read_parameters_file`. Scalars are quoted and tagged to preserve types."""
    import yaml

    try:
        return yaml.safe_dump(dict(values), default_style='"', sort_keys=False, encoding="utf-8")
    except yaml.YAMLError:
        raise NbdagError("a notebook's parameters must be text, numbers, lists and dicts.") from None


def check_parameters_declared(names: Collection[str], notebook: Notebook) -> None:
    if names and find_parameters_cell_index(notebook) is None:
        raise NbdagError(
            f"there is no parameter {next(iter(names))!r}, because no cell is tagged `parameters`."
        )
    check_parameters_known(names, find_declared_parameters(notebook) if names else ())


def check_parameters_known(names: Iterable[str], known_names: Collection[str]) -> None:
    for name in names:
        if name not in known_names:
            known_names_hint = (
                f" The parameters are {', '.join(known_names)}." if known_names else " None is declared."
            )
            raise NbdagError(
                f"there is no parameter {name!r}.{format_suggestion(name, known_names) or known_names_hint}"
            )


def _parse_parameters_cell(notebook: Notebook) -> ast.Module:
    """Return the syntax tree of the cell tagged `parameters`, which is empty if there is no such cell."""
    index = find_parameters_cell_index(notebook)
    source = "" if index is None else split_header_and_body(notebook.get_code_cells()[index].source)[1]
    with suppress(SyntaxError):
        return ast.parse(source)
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        return ast.parse(TransformerManager().transform_cell(source))
    except SyntaxError as error:
        raise NbdagError(
            f"the parameters cell of {notebook.path} has a syntax error at line {error.lineno}: {error.msg}."
        ) from None
