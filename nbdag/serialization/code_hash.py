"""The fingerprint of a code object, which ignores its file name, line numbers and comments."""

from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from nbdag.serialization.bytecode import iter_instructions
from nbdag.serialization.digest_cache import compute_repr_digest

# Each operation that accesses a global maps to the number of low bits of its argument that are flags. The
# other bits index `co_names`.
FLAG_BITS_BY_OPERATION = {
    "LOAD_GLOBAL": 1,
    "LOAD_NAME": 0,
    "LOAD_FROM_DICT_OR_GLOBALS": 0,
    "STORE_GLOBAL": 0,
    "DELETE_GLOBAL": 0,
}
NESTED_FUNCTION_FLAG = 0x10  # `inspect.CO_NESTED`


class CodeFingerprint(NamedTuple):
    digest: str
    global_names: tuple[str, ...]  # The code or its nested functions read or assign these names.


NAMED_TUPLE_FIELD_TYPE = type(vars(CodeFingerprint)["digest"])


@lru_cache(maxsize=4096)
def compute_code_fingerprint(code: CodeType) -> CodeFingerprint:
    global_names = dict.fromkeys(iter_global_names(code)) if code.co_names else {}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            global_names |= dict.fromkeys(compute_code_fingerprint(constant).global_names)
    signature = (
        code.co_argcount,
        code.co_posonlyargcount,
        code.co_kwonlyargcount,
        code.co_flags & ~NESTED_FUNCTION_FLAG,
    )
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    constants = list(map(_normalize_constant, code.co_consts))
    return CodeFingerprint(
        compute_repr_digest(code.co_code, code.co_exceptiontable, signature, names, constants),
        tuple(global_names),
    )


def iter_global_names(code: CodeType) -> Iterator[str]:
    """Yield the global names that `code` accesses."""
    for operation, argument in iter_instructions(code):
        if operation in FLAG_BITS_BY_OPERATION:
            yield code.co_names[argument >> FLAG_BITS_BY_OPERATION[operation]]


def _normalize_constant(constant: object) -> object:
    if isinstance(constant, CodeType):
        return compute_code_fingerprint(constant).digest, "code"
    if isinstance(constant, frozenset):
        return sorted(map(repr, constant)), "set"
    # `repr` raises `ValueError` for an int with too many digits, but `hex` does not.
    return [hex(constant)] if type(constant) is int else constant
