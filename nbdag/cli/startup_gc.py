"""Avoids garbage collection of the modules that a short-lived process imports at startup."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_gc_during_startup() -> Iterator[None]:
    """Disable garbage collection in the block, and then exempt all existing objects from it with `gc.freeze`.

    The block must run no user code, because reference cycles among the user's objects would never be freed.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
