"""Signal handlers that are scoped to a block and that a forked child does not inherit.

A forked child restores the original handlers, because `multiprocessing.Pool` terminates its workers with
SIGTERM, and hangs if an inherited handler keeps a worker from exiting.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

_original_handlers: dict[int, Any] = {}


@contextmanager
def handle_signals(
    handler: Callable[[int, FrameType | None], object], *signal_numbers: int
) -> Iterator[None]:
    """Install `handler` for `signal_numbers` within the block. This is a no-op off the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    enclosing_handlers = dict(_original_handlers)
    previous_handlers = {
        signal_number: signal.signal(signal_number, handler) for signal_number in signal_numbers
    }
    _original_handlers.update(previous_handlers | enclosing_handlers)
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)
            if signal_number not in enclosing_handlers:
                del _original_handlers[signal_number]


if sys.platform != "win32":

    def _set_signal_mask(mask_operation: int) -> None:
        signal.pthread_sigmask(mask_operation, _original_handlers)

    def _restore_handlers_in_child() -> None:
        for signal_number, previous_handler in _original_handlers.items():
            signal.signal(signal_number, previous_handler)
        _set_signal_mask(signal.SIG_UNBLOCK)

    # The signals are blocked during the fork. Otherwise a signal that arrives before the child restores its
    # handlers would be lost.
    os.register_at_fork(
        before=partial(_set_signal_mask, signal.SIG_BLOCK),
        after_in_parent=partial(_set_signal_mask, signal.SIG_UNBLOCK),
        after_in_child=_restore_handlers_in_child,
    )
