"""Translates each notebook cell into one block of plain Python."""
