"""Saves pyplot's figures as files, at the points where a notebook shows them."""

import contextlib
import functools
import itertools
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

TaskFunction = Callable[..., Any]

figure_paths: list[Iterator[Path]] = []  # The last iterator names the next figure.


def save_figures(*figures: Any) -> None:
    """Save `figures` and all open figures as PNG files, and then close them."""
    if not (pyplot := sys.modules.get("matplotlib.pyplot")):
        return
    for figure in dict.fromkeys([*figures, *map(pyplot.figure, pyplot.get_fignums())]):
        if figure.axes and figure_paths:
            path = next(figure_paths[-1])
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path, bbox_inches="tight")
    pyplot.close("all")


@contextlib.contextmanager
def collect_figures(directory: Path, name: str) -> Iterator[None]:
    """Save the block's figures in `directory`, as NAME-1.png, NAME-2.png and so on."""
    figure_paths.append(
        directory / f"{name}-{number}.png" for number in itertools.count(1)
    )
    try:
        yield
    finally:
        save_figures()
        figure_paths.pop()


def captures_figures(directory: Path) -> Callable[[TaskFunction], TaskFunction]:
    """Save the figures that a function draws in `directory`, under its name."""

    def decorate(function: TaskFunction) -> TaskFunction:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with collect_figures(directory, function.__name__):
                return function(*args, **kwargs)

        return wrapper

    return decorate


def captures_item_figures(directory: Path) -> Callable[[TaskFunction], TaskFunction]:
    """Save the figures of a mapped function in `directory`, under its name and item."""

    def decorate(function: TaskFunction) -> TaskFunction:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            item_text = str(next(iter([*args, *kwargs.values()])))
            if not re.fullmatch(r"[\w.-]{1,60}", item_text):
                item_text = f"{zlib.crc32(ascii(item_text).encode()):08x}"
            with collect_figures(directory, f"{function.__name__}-{item_text}"):
                return function(*args, **kwargs)

        return wrapper

    return decorate
