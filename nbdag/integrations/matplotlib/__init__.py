"""The integration for matplotlib."""

from nbdag.integrations.matplotlib import artists, style_and_open_figures  # noqa: F401
