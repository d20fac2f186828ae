"""Implements `retries=` and `timeout=` for a `plain` export."""

import signal
import sys
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from nbdag.export.runtime.rollback import save_state

TaskFunction = Callable[..., Any]


def with_retries(
    retries: int, delay: float = 0
) -> Callable[[TaskFunction], TaskFunction]:
    """Retry up to `retries` times, `delay` seconds apart, on the original inputs."""

    def decorate(function: TaskFunction) -> TaskFunction:
        @wraps(function)
        def wrapper(*args: Any) -> Any:
            restore_inputs = save_state(args)
            for _ in range(retries):
                try:
                    return function(*args)
                except Exception as error:  # noqa: BLE001
                    print(
                        f"{function.__name__} failed with {error!r}; retrying",
                        file=sys.stderr,
                    )
                    time.sleep(delay)
                    restore_inputs()
            return function(*args)

        return wrapper

    return decorate


def with_timeout(seconds: float) -> Callable[[TaskFunction], TaskFunction]:
    """Raise `TimeoutError` after `seconds`. This uses SIGALRM, which Windows lacks."""

    def decorate(function: TaskFunction) -> TaskFunction:
        def raise_timeout(*_: object) -> None:
            raise TimeoutError(f"{function.__name__} took more than {seconds:g} s")

        @wraps(function)
        def wrapper(*args: Any) -> Any:
            previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                return function(*args)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, previous_handler)

        return wrapper

    return decorate
