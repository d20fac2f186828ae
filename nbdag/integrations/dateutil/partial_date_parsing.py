"""Observes dateutil's parser, which completes a partial date from the current date. pandas calls it too."""

import re
import time

from nbdag.observe.audit_hooks import EventArguments, get_caller_function_names
from nbdag.observe.extension_points import DATE_PARSE_EVENT, EVENT_TARGETS, EventTarget

PARSER_MODULE = "dateutil.parser._parser"
TIME_WITHOUT_DATE_PATTERN = re.compile(r"\d?\d:\d\d(?!.*\d{4})")


def _parses_time_without_date(arguments: EventArguments) -> bool:
    """Return whether a caller such as pandas parses a time without a date, and so adds today's date.

    Calls from dateutil's own `parse` are excluded, because that function goes on to call `_build_naive`,
    whose arguments `_completes_from_current_date` checks.
    """
    text = arguments[1]
    return (
        isinstance(text, str)
        and bool(TIME_WITHOUT_DATE_PATTERN.match(text))
        and get_caller_function_names(1) != ["parse"]
    )


def _completes_from_current_date(arguments: EventArguments) -> bool:
    _, parsed, default = arguments
    return None in (parsed.year, parsed.month, parsed.day) and default.timetuple()[:3] == time.localtime()[:3]


EVENT_TARGETS.register(
    EventTarget(PARSER_MODULE, "parser", "_parse", (_parses_time_without_date,)), DATE_PARSE_EVENT
)
EVENT_TARGETS.register(
    EventTarget(PARSER_MODULE, "parser", "_build_naive", (_completes_from_current_date,)), DATE_PARSE_EVENT
)
