"""Fingerprints a compiled function by its source and options, because its pickle holds a random id."""

from typing import Any

from nbdag.integrations import CONTENT_FINGERPRINTS


def _get_dispatcher_content(dispatcher: Any) -> tuple[str, object]:
    return "compiled", (dispatcher.py_func, dispatcher.targetoptions, dispatcher.locals)


CONTENT_FINGERPRINTS.register("numba.CPUDispatcher", _get_dispatcher_content, inherited=False)
