"""The functions and classes that exported code calls at run time.

A `plain` export embeds the definitions that it uses. These modules, and any nbdag
module that they import, therefore use only Python 3.11 syntax, and import only the
standard library at module level.

Existing exports import the names that `NAMES_BY_MODULE` lists, and
`display.closes_figures`, so those names and their keywords must not change.
"""

from collections.abc import Iterable

NAMES_BY_MODULE = {
    "arguments": ("parse_arguments", "parse_schedule_dates"),
    "retries": ("with_retries", "with_timeout"),
    "control_flow": ("RunState", "map_over"),
    "display": (
        "display",
        "clear_output",
        "HTML",
        "Latex",
        "Markdown",
        "MediaPlaceholder",
        "captured",
        "print_result",
    ),
    "figures": ("save_figures", "captures_figures", "captures_item_figures"),
    "sql": ("connect_database", "run_sql"),
    "files": (
        "run_script",
        "SCRIPT_RESULT",
        "set_folder",
        "set_variable",
        "write_file",
    ),
    "loop": ("on_event_loop",),
    "shell": ("run_bash", "run_program", "run_shell", "shell_lines"),
    "timing": ("time_it", "time_loop", "timed"),
    "variables": ("UNSET", "reads_globals", "share", "uses_globals"),
}
MODULES_BY_NAME = {
    name: module for module, names in NAMES_BY_MODULE.items() for name in names
}
# These functions return None, so a cell that ends in one has no result.
NONE_RETURNING_NAMES = (
    "run_program",
    "run_shell",
    "save_figures",
    "set_folder",
    "set_variable",
    "time_it",
    "time_loop",
    "write_file",
)


def generate_import_line(names: Iterable[str]) -> str:
    """Return one line of source that imports `names` from their runtime modules."""
    return "; ".join(
        f"from {__name__}.{MODULES_BY_NAME[name]} import {name}" for name in names
    )
