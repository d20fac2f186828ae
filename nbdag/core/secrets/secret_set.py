"""The secrets seen so far, and the search for them in text and in serialized data."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from nbdag.core.secrets.literals import (
    SECRET_MASK,
    find_secrets_in_source,
    find_secrets_in_text,
    redact_literals,
)
from nbdag.core.secrets.rules import is_distinctive
from nbdag.core.secrets.value_search import NON_SECRET_TYPES, is_secret_integer, iter_secrets

MIN_SUBSTRING_CHARACTERS = 8  # A shorter secret, or a number, is masked only as a whole word.
# Each line of a multi-line secret is also masked on its own, if the line has at least this many characters.
MIN_LINE_CHARACTERS = 8
# A buffer is searched in chunks of this size. A chunk stays in the CPU cache while it is searched for each
# secret in turn, so main memory is read only once.
CHUNK_BYTES = 1 << 18
NUMERIC_BUFFER_FORMATS = frozenset({"e", "f", "d", "g", "Zf", "Zd", "?", "h", "i", "l", "q"})
# A secret that is short or is a common word, such as `postgres`, is masked only where it occurs in one of
# these templates.
PASSWORD_CONTEXTS = ":{}@", "password={}", "PWD={}", "Pwd={}", "Password={}"


class SecretSet:
    """A growing set of secrets, each with its origin, such as the variable `password` or `$API_KEY`.

    A secret is never removed, because a value that was derived from it may outlive its variable.
    """

    def __init__(self) -> None:
        self.has_secret_parameter = False
        self._secrets: set[str] = set()
        # A form is one way of writing a secret, such as its URL-encoded or JSON-escaped text. Each form maps
        # to the text that replaces it.
        self._replacements: dict[str, str] = {}
        self._origins: dict[bytes, str] = {}  # The UTF-8 encoding of each form maps to the secret's origin.
        # This is `_origins` with the forms encoded in UTF-32, the encoding of a NumPy string array.
        self._wide_origins: dict[bytes, str] = {}
        self._pattern: re.Pattern[str] | None = None
        self._raw_environment: dict[Any, Any] = {}

    def __bool__(self) -> bool:
        return bool(self._replacements)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_raw_environment": {}}

    def add_parameters(self, parameters: Mapping[str, object]) -> None:
        for name, value in parameters.items():
            for secret in iter_secrets(name, value, is_parameter=True):
                self.has_secret_parameter = True
                self._add_secret(secret, name)

    def add_variable(self, name: str, value: object) -> None:
        if type(value) in NON_SECRET_TYPES or (type(value) is int and not is_secret_integer(name, value)):
            return
        for secret in iter_secrets(name, value):
            self._add_secret(secret, name if name.isidentifier() else "")

    def add_source(self, source: str) -> None:
        for start, end, name in find_secrets_in_source(source):
            literal = source[start:end]
            self._add_secret(literal, name)
            if "\\" in literal:
                self._add_secret(_decode_escapes(literal), name)

    def add_output(self, text: str) -> None:
        """Add the literal secrets in the printed `text`."""
        for start, end, name in find_secrets_in_text(text):
            self._add_secret(text[start:end], name)

    def add_environment(self) -> None:
        """Add the secrets in `os.environ`. An unchanged environment costs one dictionary comparison."""
        raw_environment = os.environ._data  # type: ignore[attr-defined]
        if raw_environment == self._raw_environment:
            return
        previous, self._raw_environment = self._raw_environment, dict(raw_environment)
        for raw_name, raw_value in self._raw_environment.items() - previous.items():
            name = os.fsdecode(raw_name)
            for secret in iter_secrets(name, os.fsdecode(raw_value)):
                self._add_secret(secret, f"${name}")

    def list_secrets(self) -> list[str]:
        return list(self._secrets)

    def redact_text(self, text: str) -> str:
        """Mask the secrets of this set in `text`, and change nothing else."""
        if not self._replacements or not any(form in text for form in self._replacements):
            return text
        return self._get_pattern().sub(lambda match: self._replacements[match[0]], text)

    def redact_text_and_literals(self, text: str) -> str:
        """Like `redact_text`, and also mask any other literal secret in the message `text`."""
        return redact_literals(self.redact_text(text), is_source=False)

    def redact_source(self, source: str) -> str:
        return self.redact_text(redact_literals(source))

    def trim_incomplete_secret(self, text: str) -> str:
        """Return `text` from a stream, without a suffix that later output may complete to a secret."""
        offset = len(text)
        for form in self._replacements:
            start = text.find(form[0], max(0, len(text) - len(form)))
            while 0 <= start < offset and not form.startswith(text[start:]):
                start = text.find(form[0], start + 1)
            if start >= 0:
                offset = min(offset, start)
        if offset < len(text):
            # If `offset` is inside a complete secret, the cut is moved to the start of that secret.
            for match in self._get_pattern().finditer(text):
                if match.start() < offset < match.end():
                    offset = match.start()
        return text[:offset]

    def find_origin(self, buffers: Iterable[bytes | memoryview]) -> str | None:
        """Return the origin of a secret that occurs in `buffers`, or None. An origin may be empty."""
        if not self._origins:
            return None
        for buffer in buffers:
            for chunk in self._iter_chunks(buffer):
                for encoded, origin in self._origins.items():
                    if encoded in chunk:
                        return origin
                if b"\0" in chunk:
                    for encoded, origin in self._wide_origins.items():
                        if encoded in chunk:
                            return origin
        return None

    def _iter_chunks(self, buffer: bytes | memoryview) -> Iterator[bytes]:
        """Yield `buffer` in chunks that overlap by the longest secret.

        Nothing is yielded for the buffer of a numeric array, which cannot hold text.
        """
        if isinstance(buffer, bytes) and len(buffer) <= CHUNK_BYTES:
            yield buffer
            return
        view = memoryview(buffer)
        with suppress(TypeError, ValueError, BufferError):  # some dtypes have no buffer format
            # `view.obj` may be an array's bytes viewed as `uint8`, so the element type is read from its
            # `base`, which is the original array.
            owner = getattr(view.obj, "base", None)
            if memoryview(view.obj if owner is None else owner).format in NUMERIC_BUFFER_FORMATS:
                return
        overlap = max(map(len, self._wide_origins))
        view = view.cast("B") if view.nbytes else view
        for offset in range(0, view.nbytes, CHUNK_BYTES):
            yield view[offset : offset + CHUNK_BYTES + overlap].tobytes()

    def _add_secret(self, secret: str, origin: str) -> None:
        if secret in self._secrets:
            return
        self._secrets.add(secret)
        if not is_distinctive(secret):
            for context in PASSWORD_CONTEXTS:
                self._add_form(context.format(secret), context.format(SECRET_MASK), origin)
            return
        from urllib.parse import unquote

        lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= MIN_LINE_CHARACTERS]
        for text in filter(is_distinctive, {secret, secret.strip(), unquote(secret), *lines}):
            for form in _list_escaped_forms(text):
                self._add_form(form, SECRET_MASK, origin)
        for form in _list_base64_forms(secret):
            self._add_form(form, SECRET_MASK, origin, is_searched_in_arrays=False)

    def _add_form(self, form: str, replacement: str, origin: str, is_searched_in_arrays: bool = True) -> None:
        # Another thread may be iterating over the dictionaries, so they are replaced instead of updated.
        self._replacements = self._replacements | {form: replacement}
        if is_searched_in_arrays:
            # Without its trailing zeros, ASCII text in UTF-32 matches in either byte order.
            wide_form = form.encode("utf-32-le", "surrogatepass").rstrip(b"\0")
            self._wide_origins = {wide_form: origin} | self._wide_origins
        self._origins = {form.encode(errors="surrogatepass"): origin} | self._origins
        self._pattern = None

    def _get_pattern(self) -> re.Pattern[str]:
        if not self._pattern:
            forms = sorted(self._replacements, key=len, reverse=True)
            self._pattern = re.compile("|".join(map(self._build_form_pattern, forms)))
        return self._pattern

    def _build_form_pattern(self, form: str) -> str:
        pattern = re.escape(form)
        if form.isdigit():
            return rf"(?<!\d)(?<!\d\.){pattern}(?!\.?\d)"
        if form.isalpha() and len(form) < MIN_SUBSTRING_CHARACTERS:
            # The secret may follow an ANSI colour sequence, which ends in the letter `m`, or an escaped
            # newline or tab.
            return rf"(?:(?<![A-Za-z])|(?<=\dm)|(?<=\\[nt])){pattern}(?![A-Za-z])"
        if self._replacements[form].endswith(f"={SECRET_MASK}"):
            return rf"{pattern}(?!\w)"
        return pattern


def _decode_escapes(literal: str) -> str:
    """Return the value of the body of a string literal, with its simple escape sequences applied."""
    return re.sub(r"""\\([\\'"nt])""", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), literal)


def _list_base64_forms(secret: str) -> set[str]:
    """Return the parts of base64 text that only `secret` determines, as in an HTTP `Basic` header.

    Base64 encodes groups of three bytes, so the encoding depends on the offset of `secret` in the whole text.
    The characters that also depend on the bytes before or after `secret` are left out.
    """
    import binascii

    content = secret.encode(errors="surrogatepass")
    forms = set()
    for offset in range(3):
        encoded = binascii.b2a_base64(bytes(offset) + content).decode()
        form = encoded[(offset * 4 + 2) // 3 : (offset + len(content)) * 4 // 3]
        if len(form) >= MIN_SUBSTRING_CHARACTERS:
            forms |= {form, form.replace("+", "-").replace("/", "_")}  # The second alphabet is for URLs.
    return forms


def _list_escaped_forms(text: str) -> set[str]:
    """Return `text` as written in a repr, JSON, HTML, a URL and a shell command.

    A repr escapes `'` only if the string contains both kinds of quote, so both variants are included.
    """
    if re.fullmatch(r"[A-Za-z\d_.-]+", text):
        return {text}
    import html
    import json
    from urllib.parse import quote, quote_plus

    encoded = text.encode(errors="surrogateescape")
    return {
        text,
        *(repr(text)[1:-1], repr(f'"{text}')[2:-1], repr(encoded)[2:-1]),
        *(json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]),
        *(html.escape(text), html.escape(text, quote=False)),
        *(quote(encoded), quote(encoded, safe=""), quote(encoded, safe=" +"), quote_plus(encoded)),
        text.replace("'", "'\"'\"'"),
    }
