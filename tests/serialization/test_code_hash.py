"""The global names of a code fingerprint agree with `dis`."""

import dis
import inspect
import json

import pytest

from nbdag.serialization.code_hash import compute_code_fingerprint

EXTENDED_ARGUMENT_CODE = eval("lambda: [" + ", ".join(f"name{i}.part{i}" for i in range(700)) + "]").__code__
CLASS_BODY_CODE = compile("class A:\n    global b\n    a = b = c\n    del b", "", "exec").co_consts[0]


@pytest.mark.parametrize(
    "code", [EXTENDED_ARGUMENT_CODE, CLASS_BODY_CODE, json.dumps.__code__, inspect.getfile.__code__]
)
def test_global_names_match_disassembly(code):
    instructions = (
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname.endswith(("_GLOBAL", "LOAD_NAME"))
    )
    assert compute_code_fingerprint(code).global_names == tuple(
        dict.fromkeys(instruction.argval for instruction in instructions)
    )
