"""Record interrupts, and defer those that arrive while nbdag updates its own state.

Inside `defer_interrupts`, each interrupt handler is wrapped in a `_RecordingHandler`. The wrapper sets
`_interrupted`, so an interrupt is detected even if a task catches `KeyboardInterrupt` or handles the signal
itself. `signal.signal` and `signal.getsignal` delegate to the `_signal` module, whose functions are patched,
so a handler that a task installs is wrapped too. The patched functions return the unwrapped handler, because
some libraries, such as asyncio, compare the current handler with Python's default handler.

Only the user's code and blocking calls run in an `InterruptibleBlock`. Elsewhere a `KeyboardInterrupt` could
leave a listener subscribed or a result half committed. So that no code is uninterruptible, a second signal is
delivered at once, and a deferred signal is repeated after `MAX_DEFERRAL_SECONDS`.
"""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

from nbdag.core.patches import PatchSet

MAX_DEFERRAL_SECONDS = 2.0

_native: Any = sys.modules["_signal"]  # private API: _signal:{signal,getsignal}
_native_set_handler, _native_get_handler = _native.signal, _native.getsignal
_SIGNALS = signal.SIGINT, signal.SIGTERM
_interrupted = False
_is_deferring = False
_signal_count = 0
_deferred_call: Callable[[], object] | None = None
_signal_patches = PatchSet()


class _RecordingHandler:
    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        global _deferred_call, _signal_count
        _signal_count += 1
        is_repeated = _deferred_call is not None
        _deferred_call = partial(self.handler, signal_number, frame)
        if is_repeated or not _is_deferring:
            _deliver_deferred_interrupt()
        else:  # `threading` may need a lock that the interrupted code holds.
            _thread.start_new_thread(_repeat_signal, (signal_number, _signal_count))


class InterruptibleBlock:
    """A context manager that delivers a deferred interrupt, and defers none until its block ends."""

    __slots__ = ("_was_deferring",)

    def __enter__(self) -> None:
        global _is_deferring
        self._was_deferring = are_interrupts_deferred()
        if self._was_deferring:
            try:
                _is_deferring = False
                _deliver_deferred_interrupt()
            except BaseException:
                _is_deferring = True
                raise

    def __exit__(self, *exception_info: object) -> None:
        global _is_deferring
        if self._was_deferring:
            _is_deferring = True


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Defer an interrupt until the next `InterruptibleBlock` or `raise_if_interrupted`, or the block's end.

    The end of the block delivers an interrupt only if the block has delivered no other. Only the main thread
    receives signals.
    """
    global _interrupted, _is_deferring, _deferred_call
    if not _is_main_thread():
        yield
        return
    is_outermost = not _signal_patches
    was_deferring, outer_interrupted = _is_deferring, _interrupted
    try:
        _is_deferring, _interrupted = True, False
        if is_outermost:
            for signal_number in _SIGNALS:
                if _is_interrupt_handler(signal_number, handler := _get_handler(signal_number)):
                    _native_set_handler(signal_number, _RecordingHandler(handler))
            _signal_patches.set_attribute(_native, "signal", _set_handler)
            _signal_patches.set_attribute(_native, "getsignal", _get_handler)
        yield
    finally:
        try:
            if is_outermost:
                _signal_patches.restore()
                for signal_number in reversed(_SIGNALS):
                    if isinstance(wrapper := _native_get_handler(signal_number), _RecordingHandler):
                        _native_set_handler(signal_number, wrapper.handler)
        finally:
            _is_deferring = was_deferring
            if _interrupted:
                _deferred_call = None
            try:
                if not was_deferring:
                    _deliver_deferred_interrupt()
            finally:
                _interrupted = not is_outermost and (_interrupted or outer_interrupted)


def are_interrupts_deferred() -> bool:
    return _is_deferring and _is_main_thread()


def was_interrupted() -> bool:
    """Return whether an interrupt was delivered to this thread in the innermost `defer_interrupts` block."""
    return _interrupted and _is_main_thread()


def raise_if_interrupted() -> None:
    """Raise `KeyboardInterrupt` if an interrupt has arrived, even if its handler raises nothing."""
    if _deferred_call and _is_main_thread():
        _deliver_deferred_interrupt()
    if was_interrupted():
        raise KeyboardInterrupt


def is_cancellation(error: BaseException | None) -> bool:
    """Return whether `error` reports an interrupt, which in an asynchronous cell is a `CancelledError`."""
    return isinstance(error, KeyboardInterrupt) or type(error).__name__ == "CancelledError"


def get_error_or_interrupt(error: BaseException | None) -> BaseException | None:
    """Return `error`, or a new `KeyboardInterrupt` if the body was interrupted but hid the interrupt.

    `error` is the exception that the body raised, or None if the body returned normally.
    """
    if not was_interrupted() or is_cancellation(error):
        return error
    interrupt = KeyboardInterrupt("the code handled an interrupt, so its results may be incomplete")
    interrupt.__context__ = error
    return interrupt


def _repeat_signal(signal_number: int, signal_count: int) -> None:
    time.sleep(MAX_DEFERRAL_SECONDS)
    if _deferred_call and signal_count == _signal_count:
        if sys.platform == "win32":
            _thread.interrupt_main(signal.Signals(signal_number))
        else:  # Unlike `interrupt_main`, a real signal ends a blocking system call.
            signal.pthread_kill(threading.main_thread().ident or 0, signal_number)


def _deliver_deferred_interrupt() -> None:
    global _interrupted, _deferred_call
    call_handler, _deferred_call = _deferred_call, None
    if call_handler:
        _interrupted = True
        call_handler()


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _is_interrupt_handler(signal_number: int, handler: object) -> bool:
    """Return whether `handler` handles an interrupt.

    SIGTERM counts only if its handler raises `KeyboardInterrupt`, as in `nbdag run`.
    """
    if signal_number == signal.SIGTERM:
        return handler is signal.default_int_handler
    return signal_number == signal.SIGINT and callable(handler)


def _set_handler(signal_number: int, handler: Any, /) -> Any:
    if _is_interrupt_handler(signal_number, handler):
        handler = _RecordingHandler(handler)
    return _unwrap_handler(_native_set_handler(signal_number, handler))


def _get_handler(signal_number: int, /) -> Any:
    return _unwrap_handler(_native_get_handler(signal_number))


def _unwrap_handler(handler: object) -> object:
    return handler.handler if isinstance(handler, _RecordingHandler) else handler
