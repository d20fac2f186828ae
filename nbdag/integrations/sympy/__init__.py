"""The integration for sympy."""

from nbdag.integrations.sympy import unevaluated_expressions  # noqa: F401
