"""The type of the tables that map each kind of reason to its text."""

from collections.abc import Callable

from nbdag.core.reasons.base import Reason

# A template is a format string over the reason's fields, or a function of the same fields by position.
# In both, a nested reason has already been formatted.
type Template = str | Callable[..., str]
type Templates = dict[type[Reason], Template]
