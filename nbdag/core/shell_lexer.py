"""Splitting of a header or a command into words, with shell quoting."""

import re
import shlex

from nbdag.core.errors import NbdagError
from nbdag.core.lazy_patterns import compile_lazily

# The alternatives match, in order: a single-quoted string, an escaped quote or space, a double-quoted string,
# a comment, and any other backslash, as in a Windows path.
SPECIAL_TOKEN_PATTERN = compile_lazily(
    r"""'[^']*'|\\["' ]|"(?:\\"|[^"])*"|(?P<comment>(?<!\S)#.*)|(?P<backslash>\\)"""
)
LITERAL_BACKSLASH_PATTERN = compile_lazily(r"""\\(?!")""")


def split_shell_words(line: str) -> list[str]:
    """Split `line`. A `#` starts a comment only at the start of a word.

    A backslash escapes only a quote or a space.
    """
    lexer = shlex.shlex(SPECIAL_TOKEN_PATTERN.sub(_escape_for_shlex, line), posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.whitespace += "\N{NO-BREAK SPACE}"
    try:
        return list(lexer)
    except ValueError:
        raise NbdagError(f"this line has a quote that is not closed: {line}") from None


def _escape_for_shlex(match: re.Match[str]) -> str:
    if match["comment"]:
        return ""
    if match["backslash"] or match[0].startswith('"'):
        return LITERAL_BACKSLASH_PATTERN.sub(r"\\\\", match[0])
    return match[0]
