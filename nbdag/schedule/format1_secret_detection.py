"""The secret detection that nbdag used with store format 1.

The directory of a schedule's state is named after a hash of the schedule's parameters, excluding the secret
ones. Finding a directory that format 1 wrote requires the same choice of secrets, so these rules must not
change.
"""

import re
from collections.abc import Mapping

WORD_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z])(?=[A-Z])|[-. ]")
SECRET_NAME_PATTERN = re.compile(
    r"pass(word|wd|phrase|code)|secret|credential|(api|access|private|account|license|signing|encryption)_?key"
    r"|token(?![a-z])|authorization|(?<![a-z])(pwd?|pass|auth|creds?|pat|jwt|bearer|cookie)(?![a-z])"
)
NON_SECRET_NAME_PATTERN = re.compile(
    r"_(path|file|dir|env|type|method|count|limit|budget|length|size|rate|pattern)$|^(pad|eos|bos|unk|sep)_"
)
KEY_NAME_PATTERN = re.compile(r"(?<![a-z])keys?(?![a-z])")
KEY_VALUE_PATTERN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})\S{16,}")
EMBEDDED_SECRET_PATTERN = re.compile(
    r"://[^/:@\s]*:([^/\s]+)@"  # postgres://me:password@host
    r"|(?i:password|pwd|token|secret|api_?key|accountkey|sig)=([^;&\s]+)"  # Server=db;Pwd=password
    r"|\bBearer (\S{8,})"
    r"|\b((?:sk-|[sr]k_live_|gh[opsu]_|github_pat_|glpat-|hf_|xox[abps]-|AKIA|AIza|eyJ)(?=[\w.-]*\d)[\w.-]{16,})"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----\s*([^-]+)"
)


def is_format1_secret(name: str, value: object, inside_secret: bool = False) -> bool:
    name = WORD_BOUNDARY_PATTERN.sub("_", name).lower()
    has_secret_name = inside_secret or bool(
        SECRET_NAME_PATTERN.search(name) and not NON_SECRET_NAME_PATTERN.search(name)
    )
    if isinstance(value, Mapping):
        return any(is_format1_secret(str(key), item, has_secret_name) for key, item in value.items())
    if isinstance(value, list | tuple):
        return any(is_format1_secret(name, item, has_secret_name) for item in value)
    if not isinstance(value, str | int | float) or isinstance(value, bool) or not (text := str(value)):
        return False
    is_key = KEY_NAME_PATTERN.search(name) and KEY_VALUE_PATTERN.fullmatch(text)
    return bool(has_secret_name or is_key or EMBEDDED_SECRET_PATTERN.search(text))
