"""Task options and their validation, shared by cell headers and the decorator."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from enum import StrEnum
from typing import Any

from msgspec import Struct

from nbdag.core.errors import NbdagError, format_suggestion

SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}


class CachePolicy(StrEnum):
    AUTO = "auto"
    ON = "on"
    OFF = "off"


class TriggerRule(StrEnum):
    """Airflow's trigger rules."""

    ALL_SUCCESS = "all_success"
    ALL_FAILED = "all_failed"
    ALL_DONE = "all_done"
    ALL_DONE_MIN_ONE_SUCCESS = "all_done_min_one_success"
    ALL_SKIPPED = "all_skipped"
    ONE_SUCCESS = "one_success"
    ONE_FAILED = "one_failed"
    ONE_DONE = "one_done"
    NONE_FAILED = "none_failed"
    NONE_FAILED_MIN_ONE_SUCCESS = "none_failed_min_one_success"
    NONE_SKIPPED = "none_skipped"
    ALWAYS = "always"


class TaskOptions(Struct, frozen=True):
    """The options of a task. Durations are in seconds, and `map` is (item name, collection name)."""

    deps: tuple[str, ...] = ()
    outputs: tuple[str, ...] | None = None
    cache: CachePolicy = CachePolicy.AUTO
    ttl: float | None = None
    files: tuple[str, ...] = ()
    parallel: bool = False
    map: tuple[str, str] | None = None
    branch: bool = False
    when: str | None = None
    trigger: TriggerRule | None = None
    retries: int = 0
    retry_delay: float = 0
    timeout: float | None = None
    bash: bool = False
    script: str | None = None
    version: str | None = None

    @property
    def expressions(self) -> tuple[str, ...]:
        """The Python expressions in `when=` and `version=`."""
        return tuple(filter(None, (self.when, self.version)))


DEFAULT_OPTIONS = TaskOptions()
FLAG_OPTIONS = ("parallel", "branch", "bash")
MUTUALLY_EXCLUSIVE_OPTIONS = (("bash", "script"), ("map", "branch"), ("map", "outputs"), ("bash", "outputs"))


def parse_options(task_name: str, raw_options: Mapping[str, object]) -> TaskOptions:
    """Validate `raw_options`: strings from a header, or Python values from the decorator."""
    if not raw_options:
        return DEFAULT_OPTIONS
    values = {}
    for option, value in raw_options.items():
        if option not in OPTION_PARSERS:
            hint = (
                format_suggestion(option, OPTION_PARSERS) or f" The options are {', '.join(OPTION_PARSERS)}."
            )
            raise NbdagError(f"task {task_name!r} has the unknown option {option!r}.{hint}")
        try:
            if value is not None:
                values[option] = OPTION_PARSERS[option](value)
        except ValueError as error:
            raise NbdagError(f"task {task_name!r} has {option}={value!r}, but {error}") from None
    for option, conflicting_option in MUTUALLY_EXCLUSIVE_OPTIONS:
        if values.get(option) and values.get(conflicting_option):
            raise NbdagError(
                f"task {task_name!r} has both `{option}` and `{conflicting_option}`. Keep one of them."
            )
    for option in ("ttl", "version"):
        if values.get("cache") is CachePolicy.OFF and option in values:
            raise NbdagError(f"task {task_name!r} has both `cache=off` and `{option}`. Keep one of them.")
    return TaskOptions(**values)


def _parse_string_list(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(dict.fromkeys(item.strip() for item in value.split(",") if item.strip()))
    if isinstance(value, os.PathLike):
        return (os.fspath(value),)
    if isinstance(value, Iterable):
        return tuple(dict.fromkeys(map(str, value)))
    raise ValueError("it takes a list, such as a,b.")


def _parse_identifiers(value: object) -> tuple[str, ...]:
    names = _parse_string_list(value)
    if not all(name.isidentifier() for name in names):
        raise ValueError("it takes variable names, such as x,y.")
    return names


def _parse_enum[Choice: StrEnum](enum_type: type[Choice], value: object) -> Choice:
    if value not in list(enum_type):
        raise ValueError(
            f"it takes one of {', '.join(enum_type)}.{format_suggestion(str(value), map(str, enum_type))}"
        )
    return enum_type(str(value))


def _parse_cache_policy(value: object) -> CachePolicy:
    return _parse_enum(CachePolicy, ("on" if value else "off") if isinstance(value, bool) else value)


def _parse_flag(value: object) -> bool:
    text = str(value).lower()
    if text not in ("true", "false"):
        raise ValueError("it takes no value, or true or false.")
    return text == "true"


def parse_duration(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+) ?(ms|s|m|h|d|)", str(value))
    if not match or not math.isfinite(float(match[1])):
        raise ValueError("it takes a duration, such as 30s, 15m, 2h or 1d.")
    return float(match[1]) * SECONDS_PER_UNIT[match[2]]


def _parse_count(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", str(value)):
        raise ValueError("it takes a whole number, such as 2.")
    return int(str(value))


def _parse_map_option(value: object) -> tuple[str, str]:
    names = tuple(value.split(":")) if isinstance(value, str) else _parse_string_list(value)
    if len(names) != 2 or not all(name.isidentifier() for name in names) or names[0] == names[1]:
        raise ValueError("it takes two different names, such as item:items.")
    return names[0], names[1]


def _parse_expression(value: object, example: str) -> str:
    text = str(value).strip()
    try:
        compile(text, "<header>", "eval")
    except SyntaxError, RecursionError, MemoryError:
        raise ValueError(f'it takes a Python expression in quotes, such as "{example}".') from None
    return text


def _parse_path(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("it takes a file's path.")
    return str(os.fspath(value))


OPTION_PARSERS: dict[str, Callable[[object], Any]] = {
    "deps": _parse_string_list,
    "outputs": _parse_identifiers,
    "cache": _parse_cache_policy,
    "ttl": parse_duration,
    "version": lambda value: _parse_expression(value, "get_last_update()"),
    "files": _parse_string_list,
    "parallel": _parse_flag,
    "map": _parse_map_option,
    "branch": _parse_flag,
    "when": lambda value: _parse_expression(value, "score > 0.8"),
    "trigger": lambda value: _parse_enum(TriggerRule, value),
    "retries": _parse_count,
    "retry_delay": parse_duration,
    "timeout": parse_duration,
    "bash": _parse_flag,
    "script": _parse_path,
}
