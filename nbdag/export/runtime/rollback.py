"""Undoes a failed attempt's mutations of its inputs in place, preserving aliases."""

import copy
import pickle
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

STATELESS_TYPES = (str, bytes, int, float, type(None), type, ModuleType, FunctionType)


def save_state(values: Iterable[Any]) -> Callable[[], None]:
    """Return a function that restores the current state of `values`, recursively."""
    restorers: list[Callable[[], object]] = []
    visited: dict[int, Any] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if not isinstance(value, STATELESS_TYPES) and id(value) not in visited:
            visited[id(value)] = value
            # An object that cannot be copied, such as a connection, keeps its state.
            with suppress(
                TypeError, ValueError, NotImplementedError, pickle.PickleError
            ):
                pending += save_object(value, restorers)

    def restore_state() -> None:
        # An object is restored after the objects that it holds.
        for restore in reversed(restorers):
            restore()

    return restore_state


def save_object(value: Any, restorers: list[Callable[[], object]]) -> list[Any]:
    """Append to `restorers` what restores `value`, and return the objects in `value`.

    The restorers run in reverse order.
    """
    children = (
        [vars(value)] if isinstance(getattr(value, "__dict__", None), dict) else []
    )
    if isinstance(value, tuple | frozenset):
        return [*children, *value]
    if isinstance(value, dict):
        items = dict(value)
        restorers += [lambda: value.update(items), value.clear]
        return [*children, *items.values()]
    if isinstance(value, list | set | deque | bytearray):
        elements = list(value)
        add_items = value.update if isinstance(value, set) else value.extend
        restorers += [lambda: add_items(elements), value.clear]
        return [*children, *elements]
    is_numpy_array = hasattr(type(value), "__array_interface__")
    if is_numpy_array and hasattr(value, "flags"):
        if value.flags.writeable:
            array = value.copy()
            restorers.append(lambda: value.__setitem__(..., array))
        return []
    if hasattr(type(value), "copy_"):  # `value` is a PyTorch tensor.
        tensor = value.detach().clone()
        restorers.append(lambda: value.detach().copy_(tensor))
        return []
    if hasattr(type(value), "__setstate__") and not callable(value):
        reduction = value.__reduce_ex__(4)
        arguments, state = reduction[1], reduction[2] if len(reduction) > 2 else None
        if state is not None:
            state = copy.deepcopy(state)
            restorers.append(lambda: value.__setstate__(copy.deepcopy(state)))
        return [*children, *arguments]
    state = object.__getstate__(value)
    slots = state[1] if isinstance(state, tuple) else {}
    restorers += [partial(object.__setattr__, value, *slot) for slot in slots.items()]
    return [*children, *slots.values()]
