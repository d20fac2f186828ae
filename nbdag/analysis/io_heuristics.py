"""Heuristics for the file paths among a task's strings, and for how the task's calls use those files."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, ValuesView
from itertools import islice
from pathlib import PurePath

from nbdag.analysis import name_patterns
from nbdag.analysis.protocols import AnalyzedTask
from nbdag.analysis.source_facts import CallSite
from nbdag.core.lazy_patterns import compile_lazily

QUOTED_STRING_PATTERN = compile_lazily(r"""['"]([^'"\n]+)['"]""")
FILE_EXTENSION_PATTERN = compile_lazily(r"[^.\s]\.[A-Za-z]\w{0,9}$")
UNQUOTED_FILENAME_PATTERN = compile_lazily(r"(?<!\S)[\w/-]+\.[a-z]+\b")
# This pattern captures the local path in a URL. In an archive's URL, the path ends at `!`:
# `zip://data.zip!sales.csv` gives `data.zip`.
LOCAL_URL_PATTERN = compile_lazily(r"^(?:file://|sqlite:///)(.*)|^(?:zip|tar|gzip)://([^!]*).*")
PLACEHOLDER_PATTERN = compile_lazily(r"\{(\w*)\}")
WRITER_NAME_PATTERN = compile_lazily(r"to_(?!hdf|sql)|write|sink|save|dump|export|imwrite|imsave")
WRITE_MODE_PATTERN = compile_lazily(r"[rbt]*[wax+][bt+]*")
SQL_COPY_TO_PATTERN = compile_lazily(r"\bcopy\b.*\bto\b", re.IGNORECASE | re.DOTALL)
MAX_STRING_LENGTH = 100_000
MAX_PATH_LENGTH = 1024
MAX_SCANNED_ITEMS = 10_000


def iter_string_arguments(arguments: Iterable[object]) -> Iterator[str]:
    """Yield the strings and paths in `arguments`, and among the first items of its lists and dictionaries."""
    for argument in arguments:
        values = argument.values() if isinstance(argument, dict) else argument
        items = (
            islice(values, MAX_SCANNED_ITEMS) if isinstance(values, list | tuple | ValuesView) else [values]
        )
        for item in items:
            if isinstance(item, str | PurePath) and len(str(item)) < MAX_STRING_LENGTH:
                yield str(item)


def iter_candidate_paths(texts: Iterable[str]) -> Iterator[str]:
    """Yield each of `texts`, and each quoted substring of a text, that could be a local path.

    For example, the SQL text `select * from 'sales.csv'` yields `sales.csv`.
    """
    for text in texts:
        if not 0 < len(text) < MAX_STRING_LENGTH:
            continue
        quoted_strings = QUOTED_STRING_PATTERN.findall(text) if "'" in text or '"' in text else ()
        for token in (text, *quoted_strings):
            path = LOCAL_URL_PATTERN.sub(r"\1\2", token) if "://" in token else token
            if (
                len(path) < MAX_PATH_LENGTH
                and "\n" not in path
                and "://" not in path
                and path.strip("./\\~* ")
            ):
                yield path


def looks_like_file(token: str) -> bool:
    return bool(FILE_EXTENSION_PATTERN.search(token))


def looks_like_path(token: str) -> bool:
    return looks_like_file(token) or "/" in token or os.sep in token


def looks_like_glob(token: str) -> bool:
    return (
        any(wildcard in token for wildcard in "*?[")
        and looks_like_path(token)
        and " " not in token.rpartition("/")[2]
    )


def iter_template_globs(task: AnalyzedTask) -> Iterator[str]:
    """Yield a glob for each template such as f"{root}/{year}.csv", with `*` for each unknown value."""
    known_values = {
        name: snapshot.value
        for name, snapshot in task.inputs.items()
        if isinstance(snapshot.value, str | int | os.PathLike) and name not in task.outputs
    }
    for template in _iter_string_templates(task):
        text = PLACEHOLDER_PATTERN.sub(lambda match: str(known_values.get(match[1], "*")), template)
        for path in filter(looks_like_file, iter_candidate_paths([text])):
            yield re.sub(r"\*+", "*", path)


def is_overwrite_only(task: AnalyzedTask, first_use_writes: bool | None) -> bool:
    """Return whether a file that native code changed was replaced, and not appended to or read first.

    `first_use_writes` tells whether the first function that received the file's path has a name that suggests
    writing, such as `to_parquet`. It is None if no function was seen to receive the path.
    """
    written_arguments: set[str] = set()
    read_arguments: set[str] = set()
    for _, call in task.resolved_calls:
        if _get_mode_arguments(call) & {"a", "r+", "append"}:
            return False
        if _is_write_call(call):  # The path may follow the value, as in `dump(value, path)`.
            written_arguments.update(map(ast.dump, call.arguments[:2]))
        elif name_patterns.CONTENT_READ.matches(call.path[-1]):
            read_arguments.update(map(ast.dump, call.arguments[:1]))
    has_write = bool(written_arguments) or _has_sql_copy_to(task)
    return first_use_writes or (has_write and written_arguments.isdisjoint(read_arguments))


def may_write_files(task: AnalyzedTask) -> bool:
    calls = (call for code_unit in task.code_units for call in code_unit.facts.calls)
    return any(map(_is_write_call, calls)) or _has_sql_copy_to(task)


def _is_write_call(call: CallSite) -> bool:
    return name_patterns.CONTENT_OVERWRITE.matches(call.path[-1]) or bool(
        _get_mode_arguments(call) & {"w", "wb", "overwrite"}
    )


def _get_mode_arguments(call: CallSite) -> set[object]:
    return {argument.value for argument in call.arguments[1:] if isinstance(argument, ast.Constant)}


def _iter_string_templates(task: AnalyzedTask) -> Iterator[str]:
    for code_unit in task.code_units:
        yield from code_unit.facts.string_templates


def _has_sql_copy_to(task: AnalyzedTask) -> bool:
    return any(map(SQL_COPY_TO_PATTERN.search, (*task.string_literals, *_iter_string_templates(task))))
