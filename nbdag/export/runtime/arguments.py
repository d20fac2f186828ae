"""Parses the command line of a `plain` export."""

import argparse
import contextlib
import json
from datetime import datetime
from typing import Any


def parse_arguments(defaults: dict[str, Any]) -> dict[str, Any]:
    """Parse `--name VALUE` and `-p name VALUE` into the types of `defaults`."""
    parser = argparse.ArgumentParser(allow_abbrev=False, conflict_handler="resolve")
    parser.add_argument(
        "-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), dest="-p"
    )
    for name, default in defaults.items():
        flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        flag_options: dict[str, Any] = (
            {"nargs": "?", "const": "True"} if isinstance(default, bool) else {}
        )
        parser.add_argument(*flags, dest=name, metavar="VALUE", **flag_options)
    arguments = vars(parser.parse_args())
    arguments |= dict(arguments.pop("-p"))
    if unknown_names := arguments.keys() - defaults.keys():
        parser.error(f"there is no parameter {min(unknown_names)!r}")
    values: dict[str, Any] = {}
    for name, text in arguments.items():
        try:
            values |= (
                {} if text is None else {name: convert_argument(text, defaults[name])}
            )
        except (KeyError, ValueError):
            parser.error(
                f"{name} takes a {type(defaults[name]).__name__}, written as in JSON"
            )
    return values


def convert_argument(text: str, default: object) -> Any:
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return {"true": True, "false": False}[text.lower()]
    if isinstance(default, list | dict):
        return json.loads(text)
    with contextlib.suppress(ValueError):
        return int(text)
    with contextlib.suppress(ValueError):
        return float(text)
    return {"True": True, "False": False, "None": None}.get(text, text)


def parse_schedule_dates(*values: Any) -> list[datetime]:
    """Parse ISO 8601 `values` into aware datetimes, with the current time for None."""
    current_time = datetime.now().astimezone()
    dates = [
        datetime.fromisoformat(str(date)) if date else current_time for date in values
    ]
    return [date if date.tzinfo else date.astimezone() for date in dates]
