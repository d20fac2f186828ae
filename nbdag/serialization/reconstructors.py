"""The functions that stored pickles call to rebuild the values of the standard library.

A pickle names each function by its tag in `reconstructor_tags`. The positional parameters of each function
are part of the storage format.
"""

import functools
import importlib
import io
import os
import pickle
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

from nbdag.core.stat_signatures import build_stat_signature
from nbdag.serialization.canonical_nan import unpickle_preserving_nan


def return_unchanged(value: Any) -> Any:
    return value


def load_module(name: str, version: str) -> Any:
    """Import module `name`. `version` is an argument only so that the fingerprint includes the version."""
    return importlib.import_module(name)


def load_module_attribute(module_name: str, attribute_name: str) -> Any:
    return getattr(importlib.import_module(module_name), attribute_name)


def rebuild_tree(data: bytes | memoryview) -> Any:
    """Load `data`, the bytes of a `PickledTree`."""
    return unpickle_preserving_nan(data)


def rebuild_set(set_type: Any, items: Sequence[Any], presized: bool) -> Any:
    """Return a set of `items`. If `presized` is true, the hash table is allocated at its final size.

    The iteration order depends on whether the table was resized while `items` were inserted.
    """
    return set_type(dict.fromkeys(items) if presized else items)


def rebuild_dict_iterator(view_method: str, remaining_items: Sequence[Any]) -> Any:
    if view_method == "keys":
        return iter(dict.fromkeys(remaining_items))
    if view_method == "items":
        return iter(dict(remaining_items).items())
    return iter(dict(enumerate(remaining_items)).values())


def rebuild_function(
    code: CodeType, namespace: dict[str, Any], closure: tuple[CellType, ...] | None
) -> FunctionType:
    return FunctionType(code, namespace, closure=closure)


def create_closure_cell() -> CellType:
    return CellType()


def set_state_and_fields(instance: Any, state_and_fields: tuple[Any, tuple[tuple[str, Any], ...]]) -> None:
    """Call `instance.__setstate__`, and then assign each native field that the call left at another value."""
    state, fields = state_and_fields
    instance.__setstate__(state)
    for name, content in fields:
        if getattr(instance, name) != content:
            setattr(instance, name, content)


def set_attributes(target: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def rebuild_lru_cache_wrapper(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def rebuild_closed_file(name: Any, mode: str, encoding: str | None, buffered: bool) -> Any:
    """Return a closed file object that reports `name`, without opening the file of that name."""
    with open(os.devnull, mode.replace("x", "w"), -1 if buffered else 0, encoding) as file:
        binary_file: Any = getattr(file, "buffer", file)
        getattr(binary_file, "raw", binary_file).name = name
    return file


def create_attribute_dict(cls: Any) -> Any:
    """Return an empty instance of the `dict` subclass `cls` that is its own `__dict__`."""
    instance = dict.__new__(cls)
    object.__setattr__(instance, "__dict__", instance)
    return instance


def create_uninitialized_instance(cls: type) -> Any:
    return cls.__new__(cls) if issubclass(cls, io.IOBase) else object.__new__(cls)


def update_instance_dict(target: object, attributes: dict[str, Any]) -> None:
    vars(target).update(attributes)


def unpickle_all(data: memoryview) -> list[Any]:
    """Return the values that one pickler wrote to `data` in consecutive `dump` calls."""
    file = io.BytesIO(data)
    unpickler = pickle.Unpickler(file)
    values = []
    while file.tell() < len(data):
        values.append(unpickler.load())
    return values


def close_handle(handle: Any, method_name: str) -> Any:
    getattr(handle, method_name)()
    return handle


def rebuild_closed_connection(package_name: str) -> Any:
    return close_handle(importlib.import_module(package_name).connect(":memory:"), "close")


def reopen_file(
    module_name: str, opener_name: str, path: str, signature: tuple[int, ...], keywords: Any
) -> Any:
    """Call `module_name.opener_name` with `path`, provided that the file still has `signature`."""
    if build_stat_signature(os.stat(path)) != signature:
        raise pickle.UnpicklingError("a file that it holds open has changed")
    return load_module_attribute(module_name, opener_name)(path, **dict(keywords))


def create_exhausted_generator() -> Any:
    generator = (item for item in [None])
    generator.close()
    return generator


def rebuild_closed_csv_object(line_count: int | None) -> Any:
    """Return a CSV reader that has read `line_count` lines, or a writer if `line_count` is None."""
    import csv

    with io.StringIO("\n" * (line_count or 0)) as file:
        if line_count is None:
            return csv.writer(file)
        reader = csv.reader(file)
        if line_count:
            list(reader)
        return reader


def rebuild_exception(cls: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    return BaseException.__new__(cls, *arguments)


def register_implementations(dispatcher: Any, implementations: Sequence[tuple[type, Any]]) -> None:
    for cls, implementation in implementations:
        dispatcher.register(cls, implementation)


def call_new_method(cls: Any, *arguments: Any) -> Any:
    return cls.__new__(cls, *arguments)
