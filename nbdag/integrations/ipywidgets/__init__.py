"""The integration for ipywidgets."""

from nbdag.integrations.ipywidgets import widget_lookup, widget_rejection  # noqa: F401
