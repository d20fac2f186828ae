"""Text-only replacements for IPython's display functions, and for `%%capture`."""

import contextlib
import inspect
import io
import re
import sys
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any


def print_result(value: object) -> None:
    """Print `value` as Jupyter shows the last expression of a cell."""
    if value is None:
        return
    try:
        from IPython.lib.pretty import pretty
    except ImportError:  # IPython only improves the layout.
        text = repr(value)
    else:
        text = pretty(value)
    if str(getattr(value, "dtype", "")) == "category":
        # Outside Jupyter, pandas wraps the list of categories.
        with sys.modules["pandas"].option_context("display.width", sys.maxsize):
            text = repr(value)
    if inspect.isgenerator(value) or inspect.isfunction(value):
        # Print `task.<locals>.f` as `f`, which is its name in the notebook.
        text = re.sub(r"\w+\.<locals>\.", "", text, count=1)
    print(text)


def display(*values: object, **_: object) -> None:
    for value in values:
        if value is None:
            print(value)
        print_result(value)


def clear_output(wait: bool = False) -> None:
    """Do nothing, because printed output cannot be cleared."""


class Markup:
    def __init__(self, data: str) -> None:
        self.data = data

    def __repr__(self) -> str:
        return self.data


HTML = Markup
Latex = Markup
Markdown = Markup


class MediaPlaceholder:
    """Stands for an image, which a terminal cannot show."""

    def __init__(
        self, data: object = None, url: str = "", filename: str = "", **_: object
    ) -> None:
        self.location = filename or url

    def __repr__(self) -> str:
        return f"<image {self.location}>" if self.location else "<image>"


class CapturedOutput:
    stdout = stderr = ""

    def show(self) -> None:
        sys.stdout.write(self.stdout)
        sys.stderr.write(self.stderr)

    __call__ = show


@contextlib.contextmanager
def captured(stdout: bool = True, stderr: bool = True) -> Iterator[CapturedOutput]:
    """Capture the selected streams, like `%%capture`."""
    output = CapturedOutput()
    stdout_buffer, stderr_buffer = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(stdout_buffer if stdout else sys.stdout),
        contextlib.redirect_stderr(stderr_buffer if stderr else sys.stderr),
    ):
        yield output
    output.stdout, output.stderr = stdout_buffer.getvalue(), stderr_buffer.getvalue()


def closes_figures(function: Callable[..., Any]) -> Callable[..., Any]:
    """Close all pyplot figures after `function`. Exports of nbdag 0.1 import this."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        finally:
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close("all")

    return wrapper
