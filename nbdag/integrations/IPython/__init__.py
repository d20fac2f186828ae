"""The integration for IPython."""

from nbdag.integrations.IPython import shell_rejection  # noqa: F401
