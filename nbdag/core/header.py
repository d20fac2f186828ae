"""Parsing of the first line of a task cell: `%%task name …` or `# task: name …`."""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from nbdag.core.errors import NbdagError
from nbdag.core.limits import MAX_HEADER_CHARACTERS
from nbdag.core.options import DEFAULT_OPTIONS, FLAG_OPTIONS, OPTION_PARSERS, TaskOptions, parse_options
from nbdag.core.shell_lexer import split_shell_words

# Comment lines may precede a header. A `%%task` line takes precedence over a `# task:` comment above it.
HEADER_LINE_PATTERN = re.compile(
    r"\s*+(?:(?:#[^\n]*\n\s*+)*+(?P<magic>%%task)(?![^\s])"
    r"|(?:#[^\n]*\n\s*+)*?#[ \t]*task:)(?P<line>[^\n]*)\n?"
)
INNER_HEADER_PATTERN = re.compile(r"^(?:%%task(?!\S)|#[ \t]*task:(?P<line>.*)).*", re.MULTILINE)
WORD_PATTERN = re.compile(r"[^\W\d][\w-]*")
OPTION_PREFIX_PATTERN = re.compile(r"\w+=")


class TaskHeader(Struct, frozen=True):
    name: str
    options: TaskOptions = DEFAULT_OPTIONS


def is_task_name(text: str) -> bool:
    """Return whether `text` is a Python identifier, or a word that may contain hyphens."""
    return (
        text.isidentifier()
        or (text[:1] + text[1:].replace("-", "_")).isidentifier()
        or bool(WORD_PATTERN.fullmatch(text))
    )


@lru_cache(maxsize=1)  # Several callers split the source of the executing cell.
def split_header_and_body(source: str) -> tuple[str | None, str]:
    """Return the text after `%%task` in `source`, or None for a plain cell, and the body."""
    match = HEADER_LINE_PATTERN.match(source)
    if not match or not (match["magic"] or _is_header_comment(match["line"].split())):
        return None, source
    return match["line"].strip(), source[match.end() :]


def find_task_name(source: str) -> str | None:
    """Return the task name in the header of the cell `source`, without validating the header."""
    header, _ = split_header_and_body(source)
    return header.split()[0] if header else None


def iter_inner_headers(body: str) -> Iterator[re.Match[str]]:
    """Yield the lines of `body` that look like a header, as after merging two cells.

    A `# task:` comment without options is not yielded, because ignoring that comment changes no result.
    """
    for match in INNER_HEADER_PATTERN.finditer(body):
        words = (match["line"] or "").partition("#")[0].split()
        if match["line"] is None or (len(words) > 1 and _is_header_comment(words)):
            yield match


def create_misplaced_header_error(header_line: str) -> NbdagError:
    return NbdagError(
        f"`{header_line}` is in the middle of a cell. A cell has one header, above its code: "
        "split the cell there."
    )


def parse_header(line: str) -> TaskHeader:
    """Parse `name option=value flag …`, with values quoted as in a shell."""
    if is_task_name(line):
        return TaskHeader(line)
    if len(line) > MAX_HEADER_CHARACTERS:
        raise NbdagError(f"a task header is limited to {MAX_HEADER_CHARACTERS:,} characters.")
    name, *option_words = _tokenize_header(line) or [""]
    if not is_task_name(name):
        cause = f"{name!r} cannot name a task" if name and "=" not in name else "this task has no name"
        raise NbdagError(f"{cause}. Start with a word of letters, digits and underscores: `%%task clean`.")
    raw_options: dict[str, object] = {}
    for word in option_words:
        option, equals, value = word.partition("=")
        if option in raw_options:
            raise NbdagError(f"task {name!r} has the option {option!r} twice. Keep one of them.")
        if option in OPTION_PARSERS and option not in FLAG_OPTIONS and not equals:
            raise NbdagError(f"task {name!r} has `{option}` with no value. Write {option}=… with no spaces.")
        raw_options[option] = value if equals else True
    return TaskHeader(name, parse_options(name, raw_options))


def _is_header_comment(words: list[str]) -> bool:
    """Distinguish `# task: clean deps=load` from prose such as `# task: clean the data`."""
    if not words or not is_task_name(words[0]):
        return False
    other_words = [word for word in words[1:] if word not in FLAG_OPTIONS]
    return (
        not other_words or other_words[0].startswith("#") or bool(OPTION_PREFIX_PATTERN.match(other_words[0]))
    )


def _tokenize_header(line: str) -> list[str]:
    words: list[str] = []
    for word in split_shell_words(line):  # A list with spaces, such as `deps=a, b`, is joined into one word.
        if (
            words
            and (words[-1].endswith(",") or word.startswith(","))
            and not OPTION_PREFIX_PATTERN.match(word)
        ):
            words[-1] += word
        else:
            words.append(word)
    return words
