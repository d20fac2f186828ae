"""The values of a library that has no integration behave as they do without task headers."""

import sys
import warnings
from pathlib import Path

import pytest

from nbdag.serialization.snapshot_cache import take_snapshot
from tests.support.notebook_driver import split_cells, strip_headers

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

# `Index` and `Message` keep their state outside of their attributes, and expose it as SWIG does, through
# properties whose functions are not Python functions.
LIBRARY_SOURCE = """
import ctypes, itertools, warnings, weakref
from functools import partial

def define_field(index):
    def get_field(self): return self._memory[index]
    def set_field(self, content): self._memory[index] = content
    return property(partial(get_field), partial(set_field))

class Index:
    size, limit = define_field(0), define_field(1)
    def __init__(self, size): self._memory = (ctypes.c_int * 2)(size, 0)
    length = property(partial(lambda _: warnings.warn("deprecated")), partial(print))
    def __getstate__(self): return {"size": self.size}
    def __setstate__(self, state): self.__init__(state["size"])

class Message:
    code = define_field(0)
    def __init__(self, content): self._memory = (ctypes.c_ubyte * len(content))(*content)
    def __reduce__(self): return Message, (bytes(self._memory),)
    def select_tail(self):
        tail = Message(b"")
        tail._memory = (ctypes.c_ubyte * 1).from_address(ctypes.addressof(self._memory) + 1)
        return tail
    def to_bytes(self): return bytes(self._memory)

class Handle:
    mode = property(partial(lambda _: print("the handle is closed")), partial(print))
    def __reduce__(self): raise TypeError("cannot pickle a handle")

class Leaf:
    value = None
    def __hash__(self): return id(self)

class LazyFile:
    def __init__(self, path): self.file, self.is_loaded = open(path, "rb"), False
    def __getstate__(self):
        self.is_loaded = True
        return {"is_loaded": True, "file": None}

class Counter:
    count = 1000
COUNTER, global_count, iterator = Counter(), 1000, itertools.count(1000)
class SingletonId:
    def __init__(self):
        self.id = COUNTER.count
        COUNTER.count += 1
class GlobalId:
    def __init__(self):
        global global_count
        self.id = global_count = global_count + 1
class IteratorId:
    def __init__(self): self.id = next(iterator)

labels = {}
def label_frame(frame, label):
    key = id(frame)
    labels[key] = label + "!", weakref.ref(frame, lambda _: labels.pop(key))
    return frame
def get_label(frame): return labels.get(id(frame), [None])[0]
"""
REACTION = "from rdkit.Chem.rdChemReactions import ReactionFromSmarts\n"
# Each case has a notebook in which "EDITED" becomes 1 and then 2, and an expression.
CASES = {
    "field that the pickle omits": (
        "index = vendor.Index(3)\nindex.limit = EDITED\n%%task read\nout = index.limit",
        "out",
    ),
    "task that assigns an omitted field": (
        "%%task create\nindex = vendor.Index(3)\n%%task tune\nindex.limit = 7\n---\nout = EDITED",
        "index.limit",
    ),
    "state behind a getter": (
        f"{REACTION}%%task create\nreaction = ReactionFromSmarts('C>>O')\n"
        "reaction.SetProp('name', 'x')\n"
        "---\nout = EDITED",
        "reaction.GetPropsAsDict()",
    ),
    "reader of state behind a getter": (
        f"{REACTION}%%task create\nreaction = ReactionFromSmarts('C>>O')\n%%task name\n"
        "reaction.SetIntProp('size', EDITED)\n%%task read\nout = reaction.GetIntProp('size')",
        "out",
    ),
    "part of a native object": (
        "%%task create\nmessage = vendor.Message(b'ab')\ntail = message.select_tail()\n"
        "---\ntail.code = EDITED",
        "message.to_bytes()",
    ),
    "mutable object with a hash": (
        "%%task create\nleaf = vendor.Leaf()\n%%task wrap\ntree = [leaf]\n---\nleaf.value = EDITED",
        "tree[0].value",
    ),
    "object that pickling would load": (
        "%%task create\nlazy = vendor.LazyFile('site-packages/vendor.py')\n---\nout = EDITED",
        "lazy.is_loaded, lazy.file.close()",
    ),
    "frame in a library's table": (
        "import pandas\n%%task create\nframe = vendor.label_frame(pandas.Series([1]), 'a')\n"
        "---\nout = EDITED",
        "vendor.get_label(frame)",
    ),
    **{
        f"counter of {name}": (
            f"%%task first\nfirst = vendor.{name}()\n%%task second\nsecond = vendor.{name}(), EDITED",
            "first.id, second[0].id",
        )
        for name in ("SingletonId", "GlobalId", "IteratorId")
    },
}


@pytest.fixture(autouse=True)
def library(monkeypatch):
    Path("site-packages").mkdir()
    Path("site-packages/vendor.py").write_text(LIBRARY_SOURCE)
    monkeypatch.syspath_prepend("site-packages")
    yield
    sys.modules.pop("vendor", None)


def run_in_new_kernel(shell, cells):
    shell.cells = ()
    shell.restart()
    sys.modules.pop("vendor", None)
    assert not any(output.error_name for output in shell.run_all(cells))


@pytest.mark.parametrize("name", CASES)
def test_edit_and_restart_match_plain_run(shell, name):
    source, expression = CASES[name]
    original, edited = (f"import vendor\n{source}".replace("EDITED", digit) for digit in "12")
    results = []
    for cells in (strip_headers(split_cells(edited)), original, edited):
        run_in_new_kernel(shell, cells)
        results.append(shell.evaluate_repr(expression))
    assert results[2] == results[0]


def test_omitted_field_is_restored(shell):
    for _ in range(2):
        run_in_new_kernel(shell, "import vendor\n%%task create\nindex = vendor.Index(3)\nindex.limit = 7")
    assert shell.evaluate_literal("index.size, index.limit") == (3, 7)
    assert shell.get_states() == {"create": "cached"}


def test_fingerprint_shows_no_warning_of_deprecated_field(recwarn):
    import vendor

    warnings.simplefilter("always")
    assert take_snapshot(vendor.Index(3), None).digest
    assert not recwarn


def test_task_that_keeps_no_id_is_restored(shell):
    for _ in range(2):
        run_in_new_kernel(shell, "import vendor\n%%task count\nout = len([vendor.SingletonId()])")
    assert shell.get_states() == {"count": "cached"}


def test_getters_of_an_unpicklable_object_are_not_called(shell):
    outputs = shell.run_all("import vendor\n%%task create\nhandle = vendor.Handle()")
    assert [output.stdout for output in outputs] == ["", ""]
