"""The integration for plotly."""

from nbdag.integrations.plotly import figure_pickling  # noqa: F401
