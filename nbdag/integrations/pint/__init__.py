"""The integration for pint."""

from nbdag.integrations.pint import foreign_registry_rejection  # noqa: F401
