"""The literal tags by which stored pickles name nbdag's own objects.

`pickle` writes a function or class as its `__module__` and `__qualname__`. Registration sets those to
`TAG_MODULE` and the tag, so every pickler writes the tag, including one nested in a library's `__reduce__`.
A tag and its function's positional parameters are part of the storage format: never change or remove one.
"""

import sys
from collections.abc import Mapping
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from nbdag.core.registry import import_built_in_package, load_integrations
from nbdag.serialization.extension_points import TAG_LIBRARIES

TAG_MODULE = "nbdag.stored"  # This module has no file. It exists only in `sys.modules`.
KEYWORD_MARKER_TAG = "cache_keyword_marker"
CANONICAL_NAN_TAG = "nan"


def register_tags(objects_by_tag: Mapping[str, Any]) -> None:
    """Make each of `objects_by_tag` resolve from its tag, and each function or class pickle as its tag."""
    for tag, target in objects_by_tag.items():
        setattr(_tag_module, tag, target)
        if isinstance(target, FunctionType | type):
            target.__module__ = TAG_MODULE
            target.__qualname__ = tag


def resolve_tag(tag: str) -> Any:
    """Return the object of `tag`. If an integration owns `tag`, import the integration's library first."""
    objects_by_tag = vars(_tag_module)
    if tag not in objects_by_tag and not tag.startswith("__"):
        import_built_in_package()
        if library := TAG_LIBRARIES.get_entries().get(tag):
            import_module(library)
            load_integrations()
    if tag not in objects_by_tag:
        raise AttributeError(f"module {TAG_MODULE!r} has no tag {tag!r}")
    return objects_by_tag[tag]


_tag_module = sys.modules.setdefault(TAG_MODULE, ModuleType(TAG_MODULE))
vars(_tag_module)["__getattr__"] = resolve_tag
