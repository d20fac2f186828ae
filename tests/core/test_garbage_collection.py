import gc
import sys
import weakref
from pathlib import Path

import pytest

from nbdag.core.garbage_collection import MIN_PROMOTED_OBJECTS, assume_long_lived_objects


class Cycle:
    def __init__(self):
        self.cycle = self


def allocate_objects():
    return [[] for _ in range(2 * MIN_PROMOTED_OBJECTS)]


def test_garbage_from_before_and_inside_the_block_is_freed():
    gc.collect()
    earlier = weakref.ref(Cycle())
    with assume_long_lived_objects():
        assert earlier() is None
        inner, _objects = weakref.ref(Cycle()), allocate_objects()
    assert gc.get_count()[0] < MIN_PROMOTED_OBJECTS
    gc.collect()
    assert inner() is None


def test_objects_that_other_code_froze_stay_frozen():
    gc.freeze()
    try:
        with assume_long_lived_objects():
            _objects = allocate_objects()
        assert gc.get_freeze_count()
    finally:
        gc.unfreeze()


@pytest.mark.parametrize(("directory", "expected"), [("site-packages", False), ("project", True)])
def test_collector_is_paused_only_while_a_task_imports_a_library(shell, monkeypatch, directory, expected):
    Path(directory).mkdir()
    Path(directory, "probing.py").write_text("import gc\nwas_enabled = gc.isenabled()")
    Path(directory, "failing.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(directory)
    shell.execute("%%task a\nimport probing")
    shell.execute("%%task b\ntry:\n    import failing\nexcept ImportError:\n    pass")
    assert sys.modules.pop("probing").was_enabled is expected
    assert gc.isenabled()
