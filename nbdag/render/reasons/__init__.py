"""Reasons as text for users. Names and paths are in backticks."""

from functools import cache
from importlib import import_module
from typing import Any

from nbdag.core.reasons.base import Reason, UnknownReason
from nbdag.render.reasons.template import Template, Templates


@cache
def load_template(reason_type: type[Reason]) -> Template:
    """Return the template of `reason_type`, from the module that is named like its defining module."""
    if reason_type is UnknownReason:
        return "a newer nbdag recorded `{stored_tag}`"
    templates: Templates = import_module(f"{__name__}.{reason_type.__module__.rpartition('.')[2]}").TEMPLATES
    return templates[reason_type]


def format_reason(reason: Reason) -> str:
    reason_type: Any = type(reason)
    template = load_template(reason_type)
    fields = {name: _format_argument(argument) for name, argument in vars(reason).items()}
    return template.format_map(fields) if isinstance(template, str) else template(*fields.values())


def _format_argument(argument: object) -> object:
    if isinstance(argument, Reason):
        return format_reason(argument)
    return tuple(map(_format_argument, argument)) if isinstance(argument, tuple) else argument
