"""The integration for numba."""

from nbdag.integrations.numba import compiled_function_fingerprints  # noqa: F401
