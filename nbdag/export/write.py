"""Implements `nbdag export`. A checksum line in the output file detects later edits."""

import hashlib
import re
import warnings
from collections.abc import Collection
from pathlib import Path

from nbdag.core.errors import NbdagError, format_suggestion
from nbdag.export.module_codegen import ExportOptions, format_pin_warning
from nbdag.export.plan.plan import build_export_plan
from nbdag.export.targets import TARGETS
from nbdag.notebook.files import Notebook, read_user_file, write_user_file

CHECKSUM_LINE_PREFIX = "# Written by `nbdag export`, which will not overwrite your edits. Checksum: "
CHECKSUM_LINE_PATTERN = re.compile(re.escape(CHECKSUM_LINE_PREFIX.encode()) + rb"(\w+)\n(.*)", re.DOTALL)


def export_notebook(
    notebook: Notebook,
    output_path: Path,
    to: str = "script",
    schedule: str | None = None,
    tz: str | None = None,
    force: bool = False,
    pinned_tasks: Collection[str] = (),
) -> list[str]:
    """Write `notebook` for the target `to`, and return the warnings for the user.

    Without `force`, only an unedited export is overwritten.
    """
    if to not in TARGETS:
        hint = format_suggestion(to, TARGETS) or f" The targets are {', '.join(TARGETS)}."
        raise NbdagError(f"there is no export target {to!r}.{hint}")
    if (schedule or tz) and to != "airflow":
        raise NbdagError(
            "only an Airflow export holds a schedule. Add --to airflow, or use `nbdag schedule`."
        )
    if output_path.resolve() == notebook.path.resolve():
        raise NbdagError(f"{output_path} is the notebook itself. Specify another file.")
    if output_path.suffix != ".py":
        raise NbdagError(
            f"an export is a Python file, so its name must end in .py, unlike {output_path.name}."
        )
    if output_path.exists() and not force:
        _check_unmodified(output_path)
    try:
        # The export parses each cell several times. Each parse would print the cell's `SyntaxWarning` again,
        # without saying which cell caused it.
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            plan = build_export_plan(notebook, to)
            exported_pins = tuple(step.name for step in plan.steps if step.name in pinned_tasks)
            data = TARGETS[to](plan, ExportOptions(output_path, schedule, tz, exported_pins)).encode()
    except RecursionError:
        raise NbdagError(
            f"cannot export {notebook.path}: a statement is nested too deeply. Split it."
        ) from None
    write_user_file(output_path, f"{CHECKSUM_LINE_PREFIX}{_compute_checksum(data)}\n".encode() + data)
    return [*plan.warnings, *([format_pin_warning(exported_pins)] if exported_pins else [])]


def _compute_checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _check_unmodified(output_path: Path) -> None:
    data = read_user_file(output_path).replace(b"\r\n", b"\n")  # Git may have converted the line endings.
    if not (match := CHECKSUM_LINE_PATTERN.search(data)):
        raise NbdagError(
            f"{output_path} was not written by nbdag export. Specify another file, or use --force."
        )
    if match.start() or match[1].decode() != _compute_checksum(match[2]):
        raise NbdagError(
            f"{output_path} was edited since it was exported. Specify another file, or use --force."
        )
