"""The integration for comm."""

from nbdag.integrations.comm import comm_rejection  # noqa: F401
