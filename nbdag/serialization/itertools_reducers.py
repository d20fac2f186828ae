"""Pickle reducers for `itertools` iterators, which Python 3.14 neither pickles nor lets a program inspect.

`_read_fields` reads an iterator's state from its C struct without advancing the iterator. Each reducer
returns a call that builds an equivalent iterator through the public constructors only, so a stored pickle
does not depend on the struct layout. Stored pickles refer to the `restore_*` functions by tag.
"""

import copy
import copyreg
import gc
import itertools
import operator
import struct
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from nbdag.core.patches import PatchSet
from nbdag.core.reasons.serialization import (
    AmbiguousIteratorPosition,
    CurrentGroup,
    PartlyConsumedGroupBy,
    UnknownIteratorLayout,
)
from nbdag.serialization.errors import UnpicklableValueError
from nbdag.serialization.reduction import Reduction

GROUPER = type(next(itertools.groupby([None]))[1])
POINTER_SIZE = struct.calcsize("P")
UNSET = object()  # `_read_fields` returns this sentinel for a NULL object pointer.
CTYPES_NAMES_BY_FIELD_TYPE = {
    "": "c_void_p",  # A field without a type is a pointer to a Python object.
    "address": "c_void_p",
    "size": "c_ssize_t",
    "long": "c_long",
    "int": "c_int",
    "bool": "c_bool",
}
# The fields that follow the object header in CPython's Modules/itertoolsmodule.c, as `name[:type]`.
LAYOUTS: dict[type, str] = {
    itertools.accumulate: "total source function initial module:address",
    itertools.batched: "source batch_size:size strict:bool",
    itertools.chain: "source active",
    itertools.combinations: "pool indices:address result length:size stopped:int",
    itertools.combinations_with_replacement: "pool indices:address result length:size stopped:int",
    itertools.compress: "source selectors",
    itertools.count: "small_value:size value step",
    itertools.cycle: "source saved index:size first_pass:int",
    itertools.dropwhile: "function source started:long",
    itertools.filterfalse: "function source",
    itertools.groupby: "source function target_key key value grouper:address module:address",
    GROUPER: "parent target_key",
    itertools.islice: "source next_index:size stop:size step:size index:size",
    itertools.pairwise: "source previous result",
    itertools.permutations: "pool indices:address cycles:address result length:size stopped:int",
    itertools.product: "pools indices:address result stopped:int",
    itertools.repeat: "element remaining:size",
    itertools.starmap: "function source",
    itertools.takewhile: "function source stopped:long",
    itertools.zip_longest: "source_count:size active_count:size sources result fill_value",
}


def reduce_iterator(iterator: Any) -> Reduction | None:
    """Return the reduction of `iterator`, or None if its exact type is not in `LAYOUTS`."""
    iterator_type: Any = type(iterator)
    if iterator_type not in LAYOUTS:
        return None
    state = _read_fields(iterator)
    match iterator_type:
        case itertools.accumulate if state.total is UNSET:
            function = None if state.function is UNSET else state.function
            return restore_with_keywords, (
                iterator_type,
                (state.source, function),
                {"initial": state.initial},
            )
        case itertools.accumulate:
            function = None if state.function is UNSET else state.function
            return restore_partly_consumed_iterator, (
                iterator_type,
                (itertools.chain((state.total,), state.source), function),
                1,
            )
        case itertools.batched if state.batch_size == -1:  # CPython sets -1 when the iterator is exhausted.
            return iterator_type, ((), 1)
        case itertools.batched:
            return restore_with_keywords, (
                iterator_type,
                (state.source, state.batch_size),
                {"strict": state.strict},
            )
        case itertools.chain if state.source is UNSET:
            return iterator_type, ()
        case itertools.chain:
            return restore_chain, (state.source, None if state.active is UNSET else state.active)
        case itertools.compress:
            return iterator_type, (state.source, state.selectors)
        case itertools.count:
            return iterator_type, (state.small_value if state.value is UNSET else state.value, state.step)
        case itertools.cycle if state.source is UNSET:
            return iterator_type, (state.saved[state.index :] + state.saved[: state.index],)
        case itertools.cycle if state.saved:
            source = itertools.chain(tuple(state.saved), state.source)
            return restore_partly_consumed_iterator, (iterator_type, (source,), len(state.saved))
        case itertools.cycle:
            return iterator_type, (state.source,)
        case itertools.dropwhile if state.started:
            return iterator_type, (reject_item, state.source)
        case itertools.takewhile if state.stopped:
            return iterator_type, (state.function, ())
        case itertools.dropwhile | itertools.takewhile | itertools.filterfalse | itertools.starmap:
            return iterator_type, (state.function, state.source)
        case itertools.groupby:
            return _reduce_groupby(state)
        case itertools.islice if state.source is UNSET:
            return iterator_type, ((), 0)
        case itertools.islice:
            stop = None if state.stop == -1 else state.stop - state.index
            return iterator_type, (state.source, state.next_index - state.index, stop, state.step)
        case itertools.pairwise if state.source is UNSET:
            return iterator_type, ((),)
        case itertools.pairwise if state.previous is UNSET:
            return iterator_type, (state.source,)
        case itertools.pairwise:
            return iterator_type, (itertools.chain((state.previous,), state.source),)
        case itertools.repeat:
            return iterator_type, (state.element,) if state.remaining == -1 else (
                state.element,
                state.remaining,
            )
        case itertools.zip_longest:
            return _reduce_zip_longest(state)
        case itertools.product:
            return _reduce_combinatoric(iterator_type, state, state.pools, ())
        case itertools.combinations | itertools.combinations_with_replacement | itertools.permutations:
            return _reduce_combinatoric(iterator_type, state, (state.pool,), (state.length,))
    if _read_fields(state.parent).grouper == id(iterator):
        raise UnpicklableValueError(CurrentGroup())
    return restore_exhausted_group, ()


def copy_deeply[T](value: T) -> T:
    """Return `copy.deepcopy(value)`, where `value` may contain `itertools` iterators."""
    with PatchSet() as patches:  # the user's own `pickle` and `copy` calls must behave as without nbdag
        for iterator_type in LAYOUTS.keys() - copyreg.dispatch_table.keys():
            patches.set_item(copyreg.dispatch_table, iterator_type, reduce_iterator)
        return copy.deepcopy(value)


def _read_fields(iterator: Any) -> SimpleNamespace:
    """Return the fields of the C struct of `iterator`, by their names in `LAYOUTS`.

    An object pointer is not dereferenced. Its address is looked up among the ids of
    `gc.get_referents(iterator)`, so that a wrong layout cannot crash Python.
    """
    iterator_type = type(iterator)
    fields = [field.partition(":")[::2] for field in LAYOUTS[iterator_type].split()]
    if object.__basicsize__ + len(fields) * POINTER_SIZE != iterator_type.__basicsize__:
        raise UnpicklableValueError(UnknownIteratorLayout(iterator_type.__name__))
    referents = {id(referent): referent for referent in gc.get_referents(iterator)} | {None: UNSET}
    state = SimpleNamespace()
    for index, (name, field_type) in enumerate(fields):
        value = _read_field(iterator, object.__basicsize__, index, field_type)
        setattr(state, name, value if field_type else referents[value])
    return state


def _read_field(owner: object, header_size: int, index: int, field_type: str) -> Any:
    import ctypes

    address = id(owner) + header_size + index * POINTER_SIZE
    return getattr(ctypes, CTYPES_NAMES_BY_FIELD_TYPE[field_type]).from_address(address).value


def _reduce_groupby(state: SimpleNamespace) -> Reduction:
    if state.target_key is UNSET and state.key is UNSET:
        return itertools.groupby, (state.source, state.function)
    # Iteration has started. `state.grouper` points to the current group, and is None only if the last call of
    # `next` raised an exception. If the source is also empty, the `groupby` is exhausted and is rebuilt as an
    # empty one. Rebuilding any other `groupby` would require calling the user's key function.
    if state.grouper is None and operator.length_hint(state.source, 1) == 0:
        return itertools.groupby, ((), state.function)
    raise UnpicklableValueError(PartlyConsumedGroupBy())


def _reduce_zip_longest(state: SimpleNamespace) -> Reduction:
    if not state.active_count:
        return itertools.zip_longest, ()
    # An exhausted source is a NULL item of `state.sources`, and indexing that item would crash Python.
    sources = tuple(
        state.sources[index] if _read_field(state.sources, tuple.__basicsize__, index, "address") else ()
        for index in range(state.source_count)
    )
    return restore_with_keywords, (itertools.zip_longest, sources, {"fillvalue": state.fill_value})


def _reduce_combinatoric(
    iterator_type: Any, state: SimpleNamespace, pools: tuple[Any, ...], arguments: tuple[int, ...]
) -> Reduction:
    if state.stopped:
        return iterator_type, ((), 1) if arguments else ((),)
    if state.result is UNSET:
        return iterator_type, (*pools, *arguments)
    indices = []
    for item, pool in zip(state.result, itertools.cycle(pools)):
        matches = [index for index, candidate in enumerate(pool) if candidate is item]
        if len(matches) != 1:
            raise UnpicklableValueError(AmbiguousIteratorPosition(iterator_type.__name__))
        indices += matches
    return restore_combinatoric, (iterator_type, pools, arguments, tuple(indices))


def restore_with_keywords(iterator_type: Callable[..., Any], arguments: Iterable[Any], keywords: Any) -> Any:
    return iterator_type(*arguments, **keywords)


def restore_partly_consumed_iterator(
    iterator_type: Callable[..., Any], arguments: Iterable[Any], item_count: int
) -> Any:
    """Return `iterator_type(*arguments)` with its first `item_count` items consumed."""
    iterator = iterator_type(*arguments)
    next(itertools.islice(iterator, item_count, item_count), None)
    return iterator


def restore_chain(sources: Iterator[Any], active: Iterator[Any] | None) -> Iterator[Any]:
    return itertools.chain.from_iterable(sources if active is None else itertools.chain((active,), sources))


def restore_combinatoric(
    iterator_type: Callable[..., Any],
    pools: tuple[Any, ...],
    arguments: tuple[int, ...],
    indices: tuple[int, ...],
) -> Any:
    """Return `iterator_type(*pools, *arguments)`, advanced past the last result that the original yielded.

    `indices` gives the position of each item of that result in its pool: `(0, 2)` stands for `("a", "c")` in
    `combinations("abc", 2)`.
    """
    position = operator.indexOf(iterator_type(*(range(len(pool)) for pool in pools), *arguments), indices)
    return restore_partly_consumed_iterator(iterator_type, (*pools, *arguments), position + 1)


def restore_exhausted_group() -> Iterator[Any]:
    [(_, group)] = itertools.groupby([None])
    return group


def reject_item(item: object) -> bool:
    """Return False. This is the predicate of a restored `dropwhile` that has stopped dropping items."""
    return False
