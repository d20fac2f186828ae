"""The integration for polars."""

from nbdag.integrations.polars import dataframe_pickling, options, read_only_api, scans  # noqa: F401
