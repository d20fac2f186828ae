"""Def-use analysis, checked on examples and against the execution of generated code."""

import ast
import random
import re
import sys
import textwrap

import pytest

from nbdag.analysis.def_use import analyze_def_use

NAMES = "abcd"
# In these templates, N is a name, E an expression and B a block. `record_read` returns a random value or
# raises.
EXPRESSIONS = """
    record_read(N) ; record_read(N) ; record_read() ; (N := E) ; (E and E) ; (E if E else E) ; (E == E == E)
    {bool(E): E} ; f"{record_read(N)}"
    [E for N in make_list(E)] ; [E for N in make_list() if E for N in make_list(E)]
    {0: E for N in make_list()}
    list(E for N in make_list()) ; (lambda N=E: E)() ; (lambda: E)() ; call_value(N)
    [E for record_read(N).x in make_list()]
"""
STATEMENTS = """
    E ; N = E ; N = E ; N = N = E ; N, *N = E, E ; N: E ; N: int = E ; del N ; assert E, E ; N @= E
    import os as N ; from os import sep as N ; from star_module import * ; break ; continue ; call_value(N)
    if E:B ; if E:B|else:B ; for N in make_list(E):B ; for N in make_list():B|else:B
    while record_read(E):B|else:B
    try:B|except Exception:B ; try:B|except Exception as N:B|else:B
    try:B|finally:B ; try:B|except* Exception:B
    with make_context() as N:B ; with suppress(Exception):B
    match make_list(E):|    case [N, *N] if E:BB|    case [] as N:BB
    match {0: E}:|    case {0: N, **N}:BB
    def N(N=E):B ; def N():|    global N B ; def N():B|call_value(N) ; @call_value|def N():B
    class N:B ; class N:|    global N B
"""
GENERIC_STATEMENTS = "def N[N](x: record_read(N)):B ; class N[N]:B ; type N[N] = record_read(N)"


def split_templates(text):
    return [template.strip() for template in re.split(r" ; |\n", text) if template.strip()]


def expand_template(rng, template, depth):
    def expand_placeholder(placeholder):
        if placeholder[0] == "N":
            return rng.choice(NAMES)
        if placeholder[0] == "E":
            return expand_template(
                rng, rng.choice(split_templates(EXPRESSIONS)[: None if depth > 0 else 3]), depth - 1
            )
        return "\n" + textwrap.indent(generate_block(rng, depth - 1), "    " * len(placeholder[0]))

    return re.sub(r"\b(N|E|BB?)\b", expand_placeholder, template.replace("|", "\n"))


def generate_block(rng, depth):
    choices = [
        template
        for template in split_templates(f"{STATEMENTS}\n{GENERIC_STATEMENTS}")
        if depth > 0 or "B" not in template
    ]
    return "\n".join(expand_template(rng, rng.choice(choices), depth) for _ in range(rng.randint(1, 3)))


class TracedExecution:
    """Executes `code` in a namespace of `TracedValue` objects, and records which of them it reads."""

    def __init__(self, code, rng):
        self.rng = rng
        self.read_names = set()
        self.remaining_reads = 60
        self.initial_namespace = {name: TracedValue(name, self) for name in NAMES}
        functions = {
            "record_read": self.record_read,
            "make_list": self.make_list,
            "call_value": self.call_value,
            "make_context": lambda: memoryview(b""),
        }
        self.namespace = self.initial_namespace | functions | {"suppress": __import__("contextlib").suppress}
        try:
            exec(code, self.namespace)
            self.completed = True
        except Exception:
            self.completed = False

    def record_read(self, value=None):
        self.read_names.update([value.name] if isinstance(value, TracedValue) else ())
        self.remaining_reads -= 1
        if self.remaining_reads > 0 and self.rng.random() < 0.05:
            raise ValueError
        return TracedValue("", self) if self.remaining_reads > 0 and self.rng.random() < 0.6 else 0

    def make_list(self, _=None):
        return [0] * self.rng.randint(0, 2)

    def call_value(self, value):
        if self.record_read(value) is not None and callable(value) and self.remaining_reads > 0:
            value()


class TracedValue:
    def __init__(self, name, execution):
        self.name = name
        self.execution = execution

    def __matmul__(self, _):
        return self.execution.record_read(self)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(4))
def test_def_use_covers_every_executed_read_and_write(seed, monkeypatch):
    monkeypatch.setitem(sys.modules, "star_module", type(sys)("star_module"))
    sys.modules["star_module"].d = 0
    rng, completed_count = random.Random(seed), 0
    while completed_count < 1500:
        source = generate_block(rng, rng.randint(1, 3))
        try:
            code = compile(source, "<cell>", "exec")
        except SyntaxError:
            continue
        def_use = analyze_def_use(ast.parse(source))
        for execution in (TracedExecution(code, rng) for _ in range(3)):
            changed_names = {
                name
                for name in NAMES
                if execution.namespace.get(name) is not execution.initial_namespace[name]
            }
            assert execution.read_names - {""} <= def_use.reads.keys(), source
            assert changed_names <= {*def_use.writes, *"d" * def_use.has_star_import}, source
            assert set(NAMES) - execution.namespace.keys() <= def_use.deletes, source
            if execution.completed:
                completed_count += 1
                assert def_use.definite_writes.keys() <= changed_names & execution.namespace.keys(), source


@pytest.mark.parametrize(
    ("source", "reads", "definite_writes"),
    [
        ("x = 1; y = x", "", "x y"),
        ("x = x + 1", "x", "x"),
        ("[x for x in xs]", "xs", ""),
        ("if p: x = 1\nelse: x = 2\nx", "p", "x"),
        ("for x in xs: y = x", "xs", ""),
        ("def f(): return g", "", "f"),
        ("def f(): return g\nf()", "g", "f"),
        ("class C:\n  x = y\n  def f(self): return z", "y", "C"),
        ("try: import a\nexcept E: a = 0", "E", "a"),
        ("get_ipython().run_line_magic('time', 'y = f(x)')", "get_ipython f x", "y"),
    ],
)
def test_def_use_is_exact_on_examples(source, reads, definite_writes):
    def_use = analyze_def_use(ast.parse(source))
    assert (list(def_use.reads), sorted(def_use.definite_writes)) == (reads.split(), definite_writes.split())
