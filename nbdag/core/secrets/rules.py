"""Decides whether a string is a secret, from the name that it is bound to and from its own shape.

Patterns in this package are strings, which `re` compiles on first use, so that importing the package is
cheap.
"""

import os
import re
from enum import Enum, auto
from functools import lru_cache

MIN_SECRET_CHARACTERS = 4  # A shorter string would match unrelated text.
MIN_NUMERIC_SECRET_DIGITS = 6
# A shorter value is a secret only if its name is unambiguous, such as `password` (`NameKind.SECRET`).
MIN_AMBIGUOUS_CHARACTERS = 6
MIN_OPAQUE_CHARACTERS = 20  # A run of this many letters is assumed not to be a word.


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# `classify_name` returns `NameKind.ORDINARY` for any name that contains none of these words, so they are a
# fast pre-filter for text.
NAME_HINT_WORDS = ("pass", "pw", "secret", "cred", "token", "key", "auth", "pat", "jwt", "bearer", "cookie")
NAME_HINTS = "|".join(NAME_HINT_WORDS).replace("pat", "pat(?!h)")
SECRET_WORD_SUFFIXES = (
    *("password", "passwords", "passwd", "passphrase", "passcode", "secret", "secrets"),
    *("credential", "credentials", "authorization", "apikey", "accesskey", "secretkey", "privatekey"),
    *("accountkey", "apitoken", "authtoken", "accesstoken", "dbpass", "dbpwd"),
)
SECRET_KEY_QUALIFIERS = _split_words("api access secret private account license signing encryption master")
# Each of these words also has an ordinary meaning, as in `forward_pass` and `for token in text`.
AMBIGUOUS_WORDS = _split_words("token pass pwd pw auth cred creds pat jwt bearer cookie")
# A name that ends in one of these words only describes a secret, as `token_file` and `password_column` do.
DESCRIPTOR_WORDS = _split_words(
    "path file filename dir directory sock socket env var name names id ids type kind mode method provider "
    "backend helper scheme url uri endpoint host port user username email region database dbname db schema "
    "driver count limit budget length len size rate threshold ratio pattern regex format prefix col column "
    "columns field label prompt policy version expiry timeout ttl scope scopes"
)
# After one of these words, `token`, `pass` and `key` refer to ordinary data, as in `eos_token`.
DATA_QUALIFIERS = _split_words(
    "pad eos bos unk sep cls mask oov special start end stop next last first second prev previous current "
    "forward backward low high band sort primary foreign partition group join merge index cache row column "
    "object lookup hash public idempotency"
)
# These are default passwords and ordinary words. They often occur in unrelated data, so finding one there is
# no evidence that a secret has leaked.
COMMON_VALUES = _split_words(
    "postgres postgresql mysql mariadb mongo mongodb redis oracle neo4j elastic airflow minio minioadmin "
    "root admin administrator guest user username test testing demo example sample default local localhost "
    "docker password passwd pass secret token changeme dummy fake empty unused development production "
    "true false none null required optional hidden redacted enabled disabled string text object category "
    "count first last mean data train 123456 1234567 12345678 123456789"
)
# This pattern matches a template field, a variable reference, a mask or a language model's special token.
PLACEHOLDER_PATTERN = r"\{.*\}|\$\{.*\}|\$\(.*|\$[A-Z_]+|\$[a-z_]+|%(\(\w+\))?s|<.*>|\[\w+\]|[*xX.]+|\s*"
FILE_NAME_PATTERN = r"[\w./\\:~ =-]+\.(json|ya?ml|toml|ini|cfg|txt|pem|key|env|csv|parquet|pkl|gz|png|jpg)"


class NameKind(Enum):
    """What a name implies about its value."""

    ORDINARY = auto()
    SECRET = auto()  # Any value of a name such as `db_password` is a secret.
    AMBIGUOUS = auto()  # The value of a name such as `token` is a secret unless it is a word or a number.
    # The value of a name such as `openai_key` is a secret if it looks randomly generated.
    QUALIFIED_KEY = auto()
    # The value of the name `key` is a secret if it looks randomly generated and is not a digest or a UUID.
    BARE_KEY = auto()


@lru_cache(maxsize=4096)
def classify_name(name: str) -> NameKind:
    if not any(map(name.lower().__contains__, NAME_HINT_WORDS)):
        return NameKind.ORDINARY
    words = _split_name(name)
    if not words or words[-1] in DESCRIPTOR_WORDS:
        return NameKind.ORDINARY
    kinds = [_classify_word(word, qualifier) for qualifier, word in zip(["", *words], words, strict=False)]
    if kinds[-1] is NameKind.SECRET or name in ("TOKEN", "PASS"):
        return NameKind.SECRET
    if NameKind.SECRET in kinds:  # A secret word is followed by another word, as in `password_prod`.
        return NameKind.SECRET if words[-1] == "key" else NameKind.AMBIGUOUS
    return kinds[-1]


def is_descriptor_name(name: str) -> bool:
    """Return whether the last word of `name` is in `DESCRIPTOR_WORDS`, as in `db_user` or `host`."""
    return not DESCRIPTOR_WORDS.isdisjoint(_split_name(name)[-1:])


def is_secret_string(kind: NameKind, value: str) -> bool:
    """Return whether `value` is a secret when it is bound to a name of `kind`."""
    is_too_short = kind is not NameKind.SECRET and len(value) < MIN_AMBIGUOUS_CHARACTERS
    if kind is NameKind.ORDINARY or is_too_short or _is_path(value) or is_placeholder(value):
        return False
    if kind is NameKind.SECRET:
        return not re.fullmatch(r"-?\d*\.\d+", value)
    if not re.fullmatch(r"[!-~]+", value) or "://" in value:
        return False
    if len(value) >= MIN_OPAQUE_CHARACTERS and value.isalpha():
        return True
    has_letter = bool(re.search(r"[A-Za-z]", value))
    if kind is NameKind.AMBIGUOUS:
        return has_letter and not value.isalpha() and (len(value) >= 8 or bool(re.search(r"\d", value)))
    if kind is NameKind.BARE_KEY and re.fullmatch(r"[\da-f-]+", value):
        return False
    looks_generated = re.search(r"\d[A-Za-z]+\d.*[A-Za-z]|[A-Za-z]\d+[A-Za-z]+\d|^[sprk]k[-_]", value)
    has_long_run = kind is NameKind.QUALIFIED_KEY and re.search(r"(?=[A-Za-z]*\d)[A-Za-z\d]{12}", value)
    return has_letter and len(value) >= 12 and bool(looks_generated or has_long_run)


def is_placeholder(value: str) -> bool:
    return bool(re.fullmatch(PLACEHOLDER_PATTERN, value))


def is_distinctive(secret: str) -> bool:
    """Return whether an occurrence of `secret` in arbitrary data is evidence of a leak."""
    minimum_length = MIN_NUMERIC_SECRET_DIGITS if secret.isdigit() else MIN_SECRET_CHARACTERS
    return len(secret) >= minimum_length and secret.lower() not in COMMON_VALUES


def _split_name(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"neo4j|[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _classify_word(word: str, qualifier: str) -> NameKind:
    """Classify one `word` of a name. `qualifier` is the preceding word, or empty."""
    if word.endswith(SECRET_WORD_SUFFIXES):
        return NameKind.SECRET
    if qualifier in DATA_QUALIFIERS:
        return NameKind.ORDINARY
    if word in ("key", "keys"):
        if qualifier in SECRET_KEY_QUALIFIERS:
            return NameKind.SECRET
        return NameKind.QUALIFIED_KEY if qualifier else NameKind.BARE_KEY
    if word in ("pwd", "creds") or (qualifier and word in ("token", "pass", "pw")):
        return NameKind.SECRET
    return NameKind.AMBIGUOUS if word in AMBIGUOUS_WORDS else NameKind.ORDINARY


def _is_path(value: str) -> bool:
    """Return whether `value` is a path.

    A generated key may also start with a slash, so such a value counts as a path only if its first component
    is an existing directory, such as `/home`.
    """
    # This check comes first, so that the value of `$PWD`, which is in most environments and has the name of a
    # secret, does not cause the patterns below to be compiled.
    if value.startswith("/") and os.path.isdir("/" + value.split("/")[1]):
        return True
    return bool(re.fullmatch(FILE_NAME_PATTERN, value) or re.match(r"(~|\.\.?)/|[A-Za-z]:\\", value))
