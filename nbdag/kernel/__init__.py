"""Connects the cells, the cell order and the outputs of an IPython shell to the engine."""
