"""Await the coroutine of a task that uses `await`.

The coroutine runs on the kernel's event loop if the engine was called from that loop, which
`is_on_event_loop` records. Otherwise the coroutine runs on an event loop in a background thread.
"""

from collections.abc import Coroutine
from contextvars import ContextVar
from functools import cache
from typing import Any

is_on_event_loop: ContextVar[bool] = ContextVar("on_event_loop", default=False)


async def await_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    if is_on_event_loop.get():
        return await coroutine
    future = asyncio.run_coroutine_threadsafe(coroutine, _get_background_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # Cancelling has an effect only if `future.result()` was interrupted.


@cache
def _get_background_loop() -> Any:
    """Return a loop on a daemon thread, because the calling thread may already be running a loop."""
    import asyncio
    import threading

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="awaited-tasks", daemon=True).start()
    return loop
