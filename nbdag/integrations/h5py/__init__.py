"""The integration for h5py."""

from nbdag.integrations.h5py import closed_files  # noqa: F401
