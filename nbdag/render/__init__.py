"""Formats graphs, statuses, reasons and values as DOT, SVG, HTML and text."""
