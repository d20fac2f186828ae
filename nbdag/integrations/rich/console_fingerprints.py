"""Fingerprints a console by its settings and its buffers, which printing to the screen leaves unchanged."""

from typing import Any

from nbdag.integrations import CONTENT_FINGERPRINTS

# The functions `get_datetime` and `get_time`, and `_last_time`, the time of the previous log line, affect
# only the times that rich prints. `_environ` holds the environment variables, whose reads
# `EnvironmentObserver` records.
IGNORED_ATTRIBUTES = frozenset({"get_datetime", "get_time", "_environ", "_last_time"})


def _get_fingerprinted_attributes(value: Any) -> tuple[str, object]:
    attributes = [item for item in vars(value).items() if item[0] not in IGNORED_ATTRIBUTES]
    return type(value).__name__, attributes


for _class_name in ("Console", "ConsoleThreadLocals", "LogRender"):
    CONTENT_FINGERPRINTS.register(f"rich.{_class_name}", _get_fingerprinted_attributes)
# A style caches its escape codes when it is first printed.
CONTENT_FINGERPRINTS.register("rich.Style", lambda style: ("Style", (str(style), style.meta)))
