"""Fingerprints loguru's exception formatter, which each handler has, equally in every process."""

from typing import Any

from nbdag.integrations import CONTENT_FINGERPRINTS

# loguru builds these attributes from sets, whose order depends on the hash seed. They hold only the colors of
# a traceback and the directories of the installed libraries.
IGNORED_ATTRIBUTES = frozenset({"_lib_dirs", "_syntax_highlighter", "_theme"})


def _get_formatter_settings(formatter: Any) -> tuple[str, object]:
    settings = [item for item in vars(formatter).items() if item[0] not in IGNORED_ATTRIBUTES]
    return type(formatter).__name__, settings


CONTENT_FINGERPRINTS.register("loguru.ExceptionFormatter", _get_formatter_settings)
