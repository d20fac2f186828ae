"""The integration for pyarrow."""

from nbdag.integrations.pyarrow import array_pickling  # noqa: F401
