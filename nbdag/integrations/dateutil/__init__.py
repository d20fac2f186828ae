"""The integration for dateutil."""

from nbdag.integrations.dateutil import partial_date_parsing  # noqa: F401
