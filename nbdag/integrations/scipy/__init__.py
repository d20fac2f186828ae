"""The integration for scipy."""

from nbdag.integrations.scipy import sparse_matrix_pickling  # noqa: F401
