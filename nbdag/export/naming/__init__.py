"""Derives the names of tasks and functions from a cell's code and from the heading above the cell."""
