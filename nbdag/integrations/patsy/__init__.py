"""The integration for patsy."""

from nbdag.integrations.patsy import formula_pickling  # noqa: F401
