"""Pauses the cycle collector while many objects are allocated that all stay alive."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Promoting takes time in proportion to all existing objects, so fewer new objects are collected as usual.
MIN_PROMOTED_OBJECTS = 5000


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Pause the cycle collector, which importing modules or loading a value would trigger repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def assume_long_lived_objects() -> Iterator[None]:
    """Pause the cycle collector, and then move the block's objects to the oldest generation unexamined.

    Nearly every object of an imported module stays alive, and examining them takes 5% to 10% of the import's
    time. The little garbage among them is freed when the oldest generation is next collected.
    """
    if not gc.isenabled():
        yield
        return
    gc.collect(0)  # The young garbage from before the block may hold large values, and must not be promoted.
    with disable_garbage_collection():
        yield
        # `unfreeze` puts every frozen object in the oldest generation, including those that other code froze.
        if gc.get_count()[0] >= MIN_PROMOTED_OBJECTS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
