"""Classify the native calls of `function_events.WATCHED_CALL_EVENT` by how they read the clock.

The workers of process pools use this module too, so it imports no observer.
"""

import sys
import time
from contextlib import suppress
from enum import StrEnum
from typing import Any

from nbdag.analysis import name_patterns

CURRENT_DATE_NAMES = frozenset({"now", "today", "utcnow"})
# These functions convert a time in seconds, or the current time if they have no argument.
TIME_CONVERSION_NAMES = frozenset({"asctime", "ctime", "fromtimestamp", "gmtime", "localtime"})
MAX_SEARCHED_DATE_STRINGS = 10_000


class ClockRead(StrEnum):
    DATE_KEYWORD = "date_keyword"  # A date parser received the string "now" or "today".
    DIRECT = "clock"  # The caller asked for the current time, perhaps only for a log line or metadata.


def classify_clock_read(function_name: str, first_argument: object, start_time: float) -> ClockRead | None:
    """Return how a call to the native `function_name` reads the clock, or None if the call does not.

    A time in seconds counts as the current time if it is not earlier than `start_time`, the task's start.
    """
    if name_patterns.NATIVE_DATE_PARSER.matches(function_name):
        return ClockRead.DATE_KEYWORD if _has_date_keyword(first_argument) else None
    converts_current_time = function_name in TIME_CONVERSION_NAMES and _is_current_time(
        first_argument, start_time
    )
    return ClockRead.DIRECT if converts_current_time or function_name in CURRENT_DATE_NAMES else None


def _is_current_time(seconds: object, start_time: float) -> bool:
    if type(seconds) is float or type(seconds) is int:
        return int(start_time) <= seconds <= time.time()
    return seconds is None or seconds is sys.monitoring.MISSING


def _has_date_keyword(value: Any) -> bool:
    """Return whether `value` is "now" or "today", or an object array with such a string near its start."""
    # Calling `array_predicates.is_array` here would load the integrations in each worker.
    if hasattr(type(value), "flat") and value.dtype.hasobject:
        items = value.flat[:MAX_SEARCHED_DATE_STRINGS].tolist()
        with suppress(TypeError):  # An unhashable item is no date, so the parser raises an error of its own.
            return not CURRENT_DATE_NAMES.isdisjoint(items)
    return isinstance(value, str) and value.lower() in CURRENT_DATE_NAMES
