"""What integrations tell the kernel about Jupyter widgets.

`kernel` reads these extension points. They are declared here because integrations cannot import `kernel`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from nbdag.core.registry import ExtensionPoint

WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


class WidgetLibrary(Struct, frozen=True):
    # The argument is the data of a `WIDGET_MIME_TYPE` output.
    get_widget: Callable[[Mapping[str, Any]], object]
    has_output_widget: Callable[[], bool]  # This returns whether a widget exists that captures cell outputs.


widget_libraries = ExtensionPoint[str, WidgetLibrary]()  # The keys are import names.
# The class name of a progress bar widget maps to a function that returns the bar's final text.
progress_bar_formatters = ExtensionPoint[str, Callable[[object], str]]()
