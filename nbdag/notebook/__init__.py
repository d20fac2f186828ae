"""Notebook files: `.ipynb` and jupytext `py:percent`."""
