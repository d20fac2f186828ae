"""Finds literal secrets in text: source code in any language, a message, a URL or a connection string."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from nbdag.core.secrets.rules import (
    NAME_HINT_WORDS,
    NAME_HINTS,
    NameKind,
    classify_name,
    is_placeholder,
    is_secret_string,
)

SECRET_MASK = "********"

TOKEN_PREFIXES = (
    *("sk-", "sk_live_", "rk_live_", "gho_", "ghp_", "ghs_", "ghu_", "github_pat_", "glpat-", "hf_"),
    *("xoxa-", "xoxb-", "xoxp-", "xoxs-", "AKIA", "AIza", "eyJ"),
)
TOKEN_PREFIX_PATTERN = "|".join(TOKEN_PREFIXES)
LOWER_CASE_TOKEN_PREFIXES = tuple(map(str.lower, TOKEN_PREFIXES))
URL_HINT_PATTERN = r"://[^/\s]{0,200}:"
# A hint is a substring that may introduce a secret, such as `password=` or `ghp_`. `HINT_PATTERN` is matched
# against lower-cased text, and text without a match has no secret.
HINT_PATTERN = (
    rf"""(?:{NAME_HINTS}|login|sig(?==))[\w-]{{0,40}}+["'\]]{{0,2}}[ \t]*[=:(,]"""
    rf"|{URL_HINT_PATTERN}|%env |%set_env |--token |--api-key |password |bearer "
    rf"|private key-|{TOKEN_PREFIX_PATTERN.lower()}"
)
# Every match of `HINT_PATTERN` starts with one of these prefixes. A substring search is far faster than that
# pattern.
HINT_PREFIXES = (
    *NAME_HINT_WORDS,
    *("login", "sig=", "://", "%env ", "%set_env ", "--token ", "--api-key ", "private key-"),
    *LOWER_CASE_TOKEN_PREFIXES,
)
HINT_CHARACTERS = frozenset("".join(HINT_PREFIXES))
LONG_TEXT_CHARACTERS = 1 << 14
# In the tables below, each pattern maps to lower-case substrings, one of which occurs in each of its matches.
# A text without any of them is not searched, which also saves compiling the pattern.
# These patterns match secrets that are recognisable without a name. Group 1 is the secret.
TOKEN_PATTERN = (
    rf"(?<![\w+/-])((?:{TOKEN_PREFIX_PATTERN})"
    rf"(?=[\w.-]{{0,99}}\d)(?=[\w.-]{{0,99}}[A-Za-z\d]{{16}})[\w.-]{{16,}})"
)
FORMAT_PATTERNS = {
    r"""://[^/:\s"']*:(?!\d+[?#,])([^/\s"]+)@(?=[\w\[{$%/])""": ("://",),  # postgres://me:password@host
    r"\b(?:Bearer|Authorization: (?:Basic|[Tt]oken)) (?![a-z]{1,19}\b(?!-))([\w.~+/=-]{8,})": (
        "bearer ",
        "authorization: ",
    ),
    TOKEN_PATTERN: LOWER_CASE_TOKEN_PREFIXES,
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----\s*([^-]+?)\s*(?:-----|\Z)": ("private key-",),
}
NAME = r"(?<![\w-])(?P<name>[\w-]{2,80}+)"
QUOTED_VALUE = (
    r"""[rbuRBU]{0,2}(?P<quote>"{3}|'{3}|["'])(?P<value>(?:\\.|(?!(?P=quote))[^\\\n])*+)(?P=quote)"""
)
# This pattern matches a user name and a password, in a tuple or as positional arguments.
LOGIN_PATTERN = (
    rf"""(?P<name>[aA]uth|login)\s*(?:=\s*)?\(\s*(?:"[^"\n]*"|'[^'\n]*'|\w+),\s*{QUOTED_VALUE}\s*\)"""
)
BARE_VALUE = r"""(?P<value>\{[^}]{0,256}\}|[^\s;&"'\\]{1,2048}+)"""
# This pattern matches `name=value` in a DSN, a query string or a command. In Python source it is applied only
# inside string literals, because it would also match a keyword argument.
BARE_PATTERN = rf"{NAME}={BARE_VALUE}"
# These patterns match a name with its value: first a quoted value, and then a value in a shell command.
NAMED_PATTERNS = {
    rf"""{NAME}(?:["']\]?)?[ \t]*(?::[ \t]*str[\w |]*=|==?|:)\s*(?:\(\s*\n\s*)?{QUOTED_VALUE}""": ("'", '"'),
    rf"""(?:getenv|get|setdefault|putenv)\(\s*["']{NAME}["'],\s*(?:default=)?{QUOTED_VALUE}""": (
        "get(",
        "env(",
        "setdefault(",
    ),
    LOGIN_PATTERN: ("auth", "login"),
    rf"(?i:(?P<name>password)) {QUOTED_VALUE}(?=\s*[;\"']|\s*$)": ("password ",),  # SQL's PASSWORD clause
    rf"(?:%env|%set_env|\bexport)[ \t]+{NAME}(?:[ \t]*=[ \t]*|[ \t]+){BARE_VALUE}": (
        "%env",
        "%set_env",
        "export",
    ),
    rf"(?m)^[ \t!]*(?=[A-Z_\d]+=[^\s(\[]+(?:[ \t]+[a-z]|$)){NAME}={BARE_VALUE}(?<![,)])(?!\S)": ("=",),
    rf"(?<!\S)--(?P<name>password|token|api-key)[ =](?!-){BARE_VALUE}": ("--",),
}
STRING_LITERAL_PATTERN = r"""(?s)"{3}.*?"{3}|'{3}.*?'{3}|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'"""


class SecretLiteral(NamedTuple):
    """A secret at `text[start:end]`.

    `name` is the variable or key that the text assigns the secret to, or is empty if there is none.
    """

    start: int
    end: int
    name: str


def has_secret_literal(text: str) -> bool:
    """Return whether the source code `text` contains a literal secret."""
    return bool(find_secrets_in_source(text))


def redact_literals(text: str, *, is_source: bool = True) -> str:
    """Mask the literal secrets in `text`. Pass `is_source=False` for a message or a log."""
    pieces: list[str] = []
    offset = 0
    for start, end, _ in sorted(find_secrets_in_source(text) if is_source else find_secrets_in_text(text)):
        if start >= offset:
            pieces += text[offset:start], SECRET_MASK
        offset = max(offset, end)
    return "".join(pieces) + text[offset:]


@lru_cache(maxsize=1024)
def find_secrets_in_source(source: str) -> tuple[SecretLiteral, ...]:
    if not _has_secret_hint(source):
        return ()
    literals = list(_iter_secret_pattern_matches(source))
    for string in re.finditer(STRING_LITERAL_PATTERN, source):
        if "=" in string[0]:
            literals += _iter_named_literals(BARE_PATTERN, source, *string.span())
    return tuple(literals)


def find_secrets_in_text(text: str) -> list[SecretLiteral]:
    """Return the secrets in `text`, which is a string's value or a program's output."""
    if not _has_secret_hint(text):
        return []
    literals = []
    offset = 0
    # The full patterns are slow, so they search only the lines with a hint. A private key spans lines.
    for line in [text] if "PRIVATE KEY-" in text else text.split("\n"):
        if _has_secret_hint(line):
            matches = chain(
                _iter_secret_pattern_matches(line), _iter_named_literals(BARE_PATTERN, line, 0, len(line))
            )
            literals += [SecretLiteral(start + offset, end + offset, name) for start, end, name in matches]
        offset += len(line) + 1
    return literals


def _has_secret_hint(text: str) -> bool:
    text = text.lower()
    prefixes: Iterable[str] = HINT_PREFIXES
    # A prefix is skipped if `text` lacks one of its characters, since a search for one character is 20 times
    # as fast as a search for a substring.
    if len(text) > LONG_TEXT_CHARACTERS:
        prefixes = filter(set(filter(text.__contains__, HINT_CHARACTERS)).issuperset, prefixes)
    for prefix in filter(text.__contains__, prefixes):
        # Many environment variables hold a URL, and `URL_HINT_PATTERN` compiles ten times as fast as
        # `HINT_PATTERN`.
        pattern = re.compile(URL_HINT_PATTERN if prefix == "://" else HINT_PATTERN)
        offset = -1
        while (offset := text.find(prefix, offset + 1)) >= 0:
            if pattern.match(text, offset):
                return True
    return False


def _iter_secret_pattern_matches(text: str) -> Iterator[SecretLiteral]:
    lower_case_text = text.lower()
    for pattern in _iter_candidate_patterns(FORMAT_PATTERNS, lower_case_text):
        for match in re.finditer(pattern, text):
            if not is_placeholder(match[1]):
                yield SecretLiteral(*match.span(1), "")
    for pattern in _iter_candidate_patterns(NAMED_PATTERNS, lower_case_text):
        yield from _iter_named_literals(pattern, text, 0, len(text))


def _iter_candidate_patterns(patterns: Mapping[str, Iterable[str]], lower_case_text: str) -> Iterator[str]:
    for pattern, substrings in patterns.items():
        if any(map(lower_case_text.__contains__, substrings)):
            yield pattern


def _iter_named_literals(pattern: str, text: str, start: int, end: int) -> Iterator[SecretLiteral]:
    search = re.compile(pattern).search
    while match := search(text, start, end):
        name, value = match["name"], match["value"]
        kind = classify_name(name)
        if name == "sig":  # `sig` is the signature parameter of a signed URL.
            kind = NameKind.QUALIFIED_KEY
        elif pattern is LOGIN_PATTERN:
            kind = NameKind.SECRET
        if is_secret_string(kind, value):
            yield SecretLiteral(*match.span("value"), name)
        start = match.end("name")  # the value may contain another pair, as in `url=host?token=...`
