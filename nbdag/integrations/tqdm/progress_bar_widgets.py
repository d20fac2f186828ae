"""Lets a task with a tqdm progress bar widget be cached: the finished bar is stored as text."""

import html
from typing import Any

from nbdag.core.widget_extension_points import progress_bar_formatters


def _format_progress_bar(container: Any) -> str:
    try:
        return repr(container)
    except ReferenceError:  # `container` refers weakly to its bar, which is freed if no variable holds it.
        left_label, _, right_label = container.children
        return html.unescape(f"{left_label.value}|{right_label.value}").replace("\N{FIGURE SPACE}", " ")


progress_bar_formatters.register("TqdmHBox", _format_progress_bar)
