"""Translates a cell's magics into equivalent Python that does not need IPython."""

import ast
import re
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import takewhile

from nbdag.analysis.magic_calls import WRAPPER_FLAGS_PATTERN, MagicCall, parse_magic_call
from nbdag.export.cells.block import (
    SKIP_TAG,
    UnexportableCodeError,
    analyze_statements,
    check_syntax_supported,
    collect_names,
)
from nbdag.export.cells.ipython import generate_interpolation, transform_ipython_syntax
from nbdag.export.cells.sql import translate_sql, translate_sql_setting
from nbdag.export.imports import extract_imports
from nbdag.export.source_editing import (
    apply_edits,
    build_prefix_insertion,
    build_replacement,
    format_literal,
    get_end_position,
    indent_code,
)

# These magics configure the kernel or are useful only interactively, so an export omits them.
INTERACTIVE_MAGICS = frozenset(
    {
        *("aimport", "autoreload", "autosave", "colors", "conda", "config", "dag", "debug", "history"),
        *("html", "HTML", "javascript", "js", "latex", "load_ext", "lsmagic", "magic", "mamba", "markdown"),
        *("matplotlib", "pdb", "pdef", "pdoc", "pinfo", "pinfo2", "pip", "precision", "psearch", "psource"),
        *("quickref", "reload_ext", "svg", "unload_ext", "uv", "watermark", "who", "whos", "xmode"),
    }
)
SHELL_ALIASES = {"ls": "ls -F", **{name: name for name in ("cat", "cp", "mkdir", "mv", "rm", "rmdir")}}
TIMED_VARIABLE_NAME = "timed_value"


@dataclass(frozen=True, slots=True)
class MagicUsage:
    """One magic call and its context in the cell."""

    magic: MagicCall
    # This names the `InteractiveShell` method that IPython's translation of the magic calls, such as
    # "run_cell_magic" for `%%name`, or "getoutput" for `!!command`.
    shell_method: str
    assignment_prefix: str  # The prefix is "x = " if the magic's value is assigned to `x`.
    is_last_statement: bool
    known_variables: Collection[str]

    @property
    def is_cell_magic(self) -> bool:
        return self.shell_method == "run_cell_magic"

    @property
    def prefixed_name(self) -> str:
        return ("%%" if self.is_cell_magic else "%") + self.magic.name

    @property
    def line(self) -> str:
        return self.magic.line.strip()

    def interpolate_line(self, line: str) -> str:
        return generate_interpolation(line, self.known_variables)


def translate_magics(source: str, known_variables: Collection[str]) -> str:
    """Translate the cell body `source`. The result may call functions of `nbdag.export.runtime`."""
    code = source
    try:
        tree = ast.parse(code := transform_ipython_syntax(source))
    except SyntaxError as error:
        raise UnexportableCodeError(f"it has a syntax error: {error.msg}.", code, error.lineno or 1) from None
    check_syntax_supported(tree, code)
    edits = []
    # `added_variables` holds the variables that the translations of the cell's earlier magics assign.
    added_variables: set[str] = set()
    for statement in ast.walk(tree):
        if not isinstance(statement, ast.Expr | ast.Assign) or not isinstance(
            call := statement.value, ast.Call
        ):
            continue
        if not isinstance(call.func, ast.Attribute) or not (magic := parse_magic_call(call)):
            continue
        target = "".join(f"{ast.unparse(name)} = " for name in getattr(statement, "targets", ()))
        usage = MagicUsage(
            magic,
            call.func.attr,
            target,
            statement is tree.body[-1] and not target,
            {*known_variables, *added_variables},
        )
        try:
            replacement = MAGIC_TRANSLATORS.get(magic.name, _omit_or_reject_magic)(usage)
        except UnexportableCodeError as error:
            if usage.is_cell_magic and error.code:  # `error` already refers to a line in the magic's body.
                raise
            raise UnexportableCodeError(
                str(error), code, 0 if usage.is_cell_magic else statement.lineno
            ) from None
        added_variables |= collect_names(ast.parse(replacement), ast.Store)
        indentation = re.split(r"\S", code.split("\n")[statement.lineno - 1])[0]
        if indentation and not ast.parse(replacement).body:
            replacement += "\npass"
        edits.append(build_replacement(statement, indent_code(replacement, indentation).lstrip()))
    return apply_edits(code, edits)


def _build_unsupported_error(usage: MagicUsage, qualifier: str = "") -> UnexportableCodeError:
    advice = f"Write it in Python, or tag the cell with `{SKIP_TAG}`."
    return UnexportableCodeError(
        f"`{usage.prefixed_name}`{qualifier} has no counterpart outside IPython. {advice}"
    )


def _omit_or_reject_magic(usage: MagicUsage) -> str:
    if usage.magic.name not in INTERACTIVE_MAGICS or usage.assignment_prefix:
        raise _build_unsupported_error(usage)
    return ""


def _translate_shell(usage: MagicUsage) -> str:
    command = (
        f"{SHELL_ALIASES[usage.magic.name]} {usage.line}".strip()
        if usage.magic.name in SHELL_ALIASES
        else usage.line
    )
    function = "shell_lines" if usage.shell_method == "getoutput" or usage.magic.name == "sx" else "run_shell"
    return f"{usage.assignment_prefix}{function}({usage.interpolate_line(command)})"


def _translate_shell_script(usage: MagicUsage) -> str:
    if usage.line or not usage.is_cell_magic:
        raise _build_unsupported_error(usage, " with arguments")
    return f"run_program({format_literal(usage.magic.name)}, {format_literal(usage.magic.cell_body)})"


def _translate_writefile(usage: MagicUsage) -> str:
    match = re.fullmatch(r"""((?:-a|--append)\s+)?(['"]?)(.+?)\2(\s+(?:-a|--append))?""", usage.line)
    if not match or not usage.is_cell_magic:
        raise _build_unsupported_error(usage, " with no file")
    append_argument = ", append=True" if match[1] or match[4] else ""
    path_source = usage.interpolate_line(match[3])
    return f"write_file({path_source}, {format_literal(usage.magic.cell_body)}{append_argument})"


def _translate_env(usage: MagicUsage) -> str:
    name, separator, value = usage.line.partition("=" if "=" in usage.line else " ")
    if separator:
        arguments = f"{usage.interpolate_line(name.strip())}, {usage.interpolate_line(value.strip())}"
        return f"{usage.assignment_prefix}set_variable({arguments})"
    return usage.assignment_prefix + (
        f"os.environ[{usage.interpolate_line(name)}]" if name else "dict(os.environ)"
    )


def _translate_sql(usage: MagicUsage) -> str:
    return translate_sql(usage.line, usage.magic.cell_body, usage.assignment_prefix, usage.known_variables)


def _translate_config(usage: MagicUsage) -> str:
    return translate_sql_setting(usage.line) or _omit_or_reject_magic(usage)


def _translate_dotenv(usage: MagicUsage) -> str:
    words = shlex.split(usage.line)
    paths = [format_literal(word) for word in words if not word.startswith("-")]
    override_argument = ", override=True" if {"-o", "--override"}.intersection(words) else ""
    search_call = f"find_dotenv({', '.join([*paths, 'usecwd=True'])})"
    return f"from dotenv import find_dotenv, load_dotenv\nload_dotenv({search_call}{override_argument})"


def _translate_cd(usage: MagicUsage) -> str:
    quiet_argument = ", quiet=True" if usage.line.startswith("-q ") else ""
    directory = usage.line.removeprefix("-q ").strip()
    if directory.startswith("-"):
        raise _build_unsupported_error(usage, " with its history or bookmarks")
    directory = directory.strip("'\"").replace("\\ ", " ") or "~"
    return f"set_folder({usage.interpolate_line(directory)}{quiet_argument})"


def _wrap_in_context_manager(manager: str, body: str, usage: MagicUsage, keeps_value: bool) -> str:
    """Return code that runs `body` inside `with manager:`.

    With `keeps_value`, the value of the last expression of `body` is assigned to `x` in `x = %time ...`, and
    becomes the cell's result if the magic is the cell's last statement.
    """
    body = translate_magics(body, usage.known_variables).rstrip()
    statements = ast.parse(body).body
    # The leading imports of `body` stay above the `with` statement, because the export moves only top-level
    # imports to the top of the file.
    imports = list(takewhile(extract_imports, statements[:-1])) if keeps_value and usage.is_cell_magic else []
    prologue = "".join(f"{ast.unparse(node)}\n" for node in imports)
    if imports:
        body = apply_edits(body, [((1, 0), get_end_position(imports[-1]), "")]).lstrip("; \n")
        statements = ast.parse(body).body
    epilogue = ""
    if statements and isinstance(statements[-1], ast.Expr) and keeps_value and not body.endswith(";"):
        if usage.assignment_prefix or usage.is_last_statement:
            prefix = usage.assignment_prefix or f"{TIMED_VARIABLE_NAME} = "
            body = apply_edits(body, [build_prefix_insertion(statements[-1], prefix)])
        if usage.is_last_statement:
            epilogue = f"\n{TIMED_VARIABLE_NAME}"
    elif usage.assignment_prefix:
        epilogue = f"\n{usage.assignment_prefix}None"
    if not statements:
        body += "\npass"
    return f"{prologue}with {manager}:\n{indent_code(body)}{epilogue}"


def _translate_time(usage: MagicUsage) -> str:
    return _wrap_in_context_manager(
        "timed()", usage.magic.cell_body if usage.is_cell_magic else usage.line, usage, keeps_value=True
    )


def _translate_capture(usage: MagicUsage) -> str:
    words = shlex.split(usage.line)
    streams = ", ".join(f"{name}=False" for name in ("stdout", "stderr") if f"--no-{name}" in words)
    name = "".join(f" as {word}" for word in words if word.isidentifier())
    return _wrap_in_context_manager(
        f"captured({streams}){name}", usage.magic.cell_body, usage, keeps_value=False
    )


def _translate_timeit(usage: MagicUsage) -> str:
    line = WRAPPER_FLAGS_PATTERN.sub("", f"{usage.line} ", count=1).strip()
    flags = usage.line.removesuffix(line)
    if usage.assignment_prefix or re.search(r"-\w*[ov]", flags):
        raise _build_unsupported_error(usage, " with its result kept")
    counts = {"number": re.search(r"-n\s*(\d+)", flags), "repeat": re.search(r"-r\s*(\d+)", flags)}
    options = "".join(f", {name}={int(match[1])}" for name, match in counts.items() if match)
    setup_source, body_source = (line, usage.magic.cell_body) if usage.is_cell_magic else ("", line)
    setup = translate_magics(setup_source, usage.known_variables).strip()
    body = translate_magics(body_source, usage.known_variables).strip()
    statements = ast.parse(body).body
    if not setup and len(statements) == 1 and isinstance(statements[0], ast.Expr):
        return f"time_it(lambda: {ast.unparse(statements[0])}{options})"
    # As in IPython, `setup` (the statement on the `%%timeit` line) and the timed `body` run in one function,
    # so that `body` can read the variables of `setup`, and neither binds a variable of the notebook.
    loop = f"for _ in loops:\n{indent_code(body if statements else 'pass')}"
    bound_names = analyze_statements(*ast.parse(f"{setup}\n{body}").body).definite_writes
    lines = [setup, loop, "return locals()" if bound_names else ""]
    function = indent_code("\n".join(filter(None, lines)))
    return f"def timed_loop(loops):\n{function}\n\ntime_loop(timed_loop{options})"


MAGIC_TRANSLATORS: dict[str, Callable[[MagicUsage], str]] = {
    **dict.fromkeys(("!", "sx", *SHELL_ALIASES), _translate_shell),
    **dict.fromkeys(("bash", "sh"), _translate_shell_script),
    **dict.fromkeys(("writefile", "file"), _translate_writefile),
    **dict.fromkeys(("env", "set_env"), _translate_env),
    "capture": _translate_capture,
    "cd": _translate_cd,
    "config": _translate_config,
    "dotenv": _translate_dotenv,
    "sql": _translate_sql,
    "pwd": lambda usage: f"{usage.assignment_prefix}os.getcwd()",
    "time": _translate_time,
    "timeit": _translate_timeit,
    "xdel": lambda usage: f"del {usage.line.removeprefix('-n ')}",
}
