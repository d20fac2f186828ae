"""Runs top-level `await` from synchronous code."""

import asyncio
import atexit
from collections.abc import Callable
from functools import cache, wraps
from typing import Any


@cache
def get_shared_runner() -> asyncio.Runner:
    runner = asyncio.Runner()
    atexit.register(runner.close)
    return runner


def on_event_loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` synchronous. All calls share one event loop, as cells do."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return get_shared_runner().run(function(*args, **kwargs))

    return wrapper
