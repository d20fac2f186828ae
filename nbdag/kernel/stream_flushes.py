"""Skips the flushes of a kernel's standard streams that hold no text.

ipykernel flushes both streams before each result and twice after each cell. Each flush waits for a round trip
to the IOPub thread, even if there is nothing to send. That thread sends all messages in order, so an empty
flush does not affect the order of a cell's outputs.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from nbdag.core.patches import PatchSet


def skip_empty_flushes() -> PatchSet:
    """Patch `sys.stdout` and `sys.stderr`, and return the patches.

    Restore them before user code runs, because that code may call `flush` to wait for the IOPub thread.
    """
    patches = PatchSet()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "_flush_pending"):
            patches.set_attribute(stream, "flush", partial(_flush_if_pending, stream, stream.flush))
    return patches


def _flush_if_pending(stream: Any, flush: Callable[[], None]) -> None:
    # private API: ipykernel.iostream:OutStream()._flush_pending
    # private API: ipykernel.iostream:OutStream()._subprocess_flush_pending
    if stream._flush_pending or stream._subprocess_flush_pending:
        flush()
