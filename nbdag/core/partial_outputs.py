"""The variables that a function had bound when it failed, which tasks with a trigger rule may read.

A `plain` export copies this definition, so this module may import only the standard library.
"""

from collections.abc import Callable
from typing import Any


def get_failed_call_locals(function: Callable[..., Any], error: BaseException) -> dict[str, Any]:
    """Return the local variables of the frame of `function` in the traceback of `error`."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    import traceback

    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code is code)
    return next((dict(frame.f_locals) for frame in frames), {})
