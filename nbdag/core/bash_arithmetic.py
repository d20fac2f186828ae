"""Guard bash's arithmetic, which evaluates a variable's value as an expression and so can run commands.

A `plain` export embeds this module, so it uses only the standard library.
"""

import re
from collections.abc import Mapping

ARITHMETIC_PATTERN = re.compile(
    r"\(\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)\)"  # This alternative matches $(( … )) and (( … )).
    r"|\$\[([^\]]*)\]"
    r"|(?:^|[;&|])[ \t]*let[ \t]([^\n;&|]*)"
    r"|\[\[[^\]\n]*?(\S+\s+-(?:eq|ne|lt|le|gt|ge)\s+\S+)",
    re.MULTILINE,
)
# Command substitutions and expansions such as `${#name}` do not put a variable's value into the expression,
# so the names inside them are not operands. An expansion with a default, such as `${name:-0}`, does.
NON_OPERAND_PATTERN = re.compile(
    r"\$\([^()]*\)|`[^`]*`|\$\{(?!\w+(?:\}|:?[-=?]))[^}]*\}|-(?:eq|ne|lt|le|gt|ge)\b"
)
# This pattern matches an assignment whose value does not use the assigned variable, or a `for` or a `read`.
ASSIGNED_NAME_PATTERN = re.compile(
    r"(?<![$\w{])(\w+)\s?=(?!=)(?![^\n;]*\b\1\b)|\b(?:for|read(?:\s+-\w+)*)\s+(\w+)"
)
NUMBER_PATTERN = re.compile(r"\s*[-+]?\d+(\.\d*)?\s*")
# This pattern matches a value such as `a[$(command)]`. Bash runs that command if it evaluates the value as
# arithmetic, which it also does in constructs that `ARITHMETIC_PATTERN` does not match.
SUBSCRIPT_COMMAND_PATTERN = re.compile(r"\w\[.*(\$\(|`|\$\{)", re.DOTALL)
POSSIBLE_ARITHMETIC_PATTERN = re.compile(
    r"\(\(|\$\[|\[\[|\b(let|read|unset|declare|local|typeset)\b|\$\{(!|\w+[:\[])|\w\[|\s-\w*[iv]\b"
)


def find_arithmetic_operands(script: str) -> list[str]:
    """Return the variables that `script` uses in arithmetic and does not initialize itself."""
    expressions = " ".join("".join(groups) for groups in ARITHMETIC_PATTERN.findall(script))
    assigned_names = {"".join(groups) for groups in ASSIGNED_NAME_PATTERN.findall(script)}
    names = re.findall(r"\b[A-Za-z_]\w*", NON_OPERAND_PATTERN.sub(" ", expressions))
    return [name for name in names if name not in assigned_names]


def check_arithmetic_operands(script: str, variables: Mapping[str, str]) -> None:
    """Raise `ValueError` if `script` could evaluate one of `variables` that is not a number."""
    operands = find_arithmetic_operands(script)
    may_evaluate = POSSIBLE_ARITHMETIC_PATTERN.search(script)
    for name, text in variables.items():
        if name in operands and not NUMBER_PATTERN.fullmatch(text):
            raise ValueError(f"the bash script does arithmetic with `{name}`, whose value is not a number")
        if may_evaluate and SUBSCRIPT_COMMAND_PATTERN.search(text):
            raise ValueError(f"bash arithmetic would run a command that is inside the value of `{name}`")
