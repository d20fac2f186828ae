"""Builds a flag of `Dag.main` for each parameter. The type of the default decides how the flag is parsed."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from nbdag.core.errors import NbdagError
from nbdag.core.secrets import is_secret
from nbdag.notebook.parameters import parse_scalar


def build_parameter_option(
    name: str, default: object, flag_values: dict[str, object], reserved_flags: Collection[str]
) -> click.Option | None:
    """Return an option that stores the value of parameter `name` in `flag_values`.

    The option's flags are `--a-b` and `--a_b` for the name `a_b`. Return None if all of those flags are in
    `reserved_flags`. The user can still set such a parameter with `-p`.
    """

    def store_value(_: click.Context, __: click.Parameter, text: str | None) -> None:
        if text is not None:
            flag_values[name] = _parse_flag_value(name, text, default)

    flags = [
        flag
        for flag in dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        if flag not in reserved_flags
    ]
    if not flags:
        return None
    boolean_keywords: dict[str, Any] = (
        {"is_flag": False, "flag_value": "true"} if isinstance(default, bool) else {}
    )
    return click.Option(
        [*flags, f"_{name}"],
        metavar="[true|false]" if boolean_keywords else "VALUE",
        expose_value=False,
        callback=store_value,
        help="" if default is None or is_secret(name, default) else f"Default: {default!r}.",
        **boolean_keywords,
    )


def parse_schedule_date(name: str, value: object) -> datetime:
    """Parse `value` of the date parameter `name`. A date without an offset is in the local time zone."""
    with suppress(ValueError):
        date = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        return date if date.tzinfo else date.astimezone()
    raise NbdagError(f"{name}, {value!r}, is not a date. Write it as 2025-01-31 or 2025-01-31T06:00.")


def _parse_flag_value(name: str, text: str, default: object) -> object:
    """Parse `text`, the flag value of parameter `name`, as the type of `default`.

    For example, "false" is False if `default` is a bool, and "007" stays a string if `default` is a string.
    """
    match default:
        case bool():
            return click.BOOL(text)
        case str():
            return text
        case list() | tuple() | dict():
            from nbdag.notebook.yaml_values import parse_yaml

            value = parse_yaml(text, f"the value of {name}", default)
            if not isinstance(value, dict if isinstance(default, dict) else list):
                example = '{"a": 1}' if isinstance(default, dict) else '["a", "b"]'
                raise NbdagError(f"the value of {name} must be written like '{example}'.")
            return tuple(value) if type(default) is tuple else value
    return parse_scalar(text)
