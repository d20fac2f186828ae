"""Infer from source code which files it may write or remove.

No list of writing functions is used. Every path that the code holds is a possible destination, unless the
code only passes that path to a function that is known to read.
"""

import ast
import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import BufferedWriter, TextIOWrapper
from itertools import islice
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from msgspec import Struct, field

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_argument_nodes, get_callee_name, get_callee_path
from nbdag.analysis.extension_points import NamePattern
from nbdag.analysis.io_heuristics import MAX_STRING_LENGTH, WRITE_MODE_PATTERN, looks_like_file
from nbdag.core.module_classification import is_library_module_name
from nbdag.core.object_identity import get_object_id

PATH_INSPECTION = NamePattern("exists is_?file is_?dir stat getsize print")
PATH_CONSTRUCTOR = NamePattern("Path join str format expanduser resolve")
WORD_PATTERN = r"""[^\s'"<>|&;=(),]+"""
# These are the placeholders of `str.format`, of the `%` operator and of a shell command.
PLACEHOLDER_PATTERN = r"\{(\w*)[^{}]*\}|\$(\w+)|%\d*[sd]"
MAX_SEARCHED_VALUES = 1000


class Destinations(Struct):
    """The files that some code may write, described by their names and by the directories that hold them."""

    base_names: set[str] = field(default_factory=set)  # These names may contain wildcards.
    # Any file below one of these paths may be written. Each path is absolute and ends with a separator.
    directories: set[str] = field(default_factory=set)
    # A file that `base_names` lists may be created in these directories, which have the same form.
    parent_directories: set[str] = field(default_factory=set)

    def includes_any(self, paths: Iterable[str]) -> bool:
        """Return whether one of the absolute `paths` may be written."""
        directories = tuple(self.directories)
        paths = [os.path.join(os.path.normpath(path), "") for path in paths]
        names = {os.path.basename(path[:-1]) for path in paths}
        return (
            not names.isdisjoint(self.base_names)
            or any(fnmatch.filter(names, pattern) for pattern in self.base_names if "*" in pattern)
            or any(path.startswith(directories) for path in paths)
        )

    def changes_any_listing(self, directories: Iterable[str]) -> bool:
        """Return whether a file may be created in or below one of the absolute `directories`."""
        prefixes = tuple(os.path.join(directory, "") for directory in directories)
        return any(
            path.startswith(prefixes) for path in self.parent_directories
        ) or not self.directories.isdisjoint(prefixes)

    def has_file_name(self) -> bool:
        return any(map(looks_like_file, self.base_names))

    def add_code(self, statements: Iterable[ast.AST], variables: Mapping[str, object]) -> None:
        """Add the paths in `statements`, and in those of `variables` that the statements read."""
        nodes = list(statements)
        for node in nodes:  # The loop appends the children that may be a destination to `nodes`.
            match node:
                case ast.Expr(ast.Name() | ast.Constant()):
                    pass  # The statement at most displays the value.
                case ast.Call() if _only_reads_path(node):
                    nodes += get_argument_nodes(node)[1:]
                case ast.Call(args=[*parents, name]) if get_callee_path(node)[-2:] == (
                    "path",
                    "join",
                ) and _shows_file_name(name):
                    self._add_parents(parents, variables)
                    nodes.append(name)
                case ast.BinOp(parent, ast.Div(), name) if _shows_file_name(name):
                    self._add_parents([parent], variables)
                    nodes.append(name)
                case ast.JoinedStr(values=parts):
                    self._add_text("".join(_get_literal(part) or "*" for part in parts))
                    nodes += () if _shows_file_name(node) else parts
                case ast.Constant(value=str(text)):
                    self._add_text(text)
                    # IPython substitutes variables into a command such as `!rm $path` or `!rm {path}`.
                    nodes += (ast.Name("".join(groups)) for groups in re.findall(PLACEHOLDER_PATTERN, text))
                case ast.Name(id=name, ctx=ast.Load()):
                    self.add_value(variables.get(name))
                case _:
                    nodes += ast.iter_child_nodes(node)

    def add_value(self, value: object) -> None:
        for text in _iter_strings(value):
            self._add_text(text)

    def _add_parents(self, nodes: Iterable[ast.AST], variables: Mapping[str, object]) -> None:
        parents = Destinations()
        parents.add_code(nodes, variables)
        self.parent_directories |= parents.directories

    def _add_text(self, text: str) -> None:
        if len(text) >= MAX_STRING_LENGTH or not text.strip("./ "):
            return
        # The working directory and its ancestors contain nearly every file, so they identify none.
        if not os.path.join(os.getcwd(), "").startswith(path := os.path.join(os.path.abspath(text), "")):
            self.directories.add(path)
        if looks_like_file(text):
            self.parent_directories.add(os.path.join(os.path.dirname(path[:-1]), ""))
        pattern = re.sub(PLACEHOLDER_PATTERN, "*", text)
        for word in (text, pattern, *re.findall(WORD_PATTERN, pattern)):
            name = os.path.basename(word)
            if name.strip("*."):
                # A string such as ".csv" is probably joined to a stem.
                self.base_names.add(f"*{name}" if name.startswith(".") else name)


def has_write_mode(function_name: str, arguments: Iterable[ast.AST]) -> bool:
    """Return whether a call of `function_name` with `arguments` opens a file with a mode such as "w"."""
    return name_patterns.FILE_OPEN.matches(function_name) and any(
        WRITE_MODE_PATTERN.fullmatch(_get_literal(argument)) for argument in arguments
    )


def _only_reads_path(call: ast.Call) -> bool:
    """Return whether `call` only reads the paths in its receiver and its first argument."""
    name, arguments = get_callee_name(call), get_argument_nodes(call)
    nested_nodes = (node for operand in (call.func, *arguments[:1]) for node in ast.walk(operand))
    if not all(
        PATH_CONSTRUCTOR.matches(get_callee_name(node)) or _only_reads_path(node)
        for node in nested_nodes
        if isinstance(node, ast.Call)
    ):
        return False  # A nested call may write, as in `read_csv(download(url, path))`.
    if name_patterns.FILE_OPEN.matches(name):
        has_literal_mode = all(isinstance(argument, ast.Constant) for argument in arguments[1:])
        return has_literal_mode and not has_write_mode(name, arguments)
    return name_patterns.FILE_READ.matches(name) or PATH_INSPECTION.matches(name)


def _shows_file_name(node: ast.expr) -> bool:
    """Return whether `node` is a string that ends with a literal file extension."""
    last_part = node.values[-1] if isinstance(node, ast.JoinedStr) and node.values else node
    return bool(re.search(r"\.\w+$", _get_literal(last_part)))


def _get_literal(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _iter_strings(value: object) -> Iterator[str]:
    """Yield the strings and paths in the containers and attributes of `value`.

    A file object gives its path only if it was opened for writing.
    """
    values = [value]
    visited_ids: set[int] = set()
    for item in islice(values, MAX_SEARCHED_VALUES):  # The loop appends the members of each item.
        if (item_id := get_object_id(item)) in visited_ids:
            continue
        visited_ids.add(item_id)
        item_type = type(item)
        if issubclass(item_type, str | PurePath):
            yield str(item)
        elif item_type in (TextIOWrapper, BufferedWriter):
            with suppress(AttributeError, ValueError):  # The file may be in memory or detached.
                file: Any = item
                values += [file.name] if WRITE_MODE_PATTERN.fullmatch(file.mode) else ()
        elif issubclass(item_type, dict):
            values += islice(dict.values(item), MAX_SEARCHED_VALUES)  # type: ignore[arg-type]
        elif item_type in (list, tuple, set):
            values += islice(item, MAX_SEARCHED_VALUES)  # type: ignore[call-overload]
        elif not (issubclass(item_type, ModuleType | FunctionType) or _is_library_class(item)):
            with suppress(AttributeError):
                values += list(object.__getattribute__(item, "__dict__").values())


def _is_library_class(value: object) -> bool:
    return issubclass(type(value), type) and is_library_module_name(value.__module__)
