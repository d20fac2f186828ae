"""Selects the values that the history records: scalars that hold no secret."""

import json
from collections.abc import Collection, Mapping

from nbdag.core.scalars import Scalar, convert_to_scalar
from nbdag.core.secrets import SecretSet, is_secret
from nbdag.core.secrets.rules import NameKind, classify_name
from nbdag.core.secrets.value_search import MIN_SECRET_INTEGER


def encode_result(task: str, scalar: Scalar, secrets: SecretSet) -> str:
    """Return the result `scalar` of `task` as JSON, or "" if the history must not record it."""
    # An int is the most common result, and is formatted without the slower JSON encoder.
    if type(scalar) is int:
        may_be_secret = scalar >= MIN_SECRET_INTEGER and (
            secrets or classify_name(task) is not NameKind.ORDINARY
        )
        return "" if may_be_secret and _holds_secret(task, scalar, secrets) else str(scalar)
    return "" if scalar is None or _holds_secret(task, scalar, secrets) else json.dumps(scalar)


def select_parameters(
    values: Mapping[str, object], secrets: SecretSet, text_names: Collection[str] = ()
) -> dict[str, Scalar]:
    """Return the `values` that are numbers, booleans or None, and the strings named in `text_names`."""
    selected_values = {}
    for name, value in values.items():
        scalar = convert_to_scalar(value)
        is_recordable = name in text_names if isinstance(scalar, str) else scalar is not None or value is None
        if is_recordable and not _holds_secret(name, scalar, secrets):
            selected_values[name] = scalar
    return selected_values


def _holds_secret(name: str, value: Scalar, secrets: SecretSet) -> bool:
    if value is None or isinstance(value, bool | float):
        return False
    return is_secret(name, value) or secrets.redact_text(text := str(value)) != text
