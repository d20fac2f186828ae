"""Translates JupySQL's `%sql`, `%%sql` and settings into calls of `nbdag.export.runtime.sql`."""

import keyword
import re
from collections.abc import Collection

from nbdag.export.cells.block import SKIP_TAG, UnexportableCodeError
from nbdag.export.source_editing import format_bracketed_list, format_literal

# JupySQL keeps its current connection and its `autopandas` setting internally. An export keeps both in the
# variables with these names, which pass between tasks like the user's variables.
CONNECTION_VARIABLE = "sql_connection"
AUTOPANDAS_VARIABLE = "sql_autopandas"
STATE_VARIABLES = (CONNECTION_VARIABLE, AUTOPANDAS_VARIABLE)
SETTING_PATTERN = re.compile(r"SqlMagic\.(\w+)\s*=\s*(.+)")
DISPLAY_SETTINGS = ("displaycon", "displaylimit", "feedback", "short_errors", "style")
RESULT_TARGET_PATTERN = re.compile(r"\s*([^\W\d]\w*)\s*(=?)\s*<<")
TEMPLATE_FIELD_PATTERN = re.compile(r"\{\{\s*(.*?)\s*\}\}", re.DOTALL)
# This pattern finds the names in a query that may be Python variables: a bind parameter, as in `:limit`, or a
# table name, as in `FROM sales`, which DuckDB may resolve to a data frame of that name.
VARIABLE_PATTERN = re.compile(r"(?:(?<![:\w]):|\b(?:from|join)\s+)([^\W\d]\w*)", re.IGNORECASE)


def translate_sql(line: str, body: str, assignment_prefix: str, known_variables: Collection[str]) -> str:
    """Return the statements for the magic with the arguments `line` and the cell body `body`."""
    if option := re.search(r"(?:^|\s)(--[a-z][\w-]*|^-[a-zA-Z]\b)", line):
        raise _build_unsupported_error(f"the option `{option[1]}`")
    statements = []
    first_word, _, remainder = line.partition(" ")
    if "://" in first_word or first_word.startswith("$") or (not remainder and line in known_variables):
        target = first_word if first_word in known_variables else _generate_template(first_word)
        statements.append(f"{CONNECTION_VARIABLE} = connect_database({target})")
        line = remainder
    elif line and not remainder and "<<" not in line and not (body and line.isalpha()):
        raise _build_unsupported_error(f"the connection alias `{line}`")
    elif CONNECTION_VARIABLE not in known_variables:
        statements.append(f'{CONNECTION_VARIABLE} = connect_database("$DATABASE_URL")')
    query, epilogue = f"{line}\n{body}", []
    if result_target := RESULT_TARGET_PATTERN.match(query):
        query = query[result_target.end() :]
        if result_target[2]:  # The form `name= <<` also returns the query's result.
            epilogue.append(f"{assignment_prefix}{result_target[1]}")
        assignment_prefix = f"{result_target[1]} = "
    if query := query.strip():
        arguments = [CONNECTION_VARIABLE, _generate_template(query)]
        if AUTOPANDAS_VARIABLE in known_variables:
            arguments.append(AUTOPANDAS_VARIABLE)
        variables = dict.fromkeys(VARIABLE_PATTERN.findall(query))
        arguments += [f"{name}={name}" for name in variables if name in known_variables]
        statements.append(format_bracketed_list(f"{assignment_prefix}run_sql(", arguments, depth=1))
    return "\n".join([*statements, *epilogue])


def translate_sql_setting(line: str) -> str | None:
    """Return the code for `%config line`, or None if the setting does not affect the result of a query."""
    if not (match := SETTING_PATTERN.fullmatch(line)) or match[1] in DISPLAY_SETTINGS:
        return None
    if match[1] == "autopandas":
        return f"{AUTOPANDAS_VARIABLE} = {match[2]}"
    if match[1] == "named_parameters" and not re.search("disabled|False", match[2]):
        return None
    raise _build_unsupported_error(f"the setting `{match[1]}`")


def _generate_template(text: str) -> str:
    """Return an expression for the Jinja template `text`, whose fields must be variables."""
    if "{%" in text or "{#" in text:
        raise _build_unsupported_error("a Jinja statement")
    segments = TEMPLATE_FIELD_PATTERN.split(text)
    if len(segments) == 1:
        return format_literal(text)
    for field in segments[1::2]:
        if not field.isidentifier() or keyword.iskeyword(field):
            raise _build_unsupported_error(f"the Jinja expression `{field}`")
    segments[::2] = (segment.replace("{", "{{").replace("}", "}}") for segment in segments[::2])
    segments[1::2] = (f"{{{field}}}" for field in segments[1::2])
    return "f" + format_literal("".join(segments))


def _build_unsupported_error(feature: str) -> UnexportableCodeError:
    return UnexportableCodeError(
        f"{feature} of `%sql` has no counterpart outside IPython. "
        f"Write it in Python, or tag the cell with `{SKIP_TAG}`."
    )
