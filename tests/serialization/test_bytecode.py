"""Pinned definitions are recompiled from source under another Python version."""

import dis
import linecache
import textwrap
from types import SimpleNamespace

import pytest

from nbdag.serialization import bytecode

IMPORTS = "import collections, contextlib, dataclasses, enum, functools, typing"
CASES = {
    "recursion": ("def f(n, *, step=1):\n    return n and n + f(n - step)", "f(4)", 10),
    "shared closure": (
        "def make():\n    n = 0\n    def add():\n        nonlocal n\n        n += 1\n"
        "    return add, lambda: n\nadd, get = make()",
        "[add(), add(), get()]",
        [None, None, 2],
    ),
    "lambdas on one line": (
        "fs = [lambda: 1, lambda: 2, lambda x: lambda: x + 3]; g = fs[2](1)",
        "[fs[0](), fs[1](), fs[2](2)(), g()]",
        [1, 2, 5, 4],
    ),
    "mangling and super": (
        "class A:\n    def f(self):\n        return 1\nclass B(A):\n    __x = 2\n"
        "    def f(self):\n        return super().f() + self.__x",
        "B().f()",
        3,
    ),
    "super outside a class": ("def f(x):\n    return super(bool, x).__int__()", "f(True)", 1),
    "multiline string": ("class A:\n    def f(self):\n        return '''a\n b'''", "A().f()", "a\n b"),
    "annotations": (
        "def f(x: int) -> int:\n    return x + 1",
        "[f(1), f.__annotations__['x'] is int]",
        [2, True],
    ),
    "type alias": ("type Numbers[T: int = bool] = list[T]", "str(Numbers.__value__)", "list[T]"),
    "class annotations": (
        "@typing.final\nclass A:\n    K = int\n    x: K\n"
        "    @typing.final\n    def f(self, y: K) -> str: ...",
        "str([A.__annotations__, A.f.__annotations__])",
        str([{"x": int}, {"y": int, "return": str}]),
    ),
    "generic function": ("def f[T: int](x: T) -> T:\n    return x + 1", "f(1)", 2),
    "library decorator": (
        "@contextlib.contextmanager\ndef f():\n    yield 3",
        "contextlib.ExitStack().enter_context(f())",
        3,
    ),
    "dataclass": (
        "@dataclasses.dataclass(slots=True)\nclass P:\n    x: int\n    k: typing.ClassVar[int] = 5\n"
        "    y: list = dataclasses.field(default_factory=list)\n"
        "    def __post_init__(self):\n        self.x += 1\np = P(1)",
        "[repr(p), p == P(1), P.k]",
        ["P(x=2, y=[])", True, 5],
    ),
    "named tuple": (
        "P = collections.namedtuple('P', 'x y', defaults=[2])\np = P(1)",
        "repr([p._replace(x=5), P(3)])",
        "[P(x=5, y=2), P(x=3, y=2)]",
    ),
    "typed named tuple": (
        "class P(typing.NamedTuple):\n    x: int\n    y: int = 2\n    def f(self):\n        return self.y",
        "P(1).f()",
        2,
    ),
}


def restore_under_other_python(shell, monkeypatch, source):
    """Pin `source` with bytecode of an unknown version, and restore it with no source in `linecache`."""
    with monkeypatch.context() as other_python:
        other_python.setattr(bytecode, "MAGIC_NUMBER", b"\0\0\r\n")
        other_python.setattr(bytecode, "marshal", SimpleNamespace(dumps=lambda code: b"not loadable"))
        shell.run_all(f"{IMPORTS}\n%%task define\n{source}")
        assert not shell.execute("%dag pin define").error_name
    shell.cells[1] = "%%task define\nraise RuntimeError"
    shell.restart()
    linecache.clearcache()
    shell.execute(IMPORTS, "cell-0")
    return shell.run_cell("define")


@pytest.mark.parametrize("case", CASES)
def test_pinned_definition_is_recompiled(shell, monkeypatch, case):
    source, expression, expected = CASES[case]
    assert not restore_under_other_python(shell, monkeypatch, source).error_message
    assert shell.get_reason("define") == "pinned"
    assert shell.evaluate_literal(expression) == expected


def test_pin_without_source_fails_with_cause_and_remedy(shell, monkeypatch):
    output = restore_under_other_python(shell, monkeypatch, "f = eval('lambda: 1')")
    assert shell.get_states() == {"define": "failed"}
    assert "`<lambda>` was compiled by another Python version" in output.error_message
    assert "%dag unpin define" in output.error_message


@pytest.mark.parametrize(("edited", "is_stored"), [("x + 1", True), ("x - 1", False), ("x + 2", False)])
def test_source_edited_after_compilation_is_not_stored(tmp_path, edited, is_stored):
    path, namespace = tmp_path / "module.py", {}
    exec(compile("def f(x):\n    return x + 1\n", str(path), "exec"), namespace)
    path.write_text(f"def f(x):\n    return {edited}\n")
    _, (_, _, fields) = bytecode.reduce_code(namespace["f"].__code__)
    assert bool(bytecode.CodeSource(*fields).text) == is_stored


@pytest.mark.parametrize("function", [textwrap.TextWrapper.wrap, dis.Formatter.print_instruction_line])
def test_instructions_equal_those_of_dis(function):
    # The 300 names need `EXTENDED_ARG` instructions.
    long_code = compile("; ".join(f"name{index}" for index in range(300)), "<test>", "exec")
    for code in (function.__code__, long_code):
        expected = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
        operations, arguments = zip(*bytecode.iter_instructions(code), strict=True)
        assert list(operations) == [item.opname for item in expected]
        assert all(item.arg in (None, argument) for item, argument in zip(expected, arguments, strict=True))
