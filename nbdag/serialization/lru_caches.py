"""Reads and writes the entries of a `functools.lru_cache` wrapper.

The entries are fingerprinted as part of the wrapper. On a cache hit the wrapped function does not run, so the
result depends on the entries, and no observer sees the files or variables that the original call read.
"""

import functools
import gc
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from types import FunctionType
from typing import Any

from nbdag.core.module_classification import is_library_module_name

LRU_CACHE_WRAPPER_TYPE: Any = type(functools.cache(len))
# The object that separates the positional arguments from the keyword arguments in a cache key.
KEYWORD_MARKER = next(
    referent for referent in gc.get_referents(functools.cache(len)) if type(referent) is object
)
MAX_SAMPLING_STEP = 100
# This code is a template. `_fill_cache` replaces its constant "results" with the list of recorded results, so
# that each call of the code pops and returns one result.
POP_RESULT_CODE = (lambda *_: "results".pop()).__code__  # type: ignore[attr-defined]


def get_lru_cache_entries(wrapper: Any) -> list[Any]:
    """Return the keys and results of `wrapper` alternately, oldest first, then `(hits, misses)`."""
    return [*_iter_keys_and_results(wrapper), _intern_statistics(*wrapper.cache_info()[:2])]


@functools.lru_cache(maxsize=1024)
def _intern_statistics(hit_count: int, miss_count: int) -> tuple[int, int]:
    """Return `(hit_count, miss_count)`, as the same tuple object whenever the counts are equal.

    `Checkpoint` compares entries by identity, so a new tuple would be reported as a mutation.
    """
    return hit_count, miss_count


@functools.cache
def _find_statistics_offsets() -> list[int]:
    """Return the offsets of the hit count and the miss count in a wrapper's C struct."""
    import ctypes

    probe = functools.cache(abs)
    for argument in (*range(7), *range(5)):
        probe(argument)
    offsets = range(object.__basicsize__, type(probe).__basicsize__, ctypes.sizeof(ctypes.c_ssize_t))
    offsets_by_value = {ctypes.c_ssize_t.from_address(id(probe) + offset).value: offset for offset in offsets}
    return [offsets_by_value[count] for count in probe.cache_info()[:2]]


def _iter_keys_and_results(wrapper: Any, step: int = 1) -> Iterator[Any]:
    """Yield the key and the result of every `step`-th entry."""
    referents = gc.get_referents(wrapper)  # The entries are accessible only through `gc.get_referents`.
    if wrapper.cache_parameters()["maxsize"] is None:
        *_, cache = (item for item in referents if type(item) is dict and item is not vars(wrapper))
        return chain.from_iterable(islice(cache.items(), 0, None, step) if step > 1 else cache.items())
    # The referents are the type of `wrapper` and then, for each LRU list node, its key, result and type.
    end = 3 * wrapper.cache_info().currsize
    return chain.from_iterable(zip(referents[1 : end : 3 * step], referents[2 : end : 3 * step], strict=True))


def sample_lru_cache_entries(wrapper: Any, limit: int) -> tuple[int, list[Any]]:
    """Return the number of keys and results in `wrapper`, and those of about `limit` entries."""
    entry_count = wrapper.cache_info().currsize
    # Skipping an entry takes time, so the sample of a large cache comes from its oldest entries.
    step = min(entry_count // limit + 1, MAX_SAMPLING_STEP)
    return 2 * entry_count, list(islice(_iter_keys_and_results(wrapper, step), 2 * limit))


def is_recordable_cache(value: Any) -> bool:
    """Return whether `value` is a memoized function of the user's, whose entries can be restored."""
    is_wrapper = type(value) is LRU_CACHE_WRAPPER_TYPE
    return is_wrapper and not is_library_module_name(value.__module__) and _can_fill_cache(value)


def _can_fill_cache(wrapper: Any) -> bool:
    return type(wrapper.__wrapped__) is FunctionType and not wrapper.cache_parameters()["typed"]


def set_lru_cache_entries(wrapper: Any, entries: Sequence[Any]) -> None:
    """Replace the cache of `wrapper` with `entries`, as `get_lru_cache_entries` returns them."""
    has_statistics = len(entries) % 2  # Entries stored in format 1 do not end with the statistics.
    _fill_cache(wrapper, entries[: len(entries) - has_statistics])
    if has_statistics:
        import ctypes

        for offset, count in zip(_find_statistics_offsets(), entries[-1], strict=True):
            ctypes.c_ssize_t.from_address(id(wrapper) + offset).value = count


def _fill_cache(wrapper: Any, entries: Sequence[Any]) -> None:
    """Replace the cached results of `wrapper` with `entries`, which alternate keys and results.

    Only a call can add an entry. `wrapper` is therefore called with each key, while the code of the wrapped
    function is temporarily replaced by `POP_RESULT_CODE`, which returns the recorded result.
    """
    wrapper.cache_clear()
    if not entries:
        return
    function = wrapper.__wrapped__
    if not _can_fill_cache(wrapper):
        raise TypeError("cannot restore the entries of an lru_cache with typed=True or around a non-function")
    results = list(entries[::-2])
    code = function.__code__
    constants: Any = tuple(results if item == "results" else item for item in POP_RESULT_CODE.co_consts)
    function.__code__ = POP_RESULT_CODE.replace(co_consts=constants, co_freevars=code.co_freevars)
    try:
        for key in entries[::2]:
            arguments = key if type(key) is tuple else (key,)
            wrapper(*arguments)
    finally:
        function.__code__ = code
