"""The files and other external resources that a step appears to read and write."""

import ast
import re
from collections.abc import Iterable
from pathlib import PurePath

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_callee_path
from nbdag.analysis.extension_points import NamePattern
from nbdag.analysis.io_heuristics import WRITE_MODE_PATTERN
from nbdag.integrations import _export_names as library_names

ANY_FILE = "*"
# These calls access a file or a database that cannot be identified from their arguments. The names in the
# string literals are functions of `export/runtime`.
UNKNOWN_READ = NamePattern("run_script", name_patterns.FILE_LISTING, name_patterns.DATABASE_READ)
UNKNOWN_WRITE = NamePattern(
    "run_bash run_program run_shell run_sql shell_lines",
    name_patterns.SUBPROCESS,
    name_patterns.FILE_SYSTEM_CHANGE,
    name_patterns.DATABASE_WRITE,
    name_patterns.NETWORK_TRANSFER,
)
PATH_METHODS = ("open", "read_bytes", "read_text", "touch", "write_bytes", "write_text")


def infer_file_accesses(calls: Iterable[ast.Call]) -> tuple[set[str], set[str]]:
    """Return the base names of the files that `calls` may read, and of those that they may write.

    `ANY_FILE` stands for a file whose name cannot be inferred.
    """
    reads: set[str] = set()
    writes: set[str] = set()
    for call in calls:
        path = get_callee_path(call)
        if (
            UNKNOWN_WRITE.matches(path[-1])
            or _may_write_file(call)
            or name_patterns.OPAQUE_IO.matches(".".join(path[-2:]))
        ):
            writes.add(ANY_FILE)
        elif UNKNOWN_READ.matches(path[-1]):
            reads.add(ANY_FILE)
        elif name_patterns.FILE_OBJECT_MODULE.matches(path[0]):
            # This call takes a file object. The `open` call that created the object is recorded with the
            # file's name.
            continue
        elif name_patterns.FILE_WRITE.matches(path[-1]):
            writes.add(_infer_file_name(call))
        elif name_patterns.FILE_READ.matches(path[-1]):
            (writes if _has_write_mode(call) else reads).add(_infer_file_name(call))
    return reads, writes


def _may_write_file(call: ast.Call) -> bool:
    """Return whether `call` is `Path.rename`, `Path.replace` or a library function that may write a file."""
    name = get_callee_path(call)[-1]
    # `str.replace` and `DataFrame.rename` have these names too. A call is taken for the `Path` method only if
    # it has a single argument, which is positional and is neither a dict nor a lambda.
    if name in ("rename", "replace"):
        return (
            len(call.args) == 1 and not call.keywords and not isinstance(call.args[0], ast.Dict | ast.Lambda)
        )
    has_path = bool(call.args) or any(
        keyword.arg in ("buf", "path", "path_or_buffer") for keyword in call.keywords
    )
    return library_names.INDIRECT_FILE_WRITE.matches(name) or (
        has_path and library_names.OPTIONAL_FILE_WRITE.matches(name)
    )


def _has_write_mode(call: ast.Call) -> bool:
    arguments = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    return any(WRITE_MODE_PATTERN.fullmatch(_get_string_literal(argument)) for argument in arguments)


def _infer_file_name(call: ast.Call) -> str:
    """Return only the base name, since two calls may spell the directory of one file differently."""
    arguments = call.args[:1]
    if isinstance(call.func, ast.Attribute) and call.func.attr in PATH_METHODS:
        # The receiver holds the path, as in `Path("data", "rows.csv").read_text()`.
        receiver = call.func.value
        arguments = receiver.args[-1:] if isinstance(receiver, ast.Call) else []
    path = _get_string_literal(arguments[0]) if arguments else ""
    return PurePath(path).name if re.fullmatch(r"[^*?{]+\.\w+", path) else ANY_FILE


def _get_string_literal(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
