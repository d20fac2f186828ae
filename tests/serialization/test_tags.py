"""Stored pickles name nbdag's objects by tag."""

import functools
import itertools
import pickle
import re
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from nbdag.core.registry import import_built_in_package
from nbdag.observe.process_settings import DefaultSetting
from nbdag.serialization import reconstructors
from nbdag.serialization.extension_points import TAG_LIBRARIES
from nbdag.serialization.payloads import serialize_values
from nbdag.serialization.reconstructor_tags import VALUE_TAGS
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.serialization.tags import TAG_MODULE, resolve_tag

DEFINITIONS = """
type Pair[T] = tuple[T, T]

@functools.cache
def scale[T](value: T, factor: int = 2) -> T:
    return value * factor

class Box[T]:
    item: T

    def get_item(self) -> T:
        return super().get_item()

scale(1, factor=3)
"""


def find_module_paths(data):
    return set(re.findall(rb"nbdag\.[a-z_.]+", data))


def test_value_pickles_hold_no_module_path():
    namespace = {"__name__": "__main__", "functools": functools}
    exec(DEFINITIONS, namespace)
    array = np.arange(6)
    values = [
        pd.DataFrame({"a": [1, None], "b": ["x", "y"]}),
        [
            array,
            array[2:],
            {1, 2},
            list(range(1000)),
            iter({"a": 1}),
            itertools.chain("ab", "c"),
            np,
            DefaultSetting,
        ],
        [namespace["scale"], namespace["Box"]],
    ]
    for value in values:
        [package], _ = serialize_values({"value": take_snapshot(value, namespace)}, {}, namespace)
        assert find_module_paths(package.pickle_bytes) == {b"nbdag.stored"}


@pytest.mark.parametrize("tag", [tag for tag, target in VALUE_TAGS.items() if callable(target)])
def test_plain_pickler_writes_tag(tag):
    assert pickle.dumps(VALUE_TAGS[tag], 0).startswith(f"cnbdag.stored\n{tag}\n".encode())


def test_every_reconstructor_has_tag():
    untagged = [
        name
        for name, member in vars(reconstructors).items()
        if getattr(member, "__module__", None) == reconstructors.__name__
    ]
    assert untagged == []


def test_integration_tags_resolve_before_library_is_imported():
    program = """
import pickle, sys
import nbdag.serialization.payloads
assert "numpy" not in sys.modules and "pandas" not in sys.modules
assert pickle.loads(b"cnbdag.stored\\npandas_object\\n.").__name__ == "rebuild_frame"
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_integration_tag_resolves():
    import_built_in_package()
    libraries = TAG_LIBRARIES.get_entries()
    tags = {tag for tag, library in libraries.items() if library != "torch" or find_spec("torch")} - {"nan"}
    assert len(tags) >= 9
    assert {tag: (resolve_tag(tag).__module__, resolve_tag(tag).__qualname__) for tag in tags} == {
        tag: (TAG_MODULE, tag) for tag in tags
    }


def test_unknown_tag_raises_attribute_error():
    with pytest.raises(AttributeError, match="no tag 'missing'"):
        resolve_tag("missing")


def test_tags_resolve_in_process_that_only_deserializes():
    data = pickle.dumps(reconstructors.return_unchanged)
    program = f"import pickle, {serialize_values.__module__}; assert pickle.loads({data!r})(7) == 7"
    subprocess.run([sys.executable, "-c", program], check=True)
