"""The integration for rich."""

from nbdag.integrations.rich import console_fingerprints  # noqa: F401
