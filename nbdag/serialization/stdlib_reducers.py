"""Reducers for the standard library's types that cannot be pickled, or whose own pickle loses state."""

import dataclasses
import functools
import gc
import re
import sys
from collections import Counter, defaultdict
from operator import methodcaller
from types import CellType, MappingProxyType
from typing import Any, NoReturn

from nbdag.core.reasons.serialization import BorrowedMemory
from nbdag.serialization import reconstructors
from nbdag.serialization.closed_handles import register_handle_reducers
from nbdag.serialization.errors import UnpicklableValueError
from nbdag.serialization.extension_points import REDUCERS
from nbdag.serialization.itertools_reducers import LAYOUTS, reduce_iterator
from nbdag.serialization.lru_caches import KEYWORD_MARKER
from nbdag.serialization.reduction import NEW_OBJECT, Reducer, Reduction
from nbdag.serialization.round_trip_trust import VERIFIED_FALLBACK_TYPES
from nbdag.serialization.tags import KEYWORD_MARKER_TAG, TAG_MODULE
from nbdag.serialization.xml_elements import create_lazy_fields, is_element_type

SINGLEDISPATCH_WRAPPER_CODE: object = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
DICT_VIEW_METHODS = ("keys", "values", "items")
DICT_VIEW_TYPES = {type(getattr({}, method)()): method for method in DICT_VIEW_METHODS}
DICT_ITERATOR_TYPES = {type(iter(getattr({}, method)())): method for method in DICT_VIEW_METHODS}


def reduce_single_dispatcher(dispatcher: Any) -> Reduction:
    """Reduce a `functools.singledispatch` function, whose closure holds weak references."""
    arguments = (dispatcher.__wrapped__,)
    implementations = tuple(dispatcher.registry.items())
    return (
        functools.singledispatch,
        arguments,
        implementations,
        None,
        None,
        reconstructors.register_implementations,
    )


def _reduce_exception(error: BaseException) -> Reduction | None:
    """Reduce `error` without a call of its `__init__`, whose parameters may not match `error.args`."""
    cls = type(error)
    if error.__traceback__ or error.__cause__ or error.__context__ or error.__suppress_context__:
        return None
    has_native_fields = cls.__basicsize__ != BaseException.__basicsize__
    if has_native_fields or cls.__reduce__ is not BaseException.__reduce__:
        return None
    return (
        reconstructors.rebuild_exception,
        (cls, error.args),
        vars(error),
        None,
        None,
        reconstructors.update_instance_dict,
    )


def _reduce_closure_cell(cell: CellType) -> Reduction:
    # `cell_contents` is passed as the reduction's state and not as a constructor argument, because the
    # contents may be the function that holds `cell`, and `pickle` allows such a cycle only through the state.
    state = None if cell == CellType() else (None, {"cell_contents": cell.cell_contents})
    return reconstructors.create_closure_cell, (), state


def _reduce_dict_view(view: Any) -> Reduction:
    return methodcaller(DICT_VIEW_TYPES[type(view)]), tuple(gc.get_referents(view))


def _reduce_dict_iterator(iterator: Any) -> Reduction:
    """Preserve the type of `iterator`, whose own pickle loads as a list iterator."""
    _, (remaining_items,) = iterator.__reduce__()
    return reconstructors.rebuild_dict_iterator, (DICT_ITERATOR_TYPES[type(iterator)], tuple(remaining_items))


def _reduce_defaultdict(mapping: Any) -> Reduction | None:
    """Reduce an instance of a `defaultdict` subclass.

    The default pickle drops the instance's attributes, and passes `default_factory` to an `__init__` that may
    not accept it.
    """
    cls = type(mapping)
    has_attributes = hasattr(mapping, "__dict__") and not hasattr(cls, "__getattr__")
    if not has_attributes or cls.__reduce__.__qualname__ != "defaultdict.__reduce__":
        return None
    state = vars(mapping), {"default_factory": mapping.default_factory}
    return NEW_OBJECT, (cls,), state, None, iter(mapping.items())


def _reduce_counter(counter: Any) -> Reduction | None:
    """Reduce a counter that has attributes, which its own pickle drops."""
    cls: Any = type(counter)
    if not vars(counter) or cls.__reduce__ is not Counter.__reduce__:
        return None
    return NEW_OBJECT, (cls,), vars(counter), None, iter(dict.items(counter))


def _reduce_current_decimal_context(context: object) -> Reduction | None:
    get_context = sys.modules["decimal"].getcontext
    return (get_context, ()) if context is get_context() else None


def _reduce_mapping_proxy(proxy: object) -> Reduction:
    """Reduce `proxy` to a view of its mapping, which cloudpickle would copy instead.

    `dataclasses._EMPTY_METADATA`, which all dataclass fields without metadata share, is reduced by name.
    """
    if proxy is vars(dataclasses)["_EMPTY_METADATA"]:
        return reconstructors.load_module_attribute, ("dataclasses", "_EMPTY_METADATA")
    return MappingProxyType, tuple(gc.get_referents(proxy))


def _reduce_keyword_marker(value: object) -> Reduction | None:
    if value is not KEYWORD_MARKER:
        return None
    return reconstructors.load_module_attribute, (TAG_MODULE, KEYWORD_MARKER_TAG)


def _reduce_regex_match(match: re.Match[Any]) -> Reduction | None:
    # A match is pickled as the `search` or `fullmatch` call that reproduces it. A search from `match.pos`
    # finds only the first match, so for a later match from `finditer`, `match.start()` is tried too.
    for start in (match.pos, match.start()):
        for method in (match.re.search, match.re.fullmatch):
            candidate = method(match.string, start, match.endpos)
            if candidate and candidate.regs == match.regs:
                return methodcaller(method.__name__, match.string, start, match.endpos), (match.re,)
    return None


def _reduce_partial(function: functools.partial[Any]) -> Reduction:
    """Reduce `function` without an empty `__dict__`, which Python creates when it is first accessed."""
    state = function.func, function.args, function.keywords, vars(function) or None
    return functools.partial, (function.func,), state


def _reject_memoryview(_view: memoryview) -> NoReturn:
    raise UnpicklableValueError(BorrowedMemory())


def register_stdlib_reducers() -> None:
    register_handle_reducers()
    REDUCERS.register(BaseException, _reduce_exception)
    REDUCERS.register(Counter, _reduce_counter)
    REDUCERS.register("decimal.Context", _reduce_current_decimal_context)
    REDUCERS.register(defaultdict, _reduce_defaultdict)
    REDUCERS.register("xml.Element", create_lazy_fields, predicate=is_element_type)
    VERIFIED_FALLBACK_TYPES.register("xml.Element", True, predicate=is_element_type)
    reducers_by_exact_type: dict[type, Reducer] = {
        CellType: _reduce_closure_cell,
        functools.partial: _reduce_partial,
        MappingProxyType: _reduce_mapping_proxy,
        memoryview: _reject_memoryview,
        object: _reduce_keyword_marker,
        re.Match: _reduce_regex_match,
        **dict.fromkeys(DICT_VIEW_TYPES, _reduce_dict_view),
        **dict.fromkeys(DICT_ITERATOR_TYPES, _reduce_dict_iterator),
        **dict.fromkeys(LAYOUTS, reduce_iterator),
    }
    for cls, reducer in reducers_by_exact_type.items():
        REDUCERS.register(cls, reducer, inherited=False)
