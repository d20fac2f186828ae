"""Random notebooks, and their results in plain Python.

Every cell works whatever the others are, since the first one binds all the names.
"""

import io
import os
import random
import tempfile
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass

from hypothesis import strategies as st

SETUP_SOURCE = """
import random
from pathlib import Path
import numpy as np
random.seed(7)
rng = random.Random(7)
n, m = 1, 2
a, b, c = [1], [2], [3]
box = {"held": [4]}
u, v = np.arange(4), np.ones(4, int)
def helper(x): return x + n
class Thing:
    def __init__(self, size): self.size = size
    def twice(self): return self.size * m
thing = Thing(1)
Path("p.txt").write_text("1"); Path("q.txt").write_text("2");
"""
STATE_EXPRESSION = """(
    n, m, a, b, c, box, u.tolist(), v.tolist(), thing.twice(), helper(0), isinstance(thing, Thing),
    a is b, b is c, a is c, box["held"] is a, box["held"] is b, bool(np.shares_memory(u, v)),
    Path("p.txt").read_text(), Path("q.txt").read_text(), hash(random.getstate()[1]), hash(rng.getstate()[1]),
)"""
STATEMENT_TEMPLATES = [
    # rebinding
    "{number} = {number2} + {k}",
    "{number} = sum({list}) % 97",
    "{number} += {k}",
    "{list} = [{number}, {k}]",
    "{list} = {list2}[:3] + [{k}]",
    "if {number} % 2: {list} = [{k}]",
    "del {list}; {list} = [{k}]",
    # mutation
    "{list}.append({number})",
    "{list} += [{k}]",
    "{list}[0] = {k}",
    "box['held'].append({k})",
    "thing.size += {k}",
    "{array} += {k}",
    "(lambda items: items.reverse())({list})",
    # aliases and views
    "{list} = {list2}",
    "box = {{'held': {list}}}",
    "{list} = box['held']",
    "{array} = {array2}[::-1]",
    "{array} = {array2} * {k} % 97",
    # helpers and classes
    "def helper(x): return x * {k} + {number}",
    "{number} = helper({k}) % 97",
    "thing = Thing({number})",
    "{number} = thing.twice() % 97",
    "{number} = eval('{number2} + {k}')",
    # generators
    "{number} = random.randrange(97)",
    "{number} = rng.randrange(97)",
    "random.seed({k})",
    # files
    "Path('{file}.txt').write_text(str({number}));",
    "{number} = int(Path('{file}.txt').read_text())",
    "{number} = int(open('txt.{file}'[::-1]).read())",
    # prints
    "print({number}, {list})",
    "print(int({array}.sum()))",
]
PLACEHOLDER_CHOICES = {"number": "nm", "list": "abc", "array": "uv", "file": "pq"}
placeholder_strategy = st.fixed_dictionaries(
    {
        name + suffix: st.sampled_from(letters)
        for name, letters in PLACEHOLDER_CHOICES.items()
        for suffix in ("", "2")
    }
    | {"k": st.integers(1, 5)}
)
statement_strategy = st.builds(
    lambda text, placeholders: text.format(**placeholders),
    st.sampled_from(STATEMENT_TEMPLATES),
    placeholder_strategy,
)
cell_body_strategy = st.lists(statement_strategy, min_size=1, max_size=3).map("\n".join)


@dataclass
class GeneratedCell:
    body: str
    options: str | None  # None for a plain cell

    def render_source(self, index):
        return self.body if self.options is None else f"%%task t{index} {self.options}\n{self.body}"


def build_notebook_strategy(options):
    cells = st.builds(GeneratedCell, cell_body_strategy, st.sampled_from([*options, *options, None]))
    return st.lists(cells, min_size=2, max_size=7)


def render_cell_sources(cells):
    return [SETUP_SOURCE.strip(), *(cell.render_source(index) for index, cell in enumerate(cells))]


def run_without_nbdag(cells):
    """Return the final state in plain Python, and the stdout of each cell."""
    namespace, stdouts, generator = {"__name__": "plain"}, [], random.getstate()
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as directory, chdir(directory):
        for body in (SETUP_SOURCE, *(cell.body for cell in cells)):
            with redirect_stdout(io.StringIO()) as stdout:
                exec(body, namespace)
            stdouts.append(stdout.getvalue())
        state = eval(STATE_EXPRESSION, namespace)
    random.setstate(generator)
    return state, stdouts
